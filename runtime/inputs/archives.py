"""Read an .npz of `images` and optional `labels`, one row at a time."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runtime.errors import InputError, refusing
from runtime.inputs.pixels import MAX_PIXELS
from runtime.inputs.samples import Dataset, Sample, read_labels


def open_npz(path: Path) -> Dataset:
    """Open an archive whose `images` are [count, height, width, channels], or vectors."""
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
    given = read_labels(labels, shape[0], str(path))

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
