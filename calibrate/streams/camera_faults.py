"""Fit the evidence for each fault of a camera, as a linear function of the picture's logarithm.

A fault shifts one measure of the picture. Its evidence is the log-likelihood ratio of two Gaussians
that far apart, clipped, and lowered until no group of good images has a mean likelihood ratio above
1. A CUSUM of such evidence passes log(N) less than once in N scenes (Lorden 1971).
"""

from dataclasses import dataclass

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.reasons.picture_rules import column, sharpness
from runtime import picture
from runtime.arrays import Array
from runtime.picture import log_picture
from runtime.scorers.ops import NUMPY
from runtime.streams.watch import BLANK

LEAST_EVIDENCE = -2.0
# A fault shifts its measure by at least this many of the good images' standard deviations.
_LEAST_SHIFT = 2
# If k of n good scenes look plainly faulty, no scene's odds go past n / (k + this).
_PRIOR_FAULTY = 1.5
# The bound holds with this much of a further scene at those odds, for the rare ones not met.
_UNSEEN = 0.2
# Each cell is a further chance of a false alarm, so their fault must be this many deviations.
_LEAST_CELL_SHIFT = 3
# A class with fewer scenes than this is no group of its own.
_FEWEST_IN_A_GROUP = 5
_STEP, _MOST_STEPS = 0.05, 200
# A blank frame has this many times less variance, or brightness, than any good image. It is also
# below this variance, or this grey level, so that dim light does not make every frame blank.
_FLATTER, _DARKER = 4, 2
_BLANK_VARIANCE, _BLANK_BRIGHTNESS = 4, 16


@dataclass(frozen=True)
class _Fault:
    reason: str
    weights: Array
    # The least shift that is worth an alarm. Evidence starts half-way to it.
    shift: float
    deviations: float = _LEAST_SHIFT


@dataclass(frozen=True)
class CameraEvidence:
    """`weights` is [the picture's columns, faults]. One scene says at most `most` for a fault."""

    reasons: tuple[str, ...]
    weights: Array
    offsets: Array
    most: Array


def _faults() -> list[_Fault]:
    """The faults of the whole picture, and then one for each cell."""
    brightness = column(picture.BRIGHTNESS)
    faults = [
        _Fault("darker", -brightness, 1.0),
        _Fault("brighter", brightness, 0.8),
        _Fault("noisy", column(picture.NOISE), 4.0),
        _Fault("blurred", -sharpness(picture.LINES), 1.2),
    ]
    for cell in range(picture.CELLS):
        darker = column(picture.CELL_BRIGHTNESS) - column(picture.CELL_BRIGHTNESS.start + cell)
        flatter = column(picture.CELL_EDGES) - column(picture.CELL_EDGES.start + cell)
        faults.append(_Fault("partly covered", darker + 0.3 * flatter, 1.4, _LEAST_CELL_SHIFT))
    return faults


def fit_camera_evidence(fit_set: FitSet) -> CameraEvidence:
    """Return the evidence for each fault, and then two columns that are positive if it is blank."""
    faults, rows, scenes = _faults(), fit_set.fitted_rows, fit_set.counted_scenes
    weights, all_good = (
        np.transpose([f.weights for f in faults]),
        log_picture(NUMPY, fit_set.features),
    )
    good = all_good[rows] @ weights
    spread = good.std(axis=0) + 1e-3
    shift = np.maximum([f.shift for f in faults], np.array([f.deviations for f in faults]) * spread)
    slope, middle = shift / spread**2, good.mean(axis=0) + shift / 2
    most = _most_evidence(faults, slope * (good - middle), scenes)

    groups = [good, *_classes(fit_set, good)]
    if len(fit_set.jittered):
        groups.append(log_picture(NUMPY, fit_set.jittered.features) @ weights)
    for _ in range(_MOST_STEPS):
        odds = [np.exp(np.clip(slope * (g - middle), LEAST_EVIDENCE, most)) for g in groups]
        worst = np.max([own.mean(axis=0) for own in odds], axis=0)
        too_high = worst > 1 - _UNSEEN * np.exp(most) / scenes
        if not too_high.any():
            break
        middle += too_high * _STEP * spread

    blank = -np.transpose([column(picture.CONTRAST), column(picture.BRIGHTNESS)])
    beyond = (all_good @ blank).max(axis=0) + np.log([_FLATTER, _DARKER])
    beyond = np.maximum(beyond, -np.log([_BLANK_VARIANCE, _BLANK_BRIGHTNESS]))
    return CameraEvidence(
        (*(fault.reason for fault in faults), BLANK, BLANK),
        np.hstack([weights * slope, blank]).astype(np.float32),
        -np.append(slope * middle, beyond).astype(np.float32),
        np.append(most, [1, 1]).astype(np.float32),
    )


def _most_evidence(faults: list[_Fault], evidence: Array, scenes: int) -> Array:
    """Faults with one reason count together, since a dark background looks like many a blot."""
    reasons = np.array([fault.reason for fault in faults])
    is_plain = evidence > np.log(scenes)
    shares = np.array([is_plain[:, reasons == reason].any(axis=1).mean() for reason in reasons])
    return np.asarray(np.log(np.maximum(scenes / (_PRIOR_FAULTY + shares * scenes), 2)))


def _classes(fit_set: FitSet, good: Array) -> list[Array]:
    """A stream may show one class for hours."""
    labels, scenes = (array[fit_set.fitted_rows] for array in (fit_set.labels, fit_set.scenes))
    members = (labels == label for label in np.unique(labels))
    return [good[own] for own in members if len(np.unique(scenes[own])) >= _FEWEST_IN_A_GROUP]
