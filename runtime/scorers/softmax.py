"""Scorers that need no fitting. l is the logits [batch, K] and z the latent [batch, D]."""

from dataclasses import dataclass

from runtime.arrays import Features
from runtime.scorers.ops import Ops, Tensor


@dataclass(frozen=True)
class MaxSoftmax:
    """1 - max softmax(l). Hendrycks and Gimpel 2017."""

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        odds = xp.exp(x.logits - xp.column(xp.max(x.logits)))
        # Summing the other classes apart keeps confident inputs from all rounding to 0.
        top = xp.floor(odds)
        others = xp.sum(odds - top) + (xp.sum(top) - 1.0)
        return others / (1.0 + others)


@dataclass(frozen=True)
class Energy:
    """-log sum exp(l). Liu et al. 2020."""

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return -xp.log_sum_exp(x.logits)


@dataclass(frozen=True)
class GradNorm:
    """-|z|_1 |softmax(l) - 1 / K|_1. Huang, Geng and Li 2021.

    It is the L1 norm of the head's gradient of the divergence from a uniform prediction.
    """

    classes: int

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return -xp.sum(xp.abs(x.latent)) * xp.sum(xp.abs(xp.softmax(x.logits) - 1 / self.classes))
