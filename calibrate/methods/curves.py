"""The knots of the piecewise-linear curves that turn held-out scores into p-values."""

import numpy as np

from runtime.arrays import Array

# There is a knot at each of these quantiles of the scores.
_KNOT_P_VALUES = np.array([0.995, 0.9, 0.7, 0.5, 0.3, np.exp(-2), 0.05, 0.02])
# An exponential tail goes on from there, through the knots at p = 0.3 and p = 0.02.
_TAIL_START, _TAIL_END = 4, 7
# Its knots, in units of its scale, and how far log p falls to each. The fall slows, so that a far
# outlier's score stays small enough for float32 to give it alike in every runtime.
_TAIL_DISTANCES = np.array([8, 32, 256, 4096, 65536])
_TAIL_LOG_P = -np.array([8, 24, 40, 56, 72])
# A segment narrower than this share of its position is rounding, not variation.
_LEAST_WIDTH = 1e-5

# The log p-value at each knot.
LOG_P = np.append(np.log(_KNOT_P_VALUES), np.log(_KNOT_P_VALUES[_TAIL_END]) + _TAIL_LOG_P)


def knots_of(scores: Array) -> Array:
    """Return the score at each of LOG_P, [columns, knots], from scores of [images, columns]."""
    quantiles = np.quantile(scores.astype(np.float64), 1 - _KNOT_P_VALUES, axis=0).T
    tail_start, tail_end = quantiles[:, [_TAIL_START]], quantiles[:, [_TAIL_END]]
    tail_scale = (tail_end - tail_start) / (LOG_P[_TAIL_START] - LOG_P[_TAIL_END])
    return np.hstack([quantiles, tail_end + tail_scale * _TAIL_DISTANCES])


def slopes_of(knots: Array) -> Array:
    """Return 1 / width of each segment. A score that does not vary gets 0, and so no steps."""
    widths = np.diff(knots)
    varies = widths > _LEAST_WIDTH * np.abs(knots[..., 1:]) + 1e-12
    return np.asarray(np.divide(1, widths, out=np.zeros_like(widths), where=varies), np.float32)
