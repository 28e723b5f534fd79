"""The member that tells how much an input resembles the user's own outliers."""

from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.scorers.derived import side_by_side
from runtime.scorers.ops import Ops, Tensor
from runtime.scorers.scorer import Scorer


@stored_as("regression")
@dataclass(frozen=True)
class Regression(Scorer):
    """The score is a linear function of some features."""

    features: tuple[str, ...] = stored("features")
    weights: Array = stored("weights")  # [their columns together, 1]
    bias: float = stored("bias")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.features

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        return xp.matmul(side_by_side(xp, x, self.features), self.weights[:, 0]) + self.bias
