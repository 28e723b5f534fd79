"""Collect what streams need, with the allowances that keep good images from raising alarms."""

import numpy as np

from calibrate.checks.findings import broken_by_changes
from calibrate.features.camera import DRIFT
from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import Fitted
from calibrate.methods.members.tap_fit import describing_features
from calibrate.streams.camera_faults import LEAST_EVIDENCE, fit_camera_evidence
from calibrate.streams.same_scene import fit_cells, fit_signature
from runtime.arrays import Array
from runtime.picture import PICTURE
from runtime.scorers.ops import NUMPY
from runtime.streams.evidence import frame_p_value, outlier_odds
from runtime.streams.watch import AlarmSettings, Watch

# A class's mean odds lean on the overall mean as much as on this many of its own scenes. They are
# then raised by this many standard errors.
_PRIOR_SCENES, _STANDARD_ERRORS = 5, 0.7


def fit_watch(fit_set: FitSet, fitted: Fitted) -> Watch | None:
    """Return None for a network without the output `picture`."""
    if PICTURE not in fit_set.features:
        return None
    camera, feature = fit_camera_evidence(fit_set), describing_features(fit_set)[0]
    return Watch(
        feature,
        fit_signature(fit_set, feature),
        fit_cells(fit_set),
        camera.weights,
        camera.offsets,
        LEAST_EVIDENCE,
        camera.most,
        _alarm_settings(fit_set, fitted, camera.reasons),
    )


def _alarm_settings(fit_set: FitSet, fitted: Fitted, reasons: tuple[str, ...]) -> AlarmSettings:
    rows, p_value = fit_set.counted_rows, fitted.threshold.p_value
    scores, logits = fitted.held_out["images"][rows], fit_set.features.logits[rows]
    offsets = _class_offsets(p_value(NUMPY, scores).tolist(), logits, fit_set.counted_scenes)
    drifted = fit_set.changed.kind == DRIFT
    # Noise that breaks the classifier is worth an alarm, so it gets no allowance.
    if not drifted.any() or DRIFT in broken_by_changes(fit_set):
        return AlarmSettings(reasons, offsets, (), ())

    of_frames = fitted.held_out["changed"][drifted]
    frame_scores = tuple(np.sort(of_frames).tolist())
    scores = np.append(scores, of_frames)
    logits = np.vstack([logits, fit_set.changed.features.logits[drifted]])
    pairs = zip(p_value(NUMPY, scores).tolist(), scores.tolist(), strict=True)
    p_values = [frame_p_value(own, score, frame_scores) for own, score in pairs]
    frame_offsets = _class_offsets(p_values, logits, min(fit_set.counted_scenes, len(of_frames)))
    return AlarmSettings(reasons, offsets, frame_scores, frame_offsets)


def _class_offsets(p_values: list[float], logits: Array, scenes: int) -> tuple[float, ...]:
    """The logarithm of each class's mean odds, so that a run of a hard class is no evidence."""
    odds = np.array([outlier_odds(p_value) for p_value in p_values])
    predicted, classes, share = logits.argmax(axis=1), logits.shape[1], scenes / len(odds)
    counts = share * np.bincount(predicted, minlength=classes) + _PRIOR_SCENES
    totals = share * np.bincount(predicted, odds, classes) + _PRIOR_SCENES * odds.mean()
    means = totals / counts + _STANDARD_ERRORS * odds.std() / np.sqrt(counts)
    return tuple(np.log(means).round(4).tolist())
