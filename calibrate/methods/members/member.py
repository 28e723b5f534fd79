"""What the fusion needs to know about a member."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from calibrate.features.fit_set import FitSet
from calibrate.methods.method import Fit
from runtime.arrays import Array

# From a member's log p-value to what it adds to the score, before its weight.
Share = Callable[[Array], Array]


def normal_score(log_p: Array) -> Array:
    """Return the standard normal value with this upper tail. A typical input adds nothing."""
    return np.asarray(-ndtri_exp(log_p))


def tail_beyond(start: float) -> Share:
    """Return the share max(0, -log p - start), which never speaks in an input's favour."""
    return lambda log_p: np.maximum(-log_p - start, 0)


def normal_score_and_tail(log_p: Array) -> Array:
    """Return the normal score, steeper in the tail, where a member may overrule the others."""
    return np.asarray(normal_score(log_p) + tail_beyond(2)(log_p))


class Weights(NamedTuple):
    """A number for each of the three mixes of members, which calibrate.methods.mix describes."""

    general: float = 0.0
    textured: float = 0.0
    decisive: float = 0.0


@dataclass(frozen=True)
class Member:
    """One member of `fused`.

    name: its key in a verdict's `member_p_values`.
    tune: settles what it must on all the images, and returns the fit for each fold. That gives
        the member's formula, a scorer from runtime.scorers.
    weights, share: it adds its weight in the blend of mixes, times share(log p), to the score.
    applies_to: whether a FitSet has the features and the extras that it needs.
    weight_factors: if any, the weight is multiplied by the one that does best on held-out --ood.
    """

    name: str
    tune: Callable[[FitSet], Fit]
    weights: Weights
    share: Share = normal_score
    applies_to: Callable[[FitSet], bool] = lambda _: True
    weight_factors: tuple[float, ...] = ()
