"""Collect what streams need, with the allowances that keep good images from raising alarms."""

import numpy as np

from calibrate.features.camera import DRIFT
from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import Fitted
from calibrate.methods.members.tap_fit import describing_features
from calibrate.streams.camera_faults import LEAST_EVIDENCE, fit_camera_evidence
from calibrate.streams.same_scene import fit_cells, fit_signature
from runtime.picture import PICTURE
from runtime.scorers.ops import NUMPY
from runtime.streams.evidence import outlier_odds
from runtime.streams.watch import AlarmSettings, Watch

# Drifted copies are compared with their images at this p-value. Allowing for more than this many
# times the false alarms would hide the outliers.
_REFERENCE_P, _MOST_P_FACTOR = 0.1, 1.2
# Past this many times, as on some MobileNetV2s, the copies' own scores stand for good frames.
_SENSITIVE = 2.1
# A class's mean odds lean on 1 as much as on this many of its own scenes, and never go below this.
_PRIOR_SCENES, _LEAST_ODDS = 30, 0.9


def fit_watch(fit_set: FitSet, fitted: Fitted) -> Watch | None:
    """Return None for a network without the output `picture`."""
    if PICTURE not in fit_set.features:
        return None
    camera, feature = fit_camera_evidence(fit_set), describing_features(fit_set)[0]
    excess, drifted = _drift_excess(fit_set, fitted), fit_set.changed.kind == DRIFT
    frame_scores = np.sort(fitted.held_out["changed"][drifted & (excess > _SENSITIVE)])
    settings = AlarmSettings(
        camera.reasons,
        float(np.clip(excess, 1, _MOST_P_FACTOR)),
        tuple(map(float, frame_scores)),
        _class_offsets(fit_set, fitted),
    )
    return Watch(
        feature,
        fit_signature(fit_set, feature),
        fit_cells(fit_set),
        camera.weights,
        camera.offsets,
        LEAST_EVIDENCE,
        camera.most,
        settings,
    )


def _drift_excess(fit_set: FitSet, fitted: Fitted) -> float:
    """How many times as often a moving, noisy frame scores high as a calibration image does."""
    drifted = fit_set.changed.kind == DRIFT
    if not drifted.any():
        return 1.0
    own = fitted.flags(fitted.held_out["images"][fit_set.changed.source[drifted]], _REFERENCE_P)
    moved = fitted.flags(fitted.held_out["changed"][drifted], _REFERENCE_P)
    # A rise within its standard error may be chance.
    rise = moved.mean() - own.mean() - np.sqrt(np.mean(moved != own) / len(own))
    return float(1 + rise / _REFERENCE_P)


def _class_offsets(fit_set: FitSet, fitted: Fitted) -> tuple[float, ...]:
    """The logarithm of each class's mean odds, so that a run of a hard class is no evidence."""
    rows, classes = fit_set.counted_rows, fit_set.features.logits.shape[1]
    p_values = fitted.threshold.p_value(NUMPY, fitted.held_out["images"][rows])
    odds = np.array([outlier_odds(float(p)) for p in p_values])
    predicted = fit_set.features.logits[rows].argmax(axis=1)
    prior = _PRIOR_SCENES * len(rows) / fit_set.counted_scenes
    totals, counts = (
        np.bincount(predicted, odds, classes),
        np.bincount(predicted, minlength=classes),
    )
    means = np.maximum((totals + prior) / (counts + prior), _LEAST_ODDS)
    return tuple(np.log(means).round(4).tolist())
