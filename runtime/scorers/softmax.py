"""Scorers that need no fitting. l is the logits [batch, K] and z the latent [batch, D]."""

from dataclasses import dataclass

from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("msp")
@dataclass(frozen=True)
class MaxSoftmax(Scorer):
    """1 - max softmax(l). Hendrycks and Gimpel 2017."""

    reads = ("logits",)

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        odds = xp.exp(x.logits - xp.column(xp.max(x.logits)))
        # Summing the other classes apart keeps confident inputs from all rounding to 0. The odds
        # are at most 1, so `top` is 1 for the predicted class and any that ties with it.
        top = xp.floor(odds)
        others = xp.sum(odds - top) + (xp.sum(top) - 1.0)
        return others / (1.0 + others)


@stored_as("energy")
@dataclass(frozen=True)
class Energy(Scorer):
    """-log sum exp(l). Liu et al. 2020."""

    reads = ("logits",)

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return -xp.log_sum_exp(x.logits)


@stored_as("gradnorm")
@dataclass(frozen=True)
class GradNorm(Scorer):
    """-|z|_1 |softmax(l) - 1 / K|_1. Huang, Geng and Li 2021.

    It is the L1 norm of the head's gradient of the divergence from a uniform prediction.
    """

    reads = ("logits", "latent")

    classes: int = stored("classes")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return -xp.sum(xp.abs(x.latent)) * xp.sum(xp.abs(xp.softmax(x.logits) - 1 / self.classes))
