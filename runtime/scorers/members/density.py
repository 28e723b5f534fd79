"""The member that finds features which the calibration images lack."""

from dataclasses import dataclass

from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.cdr import Posterior
from runtime.scorers.derived import whitened_latent
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer
from runtime.scorers.whitening import Whitening


@stored_as("density")
@dataclass(frozen=True)
class Density(Scorer):
    """The score is CdrMahalanobis's on the unit latent, without its constant."""

    reads = ("logits", "latent")

    whiten: Whitening = stored("whiten")  # divided by the root of the density's temperature
    posterior: Posterior = stored("posterior")

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        _, square = x.once(whitened_latent, xp, self.whiten)
        return 0.5 * square + self.posterior.mean_log(xp, x.logits)
