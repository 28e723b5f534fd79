"""What every fitted scorer is."""

from typing import Protocol

import numpy as np

from runtime.arrays import Array, Features
from runtime.scorers.ops import NUMPY, Ops, Tensor


class Scorer(Protocol):
    """A frozen dataclass of float32 arrays, numbers and other such dataclasses."""

    def score(self, xp: Ops, x: Features[Tensor]) -> Tensor:
        """[batch]. Higher is more out-of-distribution."""


def score_all(scorer: Scorer, features: Features[Array]) -> Array:
    """Scores in NumPy, in slices, since a scorer may compare each row with thousands of others."""
    rows = range(0, max(len(features), 1), 512)
    return np.concatenate([scorer.score(NUMPY, features[i : i + 512]) for i in rows])
