"""The distance to the k-th nearest calibration latent, all at unit length. Sun et al. 2022."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import Ops, Tensor, unit_length
from runtime.scorers.scorer import Scorer

# Near zero the root would magnify rounding, which differs between runtimes.
_LEAST_SQUARE = 1e-5


@stored_as("knn")
@dataclass(frozen=True)
class Knn(Scorer):
    """The score is sqrt(2 - 2 c), where c is the k-th largest cosine with a reference."""

    reads = ("latent",)

    references: Array = stored("references")  # [count, D]
    k: int = stored("k")

    @cached_property
    def _centred(self) -> tuple[Array, Array, Array]:
        centre = self.references.mean(axis=0)
        offsets = self.references - centre
        return centre, offsets, offsets @ centre

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        # Cosines differ only in their last digits, which a product of whole vectors would round.
        centre, offsets, products = self._centred
        unit = unit_length(xp, x.latent)
        nearest = xp.largest(xp.precise_matmul(unit - centre, offsets.T) + products, self.k)
        cosine = xp.take(nearest, np.array(self.k - 1)) + xp.sum(unit * centre)
        return xp.sqrt(xp.clip(2.0 - 2.0 * cosine, _LEAST_SQUARE, 4.0))
