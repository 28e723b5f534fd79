"""The default scorer: members that see different things, put on one scale and added.

    energy          -log sum exp(l)
    logit-angle     -max(l) / |z|: confidence that a merely large latent cannot give
    class-angle     -(the largest cosine between the whitened latent and a class mean)
    density         CDR-Mahalanobis
    corruption      discriminants, one for each kind of corrupted copy
    known-outliers  discriminants, one for each --ood set

class-angle and density share one whitening of unit-length latents.
"""

from dataclasses import dataclass

from runtime.arrays import Array, Features
from runtime.scorers.cdr import Posterior
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.whitening import Whitening


def log_statistics(xp: Ops, x: Features[Tensor]) -> Tensor:
    return xp.concat([x.bn_mean, xp.log(x.bn_std + 1e-3)])


@dataclass(frozen=True)
class Discriminants:
    """A soft maximum of linear functions of the log statistics, the unit latent or both."""

    on_statistics: Array | None  # [2 * layers, kinds]
    on_latent: Array | None  # [D, kinds]
    bias: Array

    def __call__(self, xp: Ops, statistics: Tensor, unit: Tensor) -> Tensor:
        total = self.bias
        if self.on_statistics is not None:
            total = xp.matmul(statistics, self.on_statistics) + total
        if self.on_latent is not None:
            total = xp.matmul(unit, self.on_latent) + total
        return xp.log_sum_exp(total)


@dataclass(frozen=True)
class Members:
    names: tuple[str, ...]
    whiten: Whitening  # centred on the mean of the class means, and divided by sqrt(T)
    directions: Array  # [D, K]: the whitened class means at unit length
    posterior: Posterior
    discriminants: tuple[Discriminants, ...]

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        """[batch, members]"""
        length = xp.sqrt(squared_length(xp, x.latent) + 1e-30)
        unit = x.latent / xp.column(length)
        white = self.whiten(unit, xp)
        square = squared_length(xp, white)
        tapped = any(d.on_statistics is not None for d in self.discriminants)
        statistics = log_statistics(xp, x) if tapped else None
        scores = [
            -xp.log_sum_exp(x.logits),
            -xp.max(x.logits) / length,
            -xp.max(xp.matmul(white, self.directions)) / xp.sqrt(square + 1e-30),
            0.5 * square + self.posterior.mean_log(xp, x.logits),
            *(discriminant(xp, statistics, unit) for discriminant in self.discriminants),
        ]
        return xp.concat([xp.column(score) for score in scores])


@dataclass(frozen=True)
class Fused:
    """Each member passes through two piecewise-linear curves that share their knots.

    One gives its weighted share of the score, and the other its log p-value. A member's score
    fills the segments between its knots from the left, and each full segment adds its rise.
    """

    members: Members
    starts: Array  # [members, segments]
    slopes: Array  # [members, segments]: 1 / width
    score_rises: Array  # [members, segments]
    log_p_rises: Array  # [members, segments]
    floor: float

    def explain(self, xp: Ops, x: Features[Tensor]) -> tuple[Tensor, Tensor]:
        """The score [batch], and each member's p-value [batch, members]."""
        filled = self._filled(xp, self.members.score(xp, x))
        return self._total(xp, filled), xp.exp(xp.sum(filled * self.log_p_rises))

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return self.combine(xp, self.members.score(xp, x))

    def combine(self, xp: Ops, member_scores: Tensor) -> Tensor:
        return self._total(xp, self._filled(xp, member_scores))

    def _filled(self, xp: Ops, member_scores: Tensor) -> Tensor:
        return xp.clip((xp.column(member_scores) - self.starts) * self.slopes, 0.0, 1.0)

    def _total(self, xp: Ops, filled: Tensor) -> Tensor:
        return xp.sum(xp.sum(filled * self.score_rises)) + self.floor
