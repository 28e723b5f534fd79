"""Keep a bounded sample of a stream's images, for the steps that run the network on them again."""

import heapq

import numpy as np

from runtime.arrays import Array

# An image repeats one of this many before it, if their layouts' cosine is above this.
_RECENT, _SAME_LAYOUT = 256, 0.98


class Reservoir[Item]:
    """A weighted random sample (Efraimidis and Spirakis 2006), in which repeats weigh little.

    An idle camera's frames would otherwise crowd out the images that differ.
    """

    def __init__(self, size: int) -> None:
        self._size, self._random = max(1, size), np.random.default_rng(0)
        self._heap: list[tuple[float, int, Item]] = []
        self._recent: Array | None = None

    def add(self, row: int, item: Item, layout: Array) -> None:
        """Offer what stands for the image of the next row."""
        if self._recent is None:
            self._recent = np.zeros((_RECENT, len(layout)), np.float32)
        repeats = np.count_nonzero(np.einsum("ij,j->i", self._recent, layout) > _SAME_LAYOUT)
        self._recent[row % _RECENT] = layout
        priority = -self._random.exponential() * (1 + repeats)
        heapq.heappush(self._heap, (float(priority), row, item))
        if len(self._heap) > self._size:
            heapq.heappop(self._heap)

    @property
    def by_row(self) -> dict[int, Item]:
        """The items that were kept."""
        return {row: item for _, row, item in sorted(self._heap, key=lambda entry: entry[1])}
