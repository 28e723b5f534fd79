"""What every fitted scorer is."""

from abc import ABC, abstractmethod

import numpy as np

from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.ops import NUMPY, Ops, Tensor

# A scorer may compare each row with thousands of references, so long arrays go in slices.
_ROWS_AT_ONCE = 512


class Scorer(ABC):
    """A frozen dataclass of float32 arrays, numbers and other such dataclasses, with a formula."""

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...]:
        """The names of the features that `score` uses. A standalone file computes no others."""

    @property
    def member_names(self) -> tuple[str, ...]:
        """The columns of the `member_p_values` that `explain` gives, if it gives any."""
        return ()

    @abstractmethod
    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        """Return [batch] scores. Higher is more out-of-distribution."""

    def explain(self, xp: Ops, x: Features[Tensor]) -> dict[str, Tensor]:
        """Return the `score`, with whatever else a verdict gets from this scorer."""
        return {"score": self.score(xp, x)}


def score_all(scorer: Scorer, features: Features[Array]) -> Array:
    """Return the scores of any number of rows, computed in NumPy."""
    starts = range(0, max(len(features), 1), _ROWS_AT_ONCE)
    slices = (features.take(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
    return np.concatenate([scorer.score(NUMPY, rows) for rows in slices])
