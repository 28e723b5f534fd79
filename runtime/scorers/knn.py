"""The distance to the k-th nearest calibration latent, all at unit length. Sun et al. 2022."""

from dataclasses import dataclass

from runtime.arrays import Array, Features
from runtime.ops import Ops, Tensor, unit_length


@dataclass(frozen=True)
class Knn:
    references: Array  # [count, D]
    k: int

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        cosine = xp.kth_largest(xp.matmul(unit_length(xp, x.latent), self.references.T), self.k)
        # Near zero the root would magnify rounding, which differs between runtimes.
        return xp.sqrt(xp.clip(2.0 - 2.0 * cosine, 1e-5, 4.0))
