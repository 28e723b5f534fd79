"""Stream DATA through the network once, with altered copies, and keep only the features."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from calibrate.features.camera import harmless_changes, jitter
from calibrate.features.corruptions import CORRUPTIONS
from calibrate.features.fit_set import Extras, Training
from runtime.arrays import Array, Features, join
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.inputs.bit_depth import check_range_is_used
from runtime.inputs.data import Dataset
from runtime.inputs.pixels import to_picture
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.recipes import ImageRecipe
from runtime.system.cores import cores
from runtime.thresholds.scenes import group_scenes, layouts

Progress = Callable[[int], object]
_KEPT_INPUTS = 128
_THUMBNAIL_SIDE = 96
_SORTS = ("jittered", "corrupted", "changed")
_KINDS = list(CORRUPTIONS)


@dataclass(frozen=True)
class Quota:
    """How many copies of one sort to make: at most `each` an image, and about `total` in all."""

    each: int = 0
    total: int = 0

    def serials(self, index: int, size: int | None) -> range:
        """The running numbers of the copies that image `index` gets."""
        return range(self._before(index, size), self._before(index + 1, size))

    def _before(self, index: int, size: int | None) -> int:
        if size is not None:
            return min(index * self.each, index * self.total // size)
        # A stream's length is unknown, so its copies thin out, but never stop.
        wanted = index * self.each
        return (
            wanted if wanted <= self.total else int(self.total * (1 + np.log(wanted / self.total)))
        )


JITTERED, CORRUPTED, CHANGED = Quota(1, 2000), Quota(3, 2400), Quota(1, 150)


@dataclass(frozen=True)
class Plan:
    jittered: Quota = Quota()
    corrupted: Quota = Quota()
    changed: Quota = Quota()
    thumbnails: bool = False


@dataclass
class Extraction:
    features: Features[Array]
    layouts: Array
    extras: dict[str, Extras]
    names: list[str] = field(default_factory=list)
    labels: list[str | int | None] = field(default_factory=list)
    thumbnails: list[bytes] = field(default_factory=list)  # JPEG
    skipped: list[str] = field(default_factory=list)
    # A random few of the prepared inputs by row, for the checks that run the network again.
    kept: dict[int, Array] = field(default_factory=dict)
    # The largest value of each 16-bit file that does not state its depth.
    brightest: list[int] = field(default_factory=list)

    def training(self, labels: Array, independent: bool = False) -> Training:
        """`labels` are class numbers, negative where unknown."""
        plain = Training.of(self.features, labels)
        scenes = group_scenes(self.features, self.layouts, independent)
        jittered, corrupted, changed = (self.extras[sort] for sort in _SORTS)
        return replace(
            plain, scenes=scenes, jittered=jittered, corrupted=corrupted, changed=changed
        )


@dataclass(frozen=True)
class _Result:
    sample: Prepared
    features: Features[Array]  # the input's row, then its copies'
    copies: list[tuple[str, str]]  # sort and kind
    layout: Array
    thumbnail: bytes


def extract(
    network: Network, dataset: Dataset, plan: Plan | None = None, progress: Progress | None = None
) -> Extraction:
    """`network` should have one thread: each core decodes and runs chunks of its own."""
    wanted = plan if plan and network.info.normalisation else Plan()

    def work(chunk: list[Prepared]) -> Iterator[_Result]:
        stacks = [list(_with_copies(x.pixels, x.index, dataset.size, wanted)) for x in chunk]
        features = network.features([pixels for stack in stacks for _, _, pixels in stack])
        end = 0
        for item, stack in zip(chunk, stacks, strict=True):
            start, end = end, end + len(stack)
            thumbnail = _thumbnail(item.pixels) if wanted.thumbnails else b""
            copies = [(sort, kind) for sort, kind, _ in stack[1:]]
            yield _Result(item, features[start:end], copies, layouts([item.pixels]), thumbnail)

    results = map_prepared(work, dataset.samples, network.recipe, network.chunk_size, cores())
    found = _collect(results, dataset.name, progress or (lambda _: None))
    if isinstance(network.recipe, ImageRecipe) and network.recipe.bit_depth is None:
        check_range_is_used(dataset.name, found.brightest)
    return found


def _with_copies(
    pixels: Array, index: int, size: int | None, plan: Plan
) -> Iterator[tuple[str, str, Array]]:
    yield "", "", pixels
    random = np.random.default_rng(index)
    for _ in plan.jittered.serials(index, size):
        yield "jittered", "jitter", jitter(pixels, random)
    for serial in plan.corrupted.serials(index, size):
        kind = _KINDS[serial % len(_KINDS)]
        yield "corrupted", kind, CORRUPTIONS[kind](pixels, random)
    for _ in plan.changed.serials(index, size):
        for kind, change in harmless_changes(pixels).items():
            yield "changed", kind, change(pixels)


def _thumbnail(pixels: Array) -> bytes:
    picture, file = to_picture(pixels), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), reducing_gap=1)
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()


def _collect(results: Iterator[_Result | Skipped], name: str, progress: Progress) -> Extraction:
    good: list[tuple[str, str | int | None, bytes]] = []
    parts, cells, skipped, brightest = [], [], [], []
    tags: list[tuple[int, str, str]] = []
    reservoir: dict[int, tuple[int, Array]] = {}
    random = np.random.default_rng(0)
    for result in results:
        progress(1)
        if isinstance(result, Skipped):
            skipped.append(result.reason)
        elif not result.features[:1].finite()[0]:
            skipped.append(f"{result.sample.name} gives NaN or infinite activations.")
        else:
            row = len(good)
            good.append((result.sample.name, result.sample.label, result.thumbnail))
            parts.append(result.features)
            if result.sample.brightest is not None:
                brightest.append(result.sample.brightest)
            cells.append(result.layout)
            tags += [(row, "", ""), *((row, *copy) for copy in result.copies)]
            slot = row if row < _KEPT_INPUTS else int(random.integers(row + 1))
            if slot < _KEPT_INPUTS:
                reservoir[slot] = (row, result.sample.pixels)
    if not good:
        raise InputError(f"{name} holds no usable input. {next(iter(skipped), '')}".strip())
    features = join(parts)
    source, sort, kind = map(np.array, zip(*tags, strict=True))
    everything, finite = Extras(features, source, kind), features.finite()
    extras = {key: everything[finite & (sort == key)] for key in _SORTS}
    names, labels, thumbnails = map(list, zip(*good, strict=True))
    own = features[sort == ""]
    kept = dict(reservoir.values())
    return Extraction(
        own, np.vstack(cells), extras, names, labels, thumbnails, skipped, kept, brightest
    )
