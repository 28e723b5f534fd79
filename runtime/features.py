"""What one forward pass gives the scorers: the network's outputs, by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from runtime.arrays import Array


class Features[T]:
    """Arrays of [batch, width] by name, or their symbols in a graph under construction.

    Every network has `logits` and `latent`. Others, such as `bn_std`, may be absent.
    """

    def __init__(self, **arrays: T) -> None:
        self.arrays: Mapping[str, T] = arrays
        self._derived: dict[tuple[object, ...], Any] = {}

    @property
    def logits(self) -> T:
        return self.arrays["logits"]

    @property
    def latent(self) -> T:
        return self.arrays["latent"]

    def __getitem__(self, name: str) -> T:
        return self.arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __len__(self: Features[Array]) -> int:
        """Return the number of rows."""
        return len(self.logits)

    def only(self, names: Iterable[str]) -> Features[T]:
        """Return the arrays with these names."""
        return Features(**{name: self.arrays[name] for name in names})

    def replace(self, **arrays: T) -> Features[T]:
        """Return these features with some arrays replaced or added."""
        return Features(**{**self.arrays, **arrays})

    def take(self: Features[Array], rows: Array | slice) -> Features[Array]:
        """Return these rows of every array."""
        return Features(**{name: array[rows] for name, array in self.arrays.items()})

    def finite(self: Features[Array]) -> Array:
        """Return which rows hold no NaN or infinity."""
        by_array = [np.isfinite(array).all(axis=1) for array in self.arrays.values()]
        return np.asarray(np.all(by_array, axis=0))

    def once[Result](self, step: Callable[..., Result], xp: object, *fitted: object) -> Result:
        """Return `step(xp, self, *fitted)`, computed once however many scorers ask for it."""
        key = (step, *map(id, fitted))
        if key not in self._derived:
            # Keeping `fitted` alive keeps its ids from being reused.
            self._derived[key] = step(xp, self, *fitted), fitted
        result: Result = self._derived[key][0]
        return result


def join(parts: Sequence[Features[Array]]) -> Features[Array]:
    """Return the rows of all parts, in order."""
    names = parts[0].arrays
    return Features(**{name: np.concatenate([part[name] for part in parts]) for name in names})
