"""Keep a bounded sample of a stream's images, for the steps that run the network on them again."""

import heapq

import numpy as np

from runtime.arrays import Array

# That is 2,600 images of 224 pixels.
_MOST_BYTES = 400_000_000
# An image repeats one of this many before it, if their layouts' cosine is above this.
_RECENT, _SAME_LAYOUT = 256, 0.98


class Reservoir:
    """A weighted random sample (Efraimidis and Spirakis 2006), in which repeats weigh little.

    An idle camera's frames would otherwise crowd out the images that differ.
    """

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._heap: list[tuple[float, int, Array]] = []
        self._recent: Array | None = None

    def add(self, row: int, pixels: Array, layout: Array) -> None:
        """Offer the image of the next row."""
        if self._recent is None:
            self._recent = np.zeros((_RECENT, len(layout)), np.float32)
        repeats = np.count_nonzero(np.einsum("ij,j->i", self._recent, layout) > _SAME_LAYOUT)
        self._recent[row % _RECENT] = layout
        priority = -self._random.exponential() * (1 + repeats)
        heapq.heappush(self._heap, (float(priority), row, pixels))
        if len(self._heap) * pixels.nbytes > _MOST_BYTES and len(self._heap) > 1:
            heapq.heappop(self._heap)

    @property
    def by_row(self) -> dict[int, Array]:
        """The images that were kept."""
        return dict(sorted((row, pixels) for _, row, pixels in self._heap))
