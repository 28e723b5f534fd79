"""The conditional density ratio, negated so that outliers score high.

    score = -mean over classes i of [log p(z | i) - log softmax(l / T_logit)_i]

The mean is over the K classes seen in calibration. Each whitening here is divided by sqrt(T), the
density's temperature, so squared distances come out as d^2 / T.
"""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import Ops, Tensor, squared_length
from runtime.scorers.scorer import Scorer
from runtime.scorers.whitening import Points, Whitening


@stored_as("posterior")
@dataclass(frozen=True)
class Posterior:
    """The classifier's probabilities, softmax(l / T_logit), of the classes seen in calibration."""

    shares: Array = stored("shares")  # [classes]: 1 / K for each class seen, otherwise 0
    temperature: float = stored("temperature")

    def mean_log(self, xp: Ops, logits: Tensor) -> Tensor:
        """Return their mean logarithm, [batch]."""
        return xp.matmul(xp.log_softmax(logits / self.temperature), self.shares)


@stored_as("cdr-mahalanobis")
@dataclass(frozen=True)
class CdrMahalanobis(Scorer):
    """log p(z | i) = -d_i^2 / (2 T).

    Centred on the mean of the class means, the mean of d_i^2 is one squared length plus `spread`,
    so the cost does not grow with K.
    """

    reads = ("logits", "latent")

    whiten: Whitening = stored("whiten")
    spread: float = stored("spread")
    posterior: Posterior = stored("posterior")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        distance = squared_length(xp, self.whiten(x.latent, xp)) + self.spread
        return 0.5 * distance + self.posterior.mean_log(xp, x.logits)


@stored_as("cdr-kde")
@dataclass(frozen=True)
class CdrKde(Scorer):
    """log p(z | i) = log mean over class i's references z_j of exp(-d^2(z, z_j) / (2 T))."""

    reads = ("logits", "latent")

    whiten: Whitening = stored("whiten")
    references: Points = stored("references")
    # [K, largest class]: each class's references and their log weights. Padding weighs nothing.
    index: Array = stored("index")
    log_weights: Array = stored("log_weights")
    posterior: Posterior = stored("posterior")

    def log_densities(self, xp: Ops, latent: Tensor) -> Tensor:
        """Return log p(z | i), [batch, K]."""
        white = self.whiten(latent, xp)
        kernels = xp.take(self.references.closeness(xp, white), self.index) + self.log_weights
        return xp.log_sum_exp(kernels) - xp.column(0.5 * squared_length(xp, white))

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        mean_log_density = xp.sum(self.log_densities(xp, x.latent)) / len(self.index)
        return self.posterior.mean_log(xp, x.logits) - mean_log_density
