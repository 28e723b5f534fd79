"""The one reader of DATA: a folder, an image, a CSV, an .npz, a video, an array or batches."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.archives import open_npz
from runtime.inputs.decoding import decode_pages, identify
from runtime.inputs.folders import list_images
from runtime.inputs.pixels import MOST_CHANNELS
from runtime.inputs.samples import Dataset, Label, Sample, read_labels
from runtime.inputs.snapshots import refuse_lost_frames, snapshot
from runtime.inputs.tables import TABLE_SUFFIXES, read_table
from runtime.inputs.video import VIDEO_SUFFIXES, is_url, open_video
from runtime.system.files import StrPath, check_readable

Data = StrPath | Iterable[Any]

# A longer video is sampled, unless each of its frames is to be judged.
_SAMPLED_FRAMES = 2000


def open_data(data: Data, without: Collection[Path] = (), every_frame: bool = False) -> Dataset:
    """Open any kind of DATA. A folder's files and subfolders `without` are left out."""
    most_frames = None if every_frame else _SAMPLED_FRAMES
    if is_url(data):
        return open_video(str(data), most_frames)
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            return _open_folder(path, without)
        check_readable(path, max_bytes=sys.maxsize)
        if path.suffix.lower() == ".npz":
            return open_npz(path)
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return open_video(str(path), most_frames)
        if path.suffix.lower() in TABLE_SUFFIXES:
            return _open_table(path, without)
        _, pages = identify(str(path))
        return Dataset(str(path), _file_samples(str(path), pages, None), pages)
    if isinstance(data, np.ndarray):
        return Dataset("the array", _unbatch([data]), len(data))
    if is_labelled_batch(data):
        return Dataset("the array", _unbatch([data]), len(next(iter(data))))
    if not isinstance(data, Iterable):
        raise InputError(f"Expected a path, an array or batches, got {type(data).__name__}.")
    return Dataset("the data", _unbatch(data), None)


def _open_folder(root: Path, without: Collection[Path]) -> Dataset:
    files = list_images(root, without)

    trails = frozenset(file.folders for file in files)
    # A folder that only wraps all the others, as in an unpacked archive, is no label.
    level = 0
    while all(len(t) > level + 1 for t in trails) and len({t[level] for t in trails}) == 1:
        level += 1

    def samples() -> Iterator[Sample]:
        for file in files:
            label = file.folders[level] if file.folders else None
            yield from _file_samples(file.path, file.pages, label)

    return Dataset(str(root), samples(), sum(file.pages for file in files), trails, level)


def _open_table(path: Path, without: Collection[Path]) -> Dataset:
    table, left_out = read_table(path), {other.resolve() for other in without}

    def is_kept(file: str) -> bool:
        real = Path(file).resolve()
        return left_out.isdisjoint([real, *real.parents])

    listed = [(file, label) for file, label in table.files if not left_out or is_kept(file)]
    files = [(file, identify(file)[1], label) for file, label in listed]
    samples = (sample for file in files for sample in _file_samples(*file))
    return Dataset(str(path), samples, sum(pages for _, pages, _ in files), unfit=table.unfit)


def _file_samples(path: str, pages: int, label: Label) -> Iterator[Sample]:
    if pages == 1:
        yield Sample(path, path, label)
        return
    for number, page in enumerate(decode_pages(path, pages)):
        yield Sample(f"{path}[{number}]", page, label)


def is_labelled_batch(batch: Any) -> bool:
    """Return whether this is (inputs, labels), which a DataLoader gives as a list."""
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        return False
    inputs, labels = batch
    if not (isinstance(inputs, tuple | list) or getattr(inputs, "ndim", 0) > 1):
        return False
    if isinstance(labels, tuple | list):
        return len(labels) == len(inputs) and all(np.isscalar(label) for label in labels)
    return getattr(labels, "ndim", 0) == 1 or tuple(getattr(labels, "shape", ()))[1:] == (1,)


def is_one_input(array: Array) -> bool:
    """Return whether an array is one vector or one image, rather than a batch."""
    if array.ndim == 1:
        return True
    if array.dtype not in (np.uint8, np.uint16):
        return False
    # Three planes count as one image, which is then refused, and not as three grey ones.
    return array.ndim == 2 or (
        array.ndim == 3 and (array.shape[2] <= MOST_CHANNELS or len(array) == 3)
    )


def _unbatch(batches: Iterable[Any]) -> Iterator[Sample]:
    count = 0
    refuse_lost_frames(batches)
    for batch in batches:
        inputs, labels = batch if is_labelled_batch(batch) else (batch, None)
        refuse_lost_frames(inputs)
        if isinstance(inputs, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
            inputs = [inputs]
        elif not isinstance(inputs, tuple | list):
            inputs = np.atleast_1d(np.asarray(inputs))
            inputs = [inputs] if labels is None and is_one_input(inputs) else inputs
        given = read_labels(labels, len(inputs), "A batch") or [None] * len(inputs)
        for source, label in zip(inputs, given, strict=True):
            if not isinstance(source, str | os.PathLike):
                yield Sample(f"input {count}", snapshot(source), label)
            elif (pages := identify(os.fspath(source))[1]) > 1:
                yield from _file_samples(os.fspath(source), pages, label)
            else:
                yield Sample(os.fspath(source), snapshot(source), label)
            count += 1
