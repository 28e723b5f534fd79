"""The distance to the k-th nearest calibration latent, all at unit length. Sun et al. 2022."""

from dataclasses import dataclass
from functools import cached_property

from runtime.arrays import Array, Features
from runtime.scorers.ops import Ops, Tensor, unit_length


@dataclass(frozen=True)
class Knn:
    references: Array  # [count, D]
    k: int

    @cached_property
    def _centred(self) -> tuple[Array, Array, Array]:
        centre = self.references.mean(axis=0)
        offsets = self.references - centre
        return centre, offsets, offsets @ centre

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        # Cosines differ only in their last digits, which a GPU's product of whole vectors drops.
        centre, offsets, products = self._centred
        unit = unit_length(xp, x.latent)
        rest = xp.kth_largest(xp.matmul(unit - centre, offsets.T) + products, self.k)
        cosine = rest + xp.sum(unit * centre)
        # Near zero the root would magnify rounding, which differs between runtimes.
        return xp.sqrt(xp.clip(2.0 - 2.0 * cosine, 1e-5, 4.0))
