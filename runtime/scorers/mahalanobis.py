"""Distances d_i from the latent to the class means, under one pooled covariance."""

from dataclasses import dataclass

from runtime.arrays import Features
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.whitening import Points, Whitening


@dataclass(frozen=True)
class Mahalanobis:
    """min over i of d_i^2. Lee et al. 2018, on the last layer and without perturbation."""

    whiten: Whitening
    means: Points

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return self.means.nearest(xp, self.whiten(x.latent, xp))


@dataclass(frozen=True)
class Gem:
    """-log sum over i of exp(-d_i^2 / 2). Morteza and Li 2022."""

    whiten: Whitening
    means: Points

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        white = self.whiten(x.latent, xp)
        return 0.5 * squared_length(xp, white) - xp.log_sum_exp(self.means.closeness(xp, white))
