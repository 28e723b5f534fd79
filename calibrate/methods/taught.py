"""Join what --ood taught to the default, so that it can add alarms but never take them all away."""

import numpy as np

from calibrate.methods.curves import LOG_P, knots_of, slopes_of
from runtime.arrays import Array
from runtime.scorers.fused import Fused, Taught
from runtime.scorers.ops import NUMPY

TAUGHT_MEMBER = "known-outliers"
# The share of the false-alarm rate that the taught score may spend. The default keeps the rest.
# It gets the larger one only if that clearly lowers the held-out outliers' mean root p-value.
_SHARE, _CAUTIOUS_SHARE, _CLEAR_GAIN = 0.65, 0.3, 0.04
# An outlier below this p-value is caught, and earns nothing more. Where the default catches this
# share of them, there is nothing to teach.
_CAUGHT, _NEARLY_ALL = 0.03, 0.95


def teach(default: Fused, inliers: Array, outliers: Array) -> Fused | Taught:
    """Return the default with what was taught, or alone if it catches the outliers already.

    Both arrays are held-out scores of [inputs, members].
    """
    before = _p_values(default, inliers, outliers)
    if np.mean(before <= _CAUGHT) >= _NEARLY_ALL:
        return default
    taught = _joined(default, inliers, _SHARE)
    gain = np.mean(np.sqrt(before) - np.sqrt(_p_values(taught, inliers, outliers)))
    return taught if gain > _CLEAR_GAIN else _joined(default, inliers, _CAUTIOUS_SHARE)


def _joined(default: Fused, inliers: Array, share: float) -> Taught:
    column = default.member_names.index(TAUGHT_MEMBER)
    own = default.combine(NUMPY, inliers)
    # The two count equally, by their spread on good images.
    weights = np.zeros(inliers.shape[1], np.float32)
    weights[column] = _spread(own) / _spread(inliers[:, column])
    own_knots, knots = knots_of(np.column_stack([own, own + inliers @ weights]))
    # The taught score counts as the default's does at these p-values, which differ by the odds.
    odds = (1 - share) / share
    log_p = LOG_P + np.log(odds / (1 - (1 - odds) * np.exp(LOG_P)))
    values = np.interp(-log_p, -LOG_P, own_knots)
    starts, rises = knots[:-1].astype(np.float32), np.diff(values).astype(np.float32)
    return Taught(default, weights, starts, slopes_of(knots), rises, float(values[0]))


def _spread(scores: Array) -> float:
    middle, high = np.quantile(scores, [0.5, 0.9])
    return float(high - middle) + 1e-12


def _p_values(scorer: Fused | Taught, inliers: Array, outliers: Array) -> Array:
    ascending = np.sort(scorer.combine(NUMPY, inliers))
    p_values = 1 - ascending.searchsorted(scorer.combine(NUMPY, outliers)) / len(ascending)
    return np.asarray(np.maximum(p_values, _CAUGHT))
