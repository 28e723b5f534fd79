"""The member that asks whether the latent points at a known class."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.derived import whitened_latent
from runtime.scorers.ops import TINY, Ops, Tensor
from runtime.scorers.scorer import Scorer
from runtime.scorers.whitening import Whitening


@stored_as("class-angle")
@dataclass(frozen=True)
class ClassAngle(Scorer):
    """The score is minus the largest cosine between the whitened unit latent and a class mean."""

    reads = ("latent",)

    whiten: Whitening = stored("whiten")  # centred on the mean of the class means
    directions: Array = stored("directions")  # [D, K]: the whitened class means at unit length

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        white, square = x.once(whitened_latent, xp, self.whiten)
        return -xp.max(xp.matmul(white, self.directions)) / xp.sqrt(square + TINY)
