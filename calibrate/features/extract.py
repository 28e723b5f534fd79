"""Stream DATA through the network once, with altered copies, and keep only the features."""

import io
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from calibrate.features.copies import Plan, make_copies
from calibrate.features.fit_set import GROUPS, Extras, FitSet
from runtime.arrays import Array
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features, join
from runtime.inputs.bit_depth import check_range_is_used
from runtime.inputs.pixels import to_picture
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.samples import Dataset, Label
from runtime.system.cores import cores
from runtime.thresholds.scenes import group_scenes, layouts

_KEPT_INPUTS = 128
_THUMBNAIL_SIDE, _THUMBNAIL_QUALITY = 96, 85
# Seconds between updates of the progress bar, on a terminal and in a log.
_LIVE_INTERVAL, _LOG_INTERVAL = 0.1, 10
# The group of an image's own row, beside those of its copies.
_ORIGINAL = "original"


@dataclass
class Extraction:
    """What is kept of a data set: a row for each usable image, and the reasons for the rest."""

    features: Features[Array]
    layouts: Array
    extras: dict[str, Extras]
    names: list[str]
    labels: list[Label]
    thumbnails: list[bytes]  # JPEG
    skipped: list[str]
    # A random few of the prepared inputs by row, for the checks that run the network again.
    kept: dict[int, Array]

    def fit_set(self, labels: Array, independent: bool = False) -> FitSet:
        """Group the images into scenes. `labels` are class numbers, negative where unknown."""
        scenes = group_scenes(self.features, self.layouts, independent)
        plain = FitSet.of(self.features, labels)
        return FitSet(self.features, plain.labels, plain.labelled, scenes, **self.extras)


@dataclass(frozen=True)
class _Image:
    """What a worker makes of one image."""

    sample: Prepared
    features: Features[Array]  # the image's row, then its copies'
    tags: list[tuple[str, str]]  # each row's group and kind
    layout: Array
    thumbnail: bytes


def extract(
    network: Network, dataset: Dataset, plan: Plan | None = None, progress: bool = False
) -> Extraction:
    """Return the features of a data set, and of the copies that `plan` asks for.

    `network` should have one thread: each core decodes and runs chunks of its own.
    """
    wanted = plan if plan and network.info.takes_images else Plan()

    def work(chunk: list[Prepared]) -> Iterator[_Image]:
        inputs, tags = [], []
        for item in chunk:
            copies = list(make_copies(item.pixels, item.index, dataset.size, wanted))
            inputs += [item.pixels, *(copy.pixels for copy in copies)]
            tags.append([(_ORIGINAL, ""), *((copy.group, copy.kind) for copy in copies)])
        features, end = network.features(inputs), 0
        for item, own_tags in zip(chunk, tags, strict=True):
            start, end = end, end + len(own_tags)
            thumbnail = _thumbnail(item.pixels) if wanted.thumbnails else b""
            own = features.take(slice(start, end))
            yield _Image(item, own, own_tags, layouts([item.pixels]), thumbnail)

    results = map_prepared(work, dataset.samples, network.recipe, network.chunk_size, cores())
    collector = _Collector()
    for result in _with_progress(results, dataset) if progress else results:
        collector.add(result)
    if not collector.names:
        reason = next(iter(collector.skipped), "")
        raise InputError(f"{dataset.name} holds no usable input. {reason}".strip())
    check_range_is_used(dataset.name, collector.brightest)
    return collector.finish()


def _with_progress(
    results: Iterable[_Image | Skipped], dataset: Dataset
) -> Iterable[_Image | Skipped]:
    interval = _LIVE_INTERVAL if sys.stderr.isatty() else _LOG_INTERVAL
    bar: Iterable[_Image | Skipped] = tqdm(
        results, desc=dataset.name[-40:], total=dataset.size, unit="image", mininterval=interval
    )
    return bar


def _thumbnail(pixels: Array) -> bytes:
    picture, file = to_picture(pixels), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), reducing_gap=1)
    picture.save(file, "JPEG", quality=_THUMBNAIL_QUALITY)
    return file.getvalue()


@dataclass
class _Collector:
    """Keeps what is small of each image, and lets its pixels go."""

    names: list[str] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    thumbnails: list[bytes] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    brightest: list[int] = field(default_factory=list)
    features: list[Features[Array]] = field(default_factory=list)
    layouts: list[Array] = field(default_factory=list)
    tags: list[tuple[int, str, str]] = field(default_factory=list)  # source row, group and kind
    reservoir: dict[int, tuple[int, Array]] = field(default_factory=dict)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, image: _Image | Skipped) -> None:
        if isinstance(image, Skipped):
            self.skipped.append(image.reason)
            return
        if not image.features.take(slice(1)).finite()[0]:
            self.skipped.append(f"{image.sample.name} gives NaN or infinite activations.")
            return
        row = len(self.names)
        self.names.append(image.sample.name)
        self.labels.append(image.sample.label)
        self.thumbnails.append(image.thumbnail)
        self.features.append(image.features)
        self.layouts.append(image.layout)
        self.tags += [(row, group, kind) for group, kind in image.tags]
        if image.sample.brightest is not None:
            self.brightest.append(image.sample.brightest)
        # Reservoir sampling: each image so far is kept with the same chance.
        slot = row if row < _KEPT_INPUTS else int(self.random.integers(row + 1))
        if slot < _KEPT_INPUTS:
            self.reservoir[slot] = (row, image.sample.pixels)

    def finish(self) -> Extraction:
        features = join(self.features)
        source, group, kind = map(np.array, zip(*self.tags, strict=True))
        rows, finite = Extras(features, source, kind), features.finite()
        return Extraction(
            features=features.take(group == _ORIGINAL),
            layouts=np.vstack(self.layouts),
            extras={name: rows.take(finite & (group == name)) for name in GROUPS},
            names=self.names,
            labels=self.labels,
            thumbnails=self.thumbnails,
            skipped=self.skipped,
            kept=dict(self.reservoir.values()),
        )
