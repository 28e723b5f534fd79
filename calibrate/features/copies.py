"""Which altered copies each calibration image gets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibrate.features.camera import harmless_changes, jitter
from calibrate.features.corruptions import CORRUPTIONS
from runtime.arrays import Array

_CORRUPTION_NAMES = list(CORRUPTIONS)


@dataclass(frozen=True)
class Quota:
    """How many copies to make for one group: at most `each` an image, and about `total` in all."""

    each: int = 0
    total: int = 0

    def serials(self, index: int, size: int | None) -> range:
        """Return the running numbers of the copies that image `index` of `size` gets."""
        return range(self._before(index, size), self._before(index + 1, size))

    def _before(self, index: int, size: int | None) -> int:
        wanted = index * self.each
        if size is not None:
            return min(wanted, index * self.total // size)
        if wanted <= self.total:
            return wanted
        # A stream's length is unknown, so its copies thin out, but never stop.
        return int(self.total * (1 + np.log(wanted / self.total)))


JITTERED, CORRUPTED, CHANGED = Quota(1, 2000), Quota(3, 2400), Quota(1, 150)


@dataclass(frozen=True)
class Plan:
    """What to make of each image beside its features. The quotas are named as FitSet's groups."""

    jittered: Quota = Quota()
    corrupted: Quota = Quota()
    changed: Quota = Quota()
    thumbnails: bool = False


@dataclass(frozen=True)
class Copy:
    """An altered image, with its group of extras and its kind within that."""

    group: str
    kind: str
    pixels: Array


def make_copies(pixels: Array, index: int, size: int | None, plan: Plan) -> Iterator[Copy]:
    """Yield the copies of image `index` of `size`. They are the same on every run."""
    random = np.random.default_rng(index)
    for _ in plan.jittered.serials(index, size):
        yield Copy("jittered", "jitter", jitter(pixels, random))
    for serial in plan.corrupted.serials(index, size):
        kind = _CORRUPTION_NAMES[serial % len(_CORRUPTION_NAMES)]
        yield Copy("corrupted", kind, CORRUPTIONS[kind](pixels, random))
    for _ in plan.changed.serials(index, size):
        for kind, change in harmless_changes(pixels).items():
            yield Copy("changed", kind, change(pixels))
