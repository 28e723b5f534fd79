"""Join what --ood taught to the default, so that it can add alarms but never take them all away."""

import numpy as np

from calibrate.methods.curves import LOG_P, knots_of, slopes_of
from runtime.arrays import Array
from runtime.scorers.fused import Fused, Taught
from runtime.scorers.ops import NUMPY

TAUGHT_MEMBER = "known-outliers"
# The share of the false-alarm rate that the taught score may spend. The default keeps the rest.
_SHARE, _CAUTIOUS_SHARE = 0.8, 0.3
# The member counts this much beside the default, when both have the same spread on good images.
_WEIGHT = 1.3
# These are -log p. Under the default, an example below the first is a close call, and one above
# the second is plain. Unknown classes that it had flagged had medians of 4 to 12, and far
# outliers of 5 to 28.
_CLOSE, _PLAIN = 5.3, 12
# The full share needs this many close calls, or this share of the examples.
_MANY, _LARGE_SHARE = 6, 0.1
# It also needs the member to have learnt something: this median -log p on the held-out examples.
# Ten images of an unknown class gave 2.3 or more.
_LEARNT = 1.3


def teach(default: Fused, inliers: Array, outliers: Array) -> Fused | Taught:
    """Return the default with what was taught, or alone if every example is plain to it.

    Both arrays are held-out scores of [inputs, members]. Examples are often images that the
    default has flagged, so that it catches them does not show that it catches their like.
    """
    column = default.member_names.index(TAUGHT_MEMBER)
    by_default = _surprise(default.combine(NUMPY, inliers), default.combine(NUMPY, outliers))
    if by_default.min() > _PLAIN:
        return default
    is_needed = np.count_nonzero(by_default < _CLOSE) >= min(_MANY, _LARGE_SHARE * len(outliers))
    has_learnt = np.median(_surprise(inliers[:, column], outliers[:, column])) > _LEARNT
    return _joined(default, inliers, _SHARE if is_needed and has_learnt else _CAUTIOUS_SHARE)


def _surprise(inliers: Array, scores: Array) -> Array:
    """The -log p of each score."""
    return np.asarray(np.interp(scores, knots_of(inliers[:, None])[0], -LOG_P))


def _joined(default: Fused, inliers: Array, share: float) -> Taught:
    column = default.member_names.index(TAUGHT_MEMBER)
    own = default.combine(NUMPY, inliers)
    weights = np.zeros(inliers.shape[1], np.float32)
    weights[column] = _WEIGHT * _spread(own) / _spread(inliers[:, column])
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
