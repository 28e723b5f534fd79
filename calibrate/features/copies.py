"""Run altered copies of the calibration images through the network."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrate.features.camera import Changes, harmless_changes, jitter
from calibrate.features.corruptions import CORRUPTIONS
from calibrate.features.fit_set import Extras, FitSet
from calibrate.features.progress import with_progress
from runtime.arrays import Array
from runtime.engine.network import Network
from runtime.features import Features, join
from runtime.system.cores import cores
from runtime.system.parallel import chunked, ordered_map

_CORRUPTION_NAMES = list(CORRUPTIONS)


@dataclass(frozen=True)
class Quota:
    """How many copies to make for one group: at most `each` an image, and `total` in all."""

    each: int = 0
    total: int = 0

    def sources(self, rows: Array) -> Array:
        """Return the row of each copy. No row gets two more copies than another."""
        shuffled = np.random.default_rng(self.total).permutation(rows)
        return np.resize(shuffled, min(self.total, self.each * len(rows)))


JITTERED, CORRUPTED, CHANGED = Quota(2, 2000), Quota(3, 2400), Quota(1, 150)


@dataclass(frozen=True)
class Plan:
    """Which copies to make. The quotas are named as FitSet's groups.

    Each of the `changed` images gets a copy under every one of `changes`.
    """

    jittered: Quota = Quota()
    corrupted: Quota = Quota()
    changed: Quota = Quota()
    changes: Callable[[Array], Changes] = harmless_changes


@dataclass(frozen=True)
class _Copy:
    """A copy to make. Its serial number seeds its randomness, so every run makes the same."""

    serial: int
    kind: str
    source: int


def with_copies(
    fit_set: FitSet,
    network: Network,
    inputs: Mapping[int, Array],
    plan: Plan,
    progress: bool = False,
) -> FitSet:
    """Return `fit_set` with the planned copies of `inputs`, which are its images by row."""
    if not network.info.takes_images or not inputs:
        return fit_set
    rows, changes = np.array(sorted(inputs)), plan.changes(next(iter(inputs.values())))
    wanted = {
        "jittered": [("jitter", row) for row in plan.jittered.sources(rows)],
        "corrupted": [
            (_CORRUPTION_NAMES[place % len(_CORRUPTION_NAMES)], row)
            for place, row in enumerate(plan.corrupted.sources(rows))
        ],
        "changed": [(kind, row) for row in plan.changed.sources(rows) for kind in changes],
    }

    def make(copy: _Copy) -> Array:
        pixels = inputs[copy.source]
        if copy.kind in changes:
            return changes[copy.kind](pixels)
        alter = CORRUPTIONS.get(copy.kind, jitter)
        return alter(pixels, np.random.default_rng(copy.serial))

    def run(chunk: list[_Copy]) -> Features[Array]:
        return network.features([make(copy) for copy in chunk])

    groups: dict[str, Any] = {}
    for group, pairs in wanted.items():
        if pairs:
            copies = [_Copy(serial, kind, row) for serial, (kind, row) in enumerate(pairs)]
            queue: Iterator[_Copy] = with_progress(copies, f"{group} copies", len(copies), progress)
            features = join(list(ordered_map(run, chunked(queue, network.chunk_size), cores())))
            kinds, sources = map(np.array, zip(*pairs, strict=True))
            groups[group] = Extras(features, sources, kinds).take(features.finite())
    return replace(fit_set, **groups)
