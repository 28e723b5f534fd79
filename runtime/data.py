"""The one reader of DATA: a folder, an image, an .npz, an array or an iterable of batches."""

import math
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.errors import InputError, refusing
from runtime.files import StrPath, check_readable
from runtime.images import MAX_PIXELS, SUFFIXES

Data = StrPath | Iterable[Any]
T = TypeVar("T")

# Photos that Pillow cannot read are listed all the same, so that they are reported, not ignored.
_LISTED = SUFFIXES | {".heic", ".heif", ".avif"}
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "__pycache__", "$RECYCLE.BIN")


@dataclass(frozen=True)
class Sample:
    """One input, not yet decoded. Its label is a folder's name, a class number or unknown."""

    name: str
    source: object
    label: str | int | None = None


@dataclass(frozen=True)
class Dataset:
    """Samples that can be read once. `size` is None for a stream of unknown length."""

    name: str
    samples: Iterator[Sample]
    size: int | None


def open_data(data: Data) -> Dataset:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            return _open_folder(path)
        check_readable(path, max_bytes=2**50)
        if path.suffix.lower() == ".npz":
            return _open_npz(path)
        return Dataset(str(path), iter([Sample(str(path), path)]), 1)
    if isinstance(data, np.ndarray):
        return Dataset("the array", _unbatch([data]), len(data))
    if is_labelled_batch(data):
        return Dataset("the array", _unbatch([data]), len(next(iter(data))))
    if not isinstance(data, Iterable):
        raise InputError(f"Expected a path, an array or batches, got {type(data).__name__}.")
    return Dataset("the data", _unbatch(data), None)


def _open_folder(root: Path) -> Dataset:
    files: list[str] = []
    ancestors = {str(root): {root.resolve()}}
    for folder, subfolders, names in os.walk(root, onerror=_raise, followlinks=True):
        above = ancestors.pop(folder)
        visible = (s for s in subfolders if not s.startswith(".") and s not in _SYSTEM_FOLDERS)
        # A link to a folder above itself would never end.
        subfolders[:] = sorted(s for s in visible if Path(folder, s).resolve() not in above)
        ancestors |= {str(Path(folder, s)): above | {Path(folder, s).resolve()} for s in subfolders}
        files += (
            str(Path(folder, name))
            for name in sorted(names)
            if not name.startswith(".") and Path(name).suffix.lower() in _LISTED
        )
    if not files:
        raise InputError(f"{root} holds no images. Expected JPEG, PNG, WebP, BMP or TIFF files.")

    def sample(file: str) -> Sample:
        parts = Path(file).relative_to(root).parts
        return Sample(file, file, parts[0] if len(parts) > 1 else None)

    return Dataset(str(root), map(sample, files), len(files))


def _raise(error: OSError) -> None:
    raise error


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


def _labels(labels: Any, count: int, name: str) -> list[str | int]:
    if labels is None:
        return []
    array = np.asarray(labels)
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
    """Whether an array is one vector or one image, grey or not, rather than a batch."""
    image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3))
    return array.ndim == 1 or (array.dtype == np.uint8 and image)


def snapshot(source: T) -> T:
    """A copy of an array, since a stream may fill the same buffer with its next frame."""
    return cast(T, source.copy()) if isinstance(source, np.ndarray) else source


def _unbatch(batches: Iterable[Any]) -> Iterator[Sample]:
    count = 0
    for batch in batches:
        inputs, labels = batch if is_labelled_batch(batch) else (batch, None)
        if isinstance(inputs, str | os.PathLike | bytes | Image.Image):
            inputs = [inputs]
        elif not isinstance(inputs, tuple | list):
            inputs = np.atleast_1d(np.asarray(inputs))
            inputs = [inputs] if labels is None and is_one_input(inputs) else inputs
        given = _labels(labels, len(inputs), "A batch")
        for i, source in enumerate(inputs):
            name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"input {count}"
            yield Sample(name, snapshot(source), given[i] if given else None)
            count += 1
