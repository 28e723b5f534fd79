"""The conditional density ratio, negated so that outliers score high.

    score = -mean over classes i of [log p(z | i) - log softmax(l / T_logit)_i]

The mean is over the K classes seen in calibration. Each whitening here is divided by sqrt(T), the
density's temperature, so squared distances come out as d^2 / T.
"""

from dataclasses import dataclass

from runtime.arrays import Array, Features
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.whitening import Points, Whitening


@dataclass(frozen=True)
class Posterior:
    shares: Array  # [classes]: 1 / K for each class seen, otherwise 0
    temperature: float

    def mean_log(self, xp: Ops, logits: Tensor) -> Tensor:
        cooled = logits / self.temperature
        return xp.sum(cooled * self.shares) - xp.log_sum_exp(cooled)


@dataclass(frozen=True)
class CdrMahalanobis:
    """log p(z | i) = -d_i^2 / (2 T).

    Centred on the mean of the class means, the mean of d_i^2 is one squared length plus `spread`,
    so the cost does not grow with K.
    """

    whiten: Whitening
    spread: float
    posterior: Posterior

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        distance = squared_length(xp, self.whiten(x.latent, xp)) + self.spread
        return 0.5 * distance + self.posterior.mean_log(xp, x.logits)


@dataclass(frozen=True)
class CdrKde:
    """log p(z | i) = log mean over class i's references z_j of exp(-d^2(z, z_j) / (2 T))."""

    whiten: Whitening
    references: Points
    # [K, largest class]: each class's references and their log weights. Padding weighs nothing.
    index: Array
    log_weights: Array
    posterior: Posterior

    def log_densities(self, xp: Ops, latent: Tensor) -> Tensor:
        white = self.whiten(latent, xp)
        kernels = xp.take(self.references.closeness(xp, white), self.index) + self.log_weights
        return xp.log_sum_exp(kernels) - xp.column(0.5 * squared_length(xp, white))

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        mean_log_density = xp.sum(self.log_densities(xp, x.latent)) / len(self.index)
        return self.posterior.mean_log(xp, x.logits) - mean_log_density
