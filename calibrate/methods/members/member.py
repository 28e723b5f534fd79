"""What the fusion needs to know about a member."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from calibrate.features.fit_set import FitSet
from calibrate.methods.method import Fit
from runtime.arrays import Array

# Where a tail starts, as -log p: at p = 0.135, or only at p = 0.02.
TAIL, FAR_TAIL = 2.0, -math.log(0.02)


@dataclass(frozen=True)
class Share:
    """What a member adds to the score: normal * its normal score + tail * max(0, -log p - start).

    The normal score is the standard normal value with the upper tail p, so a typical input adds
    nothing. The tail never speaks in an input's favour.
    """

    normal: float = 0.0
    tail: float = 0.0
    start: float = TAIL

    def __call__(self, log_p: Array) -> Array:
        beyond = np.maximum(-log_p - self.start, 0)
        return np.asarray(self.tail * beyond - self.normal * ndtri_exp(log_p))


class Shares(NamedTuple):
    """A member's share in each of the three mixes, which calibrate.methods.mix describes."""

    general: Share = Share()
    textured: Share = Share()
    decisive: Share = Share()


@dataclass(frozen=True)
class Member:
    """One member of `fused`.

    name: its key in a verdict's `member_p_values`.
    tune: settles what it must on all the images, and returns the fit for each fold. That gives
        the member's formula, a scorer from runtime.scorers.
    shares: what it adds to the score, in each mix.
    applies_to: whether a FitSet has the features and the extras that it needs.
    """

    name: str
    tune: Callable[[FitSet], Fit]
    shares: Shares
    applies_to: Callable[[FitSet], bool] = lambda _: True
