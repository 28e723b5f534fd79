"""The array types that pass between the packages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Features(Generic[T]):
    """One forward pass. `bn_mean` and `bn_std` have no columns if there is no batch norm."""

    logits: T
    latent: T
    bn_mean: T
    bn_std: T

    def __len__(self: "Features[Array]") -> int:
        return len(self.logits)

    def __getitem__(self: "Features[Array]", rows: Array | slice) -> "Features[Array]":
        return Features(*(array[rows] for array in vars(self).values()))

    def finite(self: "Features[Array]") -> Array:
        """Which rows hold no NaN or infinity."""
        return np.asarray(np.all([np.isfinite(a).all(axis=1) for a in vars(self).values()], axis=0))


def join(parts: Sequence[Features[Array]]) -> Features[Array]:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Features(*(np.concatenate(column) for column in columns))
