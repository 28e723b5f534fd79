"""Stream DATA through the network once, and keep its features and a sample of its images."""

import hashlib
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibrate.features.progress import with_progress
from calibrate.features.reservoir import Reservoir
from export.preprocessing.sample import MOST_IMAGES, to_keep
from runtime.arrays import Array
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features, join
from runtime.inputs.bit_depth import check_range_is_used
from runtime.inputs.pixels import to_picture
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.samples import Dataset, Label
from runtime.system.cores import cores
from runtime.thresholds.scenes import layouts

_THUMBNAIL_SIDE, _THUMBNAIL_QUALITY = 96, 85
# That is 2,600 images of 224 pixels.
_MOST_KEPT_BYTES = 400_000_000


@dataclass(frozen=True)
class Record:
    """What is known of one image beside its features. Only a kept set has thumbnails."""

    name: str
    label: Label
    thumbnail: bytes  # JPEG
    digest: int  # 64 bits of the prepared pixels' SHA-256

    @property
    def short_name(self) -> str:
        return short_name(self.name)


def short_name(name: str) -> str:
    """Return a file and its folder, which is enough to find it and says nothing of the machine."""
    return "/".join(Path(name).parts[-2:])


@dataclass(frozen=True)
class Extraction:
    """A row for each usable image of a data set, and the reasons for the rest."""

    features: Features[Array]
    layouts: Array
    records: list[Record]
    skipped: list[str]
    # Prepared inputs by row: all of them, unless that would take much memory.
    kept: dict[int, Array]
    # A smaller sample of the images as they came, by row, to check the preprocessing on.
    originals: dict[int, object]

    def __len__(self) -> int:
        return len(self.records)

    @property
    def labels(self) -> list[Label]:
        return [record.label for record in self.records]

    @property
    def digests(self) -> Array:
        return np.array([record.digest for record in self.records], np.uint64)

    def take(self, rows: Array) -> Extraction:
        """Return these rows, which must be distinct and ascending."""
        if len(rows) == len(self):
            return self
        kept = {new: self.kept[old] for new, old in enumerate(rows) if old in self.kept}
        records = [self.records[row] for row in rows]
        originals = {
            new: self.originals[old] for new, old in enumerate(rows) if old in self.originals
        }
        features, cells = self.features.take(rows), self.layouts[rows]
        return Extraction(features, cells, records, self.skipped, kept, originals)

    def without_labels(self) -> Extraction:
        """Return these rows, with every label unknown."""
        return replace(self, records=[replace(record, label=None) for record in self.records])

    def followed_by(self, other: Extraction) -> Extraction:
        """Return these rows and then the other's."""
        return Extraction(
            join([self.features, other.features]),
            np.vstack([self.layouts, other.layouts]),
            self.records + other.records,
            self.skipped + other.skipped,
            self.kept | {len(self) + row: pixels for row, pixels in other.kept.items()},
            self.originals,
        )


@dataclass(frozen=True)
class _Image:
    """What a worker makes of one image."""

    sample: Prepared
    features: Features[Array]
    layout: Array
    record: Record
    original: object


def extract(
    network: Network, dataset: Dataset, progress: bool = False, keep: bool = False
) -> Extraction:
    """Return the features of a data set. With `keep`, also its inputs and thumbnails.

    `network` should have one thread: each core decodes and runs chunks of its own.
    """

    takes_images, bit_depth = network.info.takes_images, getattr(network.recipe, "bit_depth", None)

    def work(chunk: list[Prepared]) -> Iterator[_Image | Skipped]:
        inputs = [item.pixels for item in chunk]
        features, cells = network.features(inputs), layouts(inputs)
        for row, (item, finite) in enumerate(zip(chunk, features.finite(), strict=True)):
            if finite:
                record = _record(item, keep)
                original = to_keep(item.source, bit_depth) if keep and takes_images else None
                own = features.take(slice(row, row + 1))
                yield _Image(item, own, cells[row], record, original)
            else:
                yield Skipped(item.name, f"{item.name} gives NaN or infinite activations.")

    results = map_prepared(work, dataset.samples, network.recipe, network.chunk_size, cores())
    parts: list[Features[Array]] = []
    cells, records, skipped, brightest = [], [], [], []
    input_bytes = math.prod(network.recipe.shape) * (1 if takes_images else 4)
    kept, originals = (
        Reservoir[Array](_MOST_KEPT_BYTES // input_bytes),
        Reservoir[object](MOST_IMAGES),
    )
    for image in with_progress(results, dataset.name, dataset.size, progress):
        if isinstance(image, Skipped):
            skipped.append(image.reason)
            continue
        if keep:
            kept.add(len(parts), image.sample.pixels, image.layout)
            originals.add(len(parts), image.original, image.layout)
        parts.append(image.features)
        cells.append(image.layout)
        records.append(image.record)
        if image.sample.brightest is not None:
            brightest.append(image.sample.brightest)
    if not records:
        raise InputError(f"{dataset.name} holds no usable input. {next(iter(skipped), '')}".strip())
    check_range_is_used(dataset.name, brightest)
    return Extraction(join(parts), np.stack(cells), records, skipped, kept.by_row, originals.by_row)


def _record(item: Prepared, keep: bool) -> Record:
    digest = hashlib.sha256(np.ascontiguousarray(item.pixels).data).digest()[:8]
    thumbnail = _thumbnail(item.pixels) if keep and item.pixels.dtype == np.uint8 else b""
    return Record(item.name, item.label, thumbnail, int.from_bytes(digest, "little"))


def _thumbnail(pixels: Array) -> bytes:
    picture, file = to_picture(pixels), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), reducing_gap=1)
    picture.save(file, "JPEG", quality=_THUMBNAIL_QUALITY)
    return file.getvalue()
