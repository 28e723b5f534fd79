"""Read a CSV that lists image files, with optional labels.

The files themselves settle how it is laid out: the separator, the column of paths and the folder
that they start from are those under which the most files exist.
"""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from runtime.errors import InputError, refusing
from runtime.inputs.folders import IMAGE_SUFFIXES
from runtime.system.files import check_readable

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = (",", ";", "\t", "|", " ")
_MAX_BYTES = 2**30
_ROWS_TRIED = 100
# Plain headings, in order of preference.
_PATH_HEADINGS = ("path", "file", "filename", "filepath", "image", "imagepath", "img", "imgpath")
_LABEL_HEADINGS = (
    *("classname", "labelname", "label", "labels", "class", "category", "target"),
    *("classid", "labelid", "classindex", "y"),
)
_TRAINING, _HELD_OUT = {"train", "training"}, {"val", "valid", "validation", "test"}

Row = list[str]


@dataclass(frozen=True)
class Table:
    """Each row's file and label. `unfit` is a reason not to calibrate on them, if there is one."""

    files: list[tuple[str, str | None]]
    unfit: str | None


@dataclass(frozen=True)
class _Layout:
    separator: str
    column: int
    folder: Path


def read_table(path: Path) -> Table:
    """Return the files that `path` lists. Those that do not exist are kept, to be reported."""
    check_readable(path, _MAX_BYTES)
    with refusing(f"{path} is not UTF-8 text", "Save it as CSV UTF-8."):
        text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    with refusing(f"{path} is not a table", "Give one path a line, and optionally its label."):
        layout = _find_layout(path, text)
        numbered = _rows(text, layout.separator)
    start = next(i for i, (_, row) in enumerate(numbered) if _names_image(row, layout))
    heading = numbered[start - 1][1] if start else []
    # Above the files there may be a title instead of headings, and between them comments.
    numbered = [
        (line, row)
        for line, row in numbered[start:]
        if row != heading and (not row[0].startswith("#") or _exists(row, layout))
    ]
    width = max(Counter(len(row) for _, row in numbered).most_common(1)[0][0], len(heading))
    rows = [row + [""] * (width - len(row)) for _, row in numbered]
    heading = _plain(heading)
    column, unfit = _label_column(path, rows, heading, layout.column)
    for line, row in numbered:
        if len(row) > width and column is not None:
            unfit = (
                f"Line {line} of {path} has {len(row)} cells, where the others have {width}. "
                f"Put a path or label that holds {layout.separator!r} in double quotes."
            )
    files = [
        (
            _locate(row[layout.column], layout.folder),
            None if column is None else _label(row[column]),
        )
        for row in rows
    ]
    return Table(files, unfit or _mixed_splits(path, rows))


def _rows(text: str, separator: str, most: int | None = None) -> list[tuple[int, Row]]:
    """The rows that hold anything, with their line numbers and without empty cells at the end."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    for cells in islice((cells for cells in reader if "".join(cells).strip()), most):
        row = [cell.strip() for cell in cells]
        while not row[-1]:
            row.pop()
        rows.append((reader.line_num, row))
    return rows


def _find_layout(path: Path, text: str) -> _Layout:
    found: dict[_Layout, int] = {}
    for separator in _SEPARATORS:
        rows = [row for _, row in _rows(text, separator, _ROWS_TRIED)]
        for column in range(max(map(len, rows), default=0)):
            for folder in (path.parent, Path()):
                layout = _Layout(separator, column, folder)
                found[layout] = sum(_exists(row, layout) for row in rows)
    best = max(found, key=found.__getitem__, default=None)
    if best is None or not found[best]:
        raise InputError(
            f"{path} lists no file that exists. Give each image's path with its suffix, either "
            f"whole or from the folder {path.parent}."
        )
    rivals = {
        layout.column: layout
        for layout in reversed(found)
        if layout.separator == best.separator and 2 * found[layout] > found[best]
    }
    if len(rivals) == 1:
        return best
    heading = _plain(_rows(text, best.separator, 1)[0][1])
    for name in _PATH_HEADINGS:
        if name in heading and heading.index(name) in rivals:
            return rivals[heading.index(name)]
    raise InputError(f"{path} has several columns of files. Head the one with the images `path`.")


def _plain(heading: Row) -> Row:
    """The headings without case, spaces and punctuation."""
    return [re.sub(r"[\W_]", "", cell.casefold()) for cell in heading]


def _locate(cell: str, folder: Path) -> str:
    """A list from Windows has backslashes, and one from macOS may spell accents apart."""
    slashed = cell.replace("\\", "/")
    forms = (cell, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    paths = list(dict.fromkeys(str(folder / form) for form in forms))
    return next(filter(os.path.isfile, paths), paths[0]) if len(paths) > 1 else paths[0]


def _exists(row: Row, layout: _Layout) -> bool:
    # Unlike Path.is_file, this does not raise for a cell that is too long to be a name.
    return len(row) > layout.column and os.path.isfile(  # noqa: PTH113
        _locate(row[layout.column], layout.folder)
    )


def _names_image(row: Row, layout: _Layout) -> bool:
    suffixes = {Path(cell).suffix.lower() for cell in row}
    return not suffixes.isdisjoint(IMAGE_SUFFIXES) or _exists(row, layout)


def _label_column(
    path: Path, rows: list[Row], heading: list[str], paths: int
) -> tuple[int | None, str | None]:
    """Return the column of labels, if any, or the reason why it is not clear."""
    for name in _LABEL_HEADINGS:
        if name in heading and heading.index(name) != paths:
            return heading.index(name), None
    others = []
    for column in range(len(rows[0])):
        cells = [row[column] for row in rows if column < len(row)]
        # Such as the row numbers that pandas writes, or times.
        all_differ = len(set(cells)) == len(cells) and all(re.search(r"\d", c) for c in cells)
        if column != paths and any(cells) and not all_differ:
            others.append(column)
    if len(others) > 1:
        return None, (
            f"{path} has several columns that could be the labels. Head the right one `label`, "
            "or keep the paths alone."
        )
    return next(iter(others), None), None


def _label(cell: str) -> str | None:
    """pandas writes 3 as 3.0 in a column that has gaps, and NumPy as 3.000e+00."""
    if re.fullmatch(r"\d+[.,]\d+([eE][+-]?\d\d?)?", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell or None


def _mixed_splits(path: Path, rows: list[Row]) -> str | None:
    for column in range(len(rows[0])):
        values = {row[column].casefold() for row in rows if column < len(row)}
        if values & _TRAINING and values & _HELD_OUT:
            return (
                f"{path} lists the training images too, in column {column + 1}, which would make "
                "the threshold too tight. Keep only the rows that the network was not trained on."
            )
    return None
