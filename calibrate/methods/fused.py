"""Fit the default scorer: its members, then the curves that put them on one scale."""

from typing import cast

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.curves import LOG_P, knots_of, slopes_of
from calibrate.methods.members import MEMBERS
from calibrate.methods.method import Fit, HeldOut
from calibrate.methods.mix import Mix, choose_mix
from calibrate.methods.taught import TAUGHT_MEMBER, teach
from runtime.arrays import Array
from runtime.scorers import Scorer
from runtime.scorers.fused import Fused, Members
from runtime.scorers.ops import NUMPY


def tune_members(fit_set: FitSet) -> Fit:
    """Tune each member that applies to this set, and return the fit of them all."""
    fits = {name: m.tune(fit_set) for name, m in MEMBERS.items() if m.applies_to(fit_set)}
    return lambda part: Members(tuple(fits), tuple(fit(part) for fit in fits.values()))


def fuse(
    scorer: Scorer, held_out: HeldOut, fit_set: FitSet, counted: Array
) -> tuple[Scorer, HeldOut]:
    """Put the members on one scale by their held-out scores, which are [inputs, members]."""
    members, inliers = cast(Members, scorer), held_out["images"][counted]
    default = _curves(members, inliers, mix_for(members, held_out, fit_set, counted))
    is_taught = TAUGHT_MEMBER in members.names
    fused = teach(default, inliers, held_out["outliers"]) if is_taught else default
    return fused, {group: fused.combine(NUMPY, scores) for group, scores in held_out.items()}


def mix_for(members: Members, held_out: HeldOut, fit_set: FitSet, counted: Array) -> Mix:
    """Return the blend of mixes that these held-out scores call for."""
    groups = (held_out["images"][counted], held_out["corrupted"])
    inliers, corrupted = (dict(zip(members.names, scores.T, strict=True)) for scores in groups)
    return choose_mix(fit_set, inliers, corrupted)


def _curves(members: Members, inliers: Array, mix: Mix) -> Fused:
    knots = knots_of(inliers)
    by_mix = [[share(LOG_P) for share in MEMBERS[name].shares] for name in members.names]
    shares = np.array(mix) @ np.array(by_mix)
    return Fused(
        members,
        starts=knots[:, :-1].astype(np.float32),
        slopes=slopes_of(knots),
        score_rises=np.diff(shares).astype(np.float32),
        log_p_rises=np.tile(np.diff(LOG_P), (len(knots), 1)).astype(np.float32),
        floor=float(shares[:, 0].sum()),
    )
