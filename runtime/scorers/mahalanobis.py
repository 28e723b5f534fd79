"""Distances d_i from the latent to the class means, under one pooled covariance."""

from dataclasses import dataclass

from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.scorer import Scorer
from runtime.scorers.whitening import Points, Whitening


@stored_as("mahalanobis")
@dataclass(frozen=True)
class Mahalanobis(Scorer):
    """min over i of d_i^2. Lee et al. 2018, on the last layer and without perturbation."""

    reads = ("latent",)

    whiten: Whitening = stored("whiten")
    means: Points = stored("means")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return self.means.nearest(xp, self.whiten(x.latent, xp))


@stored_as("gem")
@dataclass(frozen=True)
class Gem(Scorer):
    """-log sum over i of exp(-d_i^2 / 2). Morteza and Li 2022."""

    reads = ("latent",)

    whiten: Whitening = stored("whiten")
    means: Points = stored("means")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        white = self.whiten(x.latent, xp)
        return 0.5 * squared_length(xp, white) - xp.log_sum_exp(self.means.closeness(xp, white))
