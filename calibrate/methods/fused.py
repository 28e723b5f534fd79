"""Fit the default scorer: its members, then the curves that put them on one scale."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.members import MEMBERS
from calibrate.methods.method import Fit, HeldOut
from calibrate.methods.mix import Mix, choose_mix
from runtime.arrays import Array
from runtime.scorers import Scorer
from runtime.scorers.fused import Fused, Members
from runtime.scorers.ops import NUMPY

# The curves have a knot at each of these quantiles of a member's held-out scores.
_KNOT_P_VALUES = np.array([0.995, 0.9, 0.7, 0.5, 0.3, np.exp(-2), 0.05, 0.02])
# An exponential tail goes on from there, through the knots at p = 0.3 and p = 0.02.
_TAIL_START, _TAIL_END = 4, 7
# Its knots, in units of its scale, and how far log p falls to each. The fall slows, so that a far
# outlier's score stays small enough for float32 to give it alike in every runtime.
_TAIL_DISTANCES = np.array([8, 32, 256, 4096, 65536])
_TAIL_LOG_P = -np.array([8, 24, 40, 56, 72])
# A segment narrower than this share of its position is rounding, not variation.
_LEAST_WIDTH = 1e-5
# When a weight is chosen, an outlier below this p-value is caught, and earns nothing more. Each
# unit of weight has a price, because it blunts the other members.
_CAUGHT, _PRICE_OF_WEIGHT = 0.03, 0.01


def tune_members(fit_set: FitSet) -> Fit:
    """Tune each member that applies to this set, and return the fit of them all."""
    fits = {name: m.tune(fit_set) for name, m in MEMBERS.items() if m.applies_to(fit_set)}
    return lambda part: Members(tuple(fits), tuple(fit(part) for fit in fits.values()))


def fuse(
    scorer: Scorer, held_out: HeldOut, fit_set: FitSet, counted: Array
) -> tuple[Fused, HeldOut]:
    """Put the members on one scale by their held-out scores, which are [inputs, members]."""
    members, inliers = cast(Members, scorer), held_out["images"][counted]
    fused = _curves(members, inliers, mix_for(members, held_out, fit_set, counted))
    for row, name in enumerate(members.names):
        if factors := MEMBERS[name].weight_factors:
            trials = {factor: _reweighted(fused, row, factor) for factor in factors}
            cost = partial(_mean_root_p_value, inliers=inliers, outliers=held_out["outliers"])
            fused = trials[min(factors, key=lambda f: cost(trials[f]) + _PRICE_OF_WEIGHT * f)]
    return fused, {group: fused.combine(NUMPY, scores) for group, scores in held_out.items()}


def mix_for(members: Members, held_out: HeldOut, fit_set: FitSet, counted: Array) -> Mix:
    """Return the blend of mixes that these held-out scores call for."""
    groups = (held_out["images"][counted], held_out["corrupted"])
    inliers, corrupted = (dict(zip(members.names, scores.T, strict=True)) for scores in groups)
    return choose_mix(fit_set, inliers, corrupted)


def _curves(members: Members, inliers: Array, mix: Mix) -> Fused:
    log_p = np.log(_KNOT_P_VALUES)
    quantiles = np.quantile(inliers.astype(np.float64), 1 - _KNOT_P_VALUES, axis=0).T
    tail_start, tail_end = quantiles[:, [_TAIL_START]], quantiles[:, [_TAIL_END]]
    tail_scale = (tail_end - tail_start) / (log_p[_TAIL_START] - log_p[_TAIL_END])
    knots = np.hstack([quantiles, tail_end + tail_scale * _TAIL_DISTANCES])
    log_p = np.append(log_p, log_p[_TAIL_END] + _TAIL_LOG_P)
    by_mix = [[share(log_p) for share in MEMBERS[name].shares] for name in members.names]
    shares = np.array(mix) @ np.array(by_mix)
    # A member that does not vary would turn rounding into large steps, so it gets none.
    widths = np.diff(knots)
    varies = widths > _LEAST_WIDTH * np.abs(knots[:, 1:]) + 1e-12
    slopes = np.divide(1, widths, out=np.zeros_like(widths), where=varies)
    return Fused(
        members,
        starts=knots[:, :-1].astype(np.float32),
        slopes=slopes.astype(np.float32),
        score_rises=np.diff(shares).astype(np.float32),
        log_p_rises=np.tile(np.diff(log_p), (len(knots), 1)).astype(np.float32),
        floor=float(shares[:, 0].sum()),
    )


def _reweighted(fused: Fused, row: int, factor: float) -> Fused:
    rises = fused.score_rises.copy()
    rises[row] *= factor
    return replace(fused, score_rises=rises)


def _mean_root_p_value(fused: Fused, inliers: Array, outliers: Array) -> float:
    """How badly `fused` misses the outliers. Both arrays are members' scores."""
    ascending = np.sort(fused.combine(NUMPY, inliers))
    p_values = 1 - ascending.searchsorted(fused.combine(NUMPY, outliers)) / len(ascending)
    return float(np.sqrt(np.maximum(p_values, _CAUGHT)).mean())
