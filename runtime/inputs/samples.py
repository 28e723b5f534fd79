"""What the DATA reader gives: a data set of samples, with their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from runtime.errors import InputError

# A folder's name, a class number, or None where it is unknown.
Label = str | int | None


class Moment(NamedTuple):
    """A frame's number, from 0, and its time in seconds."""

    frame: int
    time: float


@dataclass(frozen=True)
class Sample:
    """One input, which may not be decoded yet."""

    name: str
    source: object
    label: Label = None
    # For a video's frame.
    moment: Moment | None = None


@dataclass(frozen=True)
class Dataset:
    """Samples that can be read once. `size` is None for a stream of unknown length."""

    name: str
    samples: Iterator[Sample]
    size: int | None
    # For a folder: each subfolder that holds images, as the names that lead to it.
    folders: frozenset[tuple[str, ...]] = frozenset()
    # Which of those names is the label.
    label_level: int = 0
    # For a CSV: a reason why it can be scored, but not calibrated on.
    unfit: str | None = None
    # Whether its samples arrive as they happen, and should not wait to fill a batch.
    live: bool = False


def read_labels(labels: Any, count: int, name: str) -> list[Label]:
    """Return `count` class numbers or names from an array or a list, or none from None."""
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
