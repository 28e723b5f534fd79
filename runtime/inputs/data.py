"""The one reader of DATA: a folder, an image, an .npz, an array or an iterable of batches."""

import math
import os
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.errors import InputError, refusing
from runtime.inputs.decoding import FileContent, decode_now, decode_pages, identify
from runtime.inputs.folders import list_images
from runtime.inputs.pixels import MAX_PIXELS, MOST_CHANNELS
from runtime.system.files import StrPath, check_readable

Data = StrPath | Iterable[Any]
# A folder's name, a class number, or None where it is unknown.
Label = str | int | None

# No camera rewrites a larger file from frame to frame, and holding many would fill the memory.
_LARGEST_SNAPSHOT = 2**26


@dataclass(frozen=True)
class Sample:
    """One input, which may not be decoded yet."""

    name: str
    source: object
    label: Label = None


@dataclass(frozen=True)
class Dataset:
    """Samples that can be read once. `size` is None for a stream of unknown length."""

    name: str
    samples: Iterator[Sample]
    size: int | None
    # For a folder: each subfolder that holds images, as the names that lead to it.
    folders: frozenset[tuple[str, ...]] = frozenset()


def open_data(data: Data, without: Collection[Path] = ()) -> Dataset:
    """Open any kind of DATA. A folder's files and subfolders `without` are left out."""
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            return _open_folder(path, without)
        check_readable(path, max_bytes=2**50)
        if path.suffix.lower() == ".npz":
            return _open_npz(path)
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

    def samples() -> Iterator[Sample]:
        for file in files:
            yield from _file_samples(file.path, file.pages, next(iter(file.folders), None))

    size = sum(file.pages for file in files)
    return Dataset(str(root), samples(), size, frozenset(file.folders for file in files))


def _file_samples(path: str, pages: int, label: Label) -> Iterator[Sample]:
    if pages == 1:
        yield Sample(path, path, label)
        return
    for number, page in enumerate(decode_pages(path, pages)):
        yield Sample(f"{path}[{number}]", page, label)


def _open_npz(path: Path) -> Dataset:
    damaged = (f"{path} is not a readable .npz file", "Save it again with numpy.savez.")
    with refusing(*damaged), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        if "images" not in keys:
            raise InputError(f"{path} has no array named `images`, only: {', '.join(keys[:8])}.")
        with archive.open("images.npy") as member:
            shape, fortran_order, dtype = _read_header(member)
            start = member.tell()
        if len(shape) < 2 or 0 in shape or dtype.hasobject or math.prod(shape[1:]) > 3 * MAX_PIXELS:
            raise InputError(
                f"{path} holds `images` of {dtype} with shape {shape}. "
                "Expected uint8 with shape (count, height, width, 3)."
            )
        labels = None
        if "labels" in keys:
            with archive.open("labels.npy") as member:
                if _read_header(member)[2].hasobject:
                    raise InputError(
                        f"{path} holds `labels` as Python objects, which could run code when "
                        "loaded. Save them as labels.astype(int) or labels.astype(str)."
                    )
                member.seek(0)
                labels = np.lib.format.read_array(member)
    given = _labels(labels, shape[0], str(path))

    def samples() -> Iterator[Sample]:
        # Row by row, so that memory does not grow with the file.
        with refusing(*damaged), zipfile.ZipFile(path) as file, file.open("images.npy") as member:
            whole = np.lib.format.read_array(member) if fortran_order else None
            member.seek(start)
            size = math.prod(shape[1:]) * dtype.itemsize
            for i in range(shape[0]):
                row = np.frombuffer(member.read(size), dtype) if whole is None else whole[i]
                yield Sample(f"{path}[{i}]", row.reshape(shape[1:]), given[i] if given else None)

    return Dataset(str(path), samples(), shape[0])


def _read_header(member: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _labels(labels: Any, count: int, name: str) -> list[Label]:
    if labels is None:
        return []
    array = np.asarray(labels)
    if array.dtype.hasobject:  # as from pandas
        array = np.array(array.tolist())
    whole = array.dtype.kind in "iubf" and np.all(np.mod(array, 1) == 0)
    if array.shape not in ((count,), (count, 1)) or not (whole or array.dtype.kind == "U"):
        raise InputError(
            f"{name} needs {count} labels, each a class number or name; "
            f"got {array.dtype} of shape {array.shape}."
        )
    return list((array.astype(int) if whole else array).ravel().tolist())


def is_labelled_batch(batch: Any) -> bool:
    """Whether this is (inputs, labels), which a DataLoader gives as a list."""
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        return False
    inputs, labels = batch
    if not (isinstance(inputs, tuple | list) or getattr(inputs, "ndim", 0) > 1):
        return False
    if isinstance(labels, tuple | list):
        return len(labels) == len(inputs) and all(np.isscalar(label) for label in labels)
    return getattr(labels, "ndim", 0) == 1 or tuple(getattr(labels, "shape", ()))[1:] == (1,)


def is_one_input(array: Array) -> bool:
    """Whether an array is one vector or one image, rather than a batch."""
    if array.ndim == 1:
        return True
    if array.dtype not in (np.uint8, np.uint16):
        return False
    # Three planes count as one image, which is then refused, and not as three grey ones.
    return array.ndim == 2 or (
        array.ndim == 3 and (array.shape[2] <= MOST_CHANNELS or len(array) == 3)
    )


def snapshot(source: object) -> object:
    """Return an input as it is now, since a stream may put its next frame in the same place."""
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Image.Image):
        return decode_now(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_file() and os.access(path, os.R_OK) and path.stat().st_size < _LARGEST_SNAPSHOT:
            return FileContent(os.fspath(source), path.read_bytes())
    return source


def snapshots(sources: Iterable[object]) -> Iterable[object]:
    """Return inputs that stay as they are while a stream moves on and other threads read them."""
    _refuse_lost_frames(sources)
    # Two threads must not load one PIL image at the same time.
    if not isinstance(sources, list | tuple) or _repeated_images(sources):
        return map(snapshot, sources)
    return sources


def _repeated_images(sources: Sequence[object]) -> list[Image.Image]:
    images = [source for source in sources if isinstance(source, Image.Image)]
    times = Counter(map(id, images))
    return [image for image in images if times[id(image)] > 1]


def _refuse_lost_frames(sources: object) -> None:
    if not isinstance(sources, list | tuple):
        return
    if any(getattr(image, "is_animated", False) for image in _repeated_images(sources)):
        raise InputError(
            "The list holds one animated PIL image several times, and so only its last frame. "
            "Pass ImageSequence.Iterator(image) itself, without making a list of it."
        )


def _unbatch(batches: Iterable[Any]) -> Iterator[Sample]:
    count = 0
    _refuse_lost_frames(batches)
    for batch in batches:
        inputs, labels = batch if is_labelled_batch(batch) else (batch, None)
        _refuse_lost_frames(inputs)
        if isinstance(inputs, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
            inputs = [inputs]
        elif not isinstance(inputs, tuple | list):
            inputs = np.atleast_1d(np.asarray(inputs))
            inputs = [inputs] if labels is None and is_one_input(inputs) else inputs
        given = _labels(labels, len(inputs), "A batch") or [None] * len(inputs)
        for source, label in zip(inputs, given, strict=True):
            if not isinstance(source, str | os.PathLike):
                yield Sample(f"input {count}", snapshot(source), label)
            elif (pages := identify(os.fspath(source))[1]) > 1:
                yield from _file_samples(os.fspath(source), pages, label)
            else:
                yield Sample(os.fspath(source), snapshot(source), label)
            count += 1
