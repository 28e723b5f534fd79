"""Read class names from lines of text, which may have an index column and a header."""

import csv
import re

from runtime.errors import InputError

_DELIMITERS = ("\t", ";", ",", "|")
# Headings of the column of names, the likeliest first.
_NAME_HEADINGS = (
    *("displayname", "classname", "labelname", "name", "label", "class", "category"),
    *("classnames", "names", "labels", "classes", "categories"),
)
_INDEX_HEADINGS = ("", "index", "idx", "id", "classid", "classindex", "labelid", "number", "no")
# "0: cat", "0 = cat", "1) cat", "1. cat", "0 - cat", "cat: 0" and "cat = 0", but not "16:9".
_MARKED = (
    r"(?P<index>\d+)\s*(?:[:=)](?!\d)|[.-]\s|\.(?=[^\W\d]))\s*(?P<name>.+)",
    r"(?P<name>.*\D)[:=]\s*(?P<index>\d+),?",
)
_SPACED = (r"(?P<index>\d+)\s+(?P<name>.+)", r"(?P<name>.+?)\s+(?P<index>\d+)")
_REMEDY = "Give one name a line, or a JSON list if the names themselves look like this."


def is_index(text: str) -> bool:
    """Whether this is a whole number, perhaps as a spreadsheet writes it."""
    return re.fullmatch(r"-?\d+(\.0+)?", text.strip()) is not None


def in_index_order(indices: list[str], names: list[str], where: str) -> list[str]:
    """Sort `names` by their indices, which must count from 0 or 1 without a gap."""
    numbers = _numbers(indices)
    if not _counts_up(numbers):
        first = 0 if 0 in numbers else 1
        missing = min(set(range(first, first + len(numbers))) - set(numbers))
        raise InputError(
            f"{where} numbers its {len(names)} classes, but has no index {missing}. "
            "Number them from 0 or 1 without gaps or repeats, or give the names as a JSON list."
        )
    if not all(names):
        raise InputError(f"{where} has no name for index {indices[names.index('')]}. Add it.")
    return [name for _, name in sorted(zip(numbers, names, strict=True))]


def read_table(lines: list[str], count: int, where: str) -> list[str]:
    """The names in `lines`, none of which is blank. `count` is how many the model needs."""
    for line in lines:
        if line.count('"') % 2 and re.search(r'(^|[,;\t])"', line):
            raise InputError(f"{where} leaves a quote open in {line!r}. Keep a name on one line.")
    if len(lines) == 1:  # all in one row
        row = max((_cells(lines[0], delimiter) for delimiter in _DELIMITERS), key=len)
        return list(map(_unquoted, row))
    for delimiter in _DELIMITERS:
        rows = [cells for line in lines if (cells := _cells(line, delimiter))]
        if (names := _from_columns(rows, delimiter, where)) is not None:
            return names
    lines = [line for line in lines if line.strip("".join(_DELIMITERS))]
    for pattern in (*_MARKED, *_SPACED):
        if (names := _from_pattern(lines, pattern, where)) is not None:
            return names
    return _without_indices(lines, count, where)


def _from_columns(rows: list[list[str]], delimiter: str, where: str) -> list[str] | None:
    """None unless a column holds numbers."""
    numbered = [len(row) > 1 and any(map(is_index, row)) for row in rows]
    if 2 * sum(numbered) <= len(rows):
        return None
    start = numbered.index(True)
    header, body = rows[start - 1] if start else [], rows[start:]
    if not all(numbered[start:]):
        odd = delimiter.join(rows[numbered.index(False, start)])
        raise InputError(f"{where} has a row without both an index and a name, {odd!r}. {_REMEDY}")
    if delimiter == ",":
        body = [_rejoined(row) for row in body]
    width = max(map(len, body))
    columns = [[row[i].strip() if i < len(row) else "" for row in body] for i in range(width)]
    numeric = [i for i, column in enumerate(columns) if all(map(is_index, column))]
    indices = [i for i in numeric if _counts_up(_numbers(columns[i]))] or numeric
    named = _headed(header[:width], _NAME_HEADINGS)
    indices = [i for i in _headed(header, _INDEX_HEADINGS) if i in indices] or indices
    readings = set()
    for index in indices:
        others = [i for i in range(width) if i != index]
        texts = [i for i in others if i not in numeric] or others
        for column in [i for i in named if i in texts][:1] or texts:
            names = list(map(_unquoted, columns[column]))
            readings.add(tuple(in_index_order(columns[index], names, where)))
    if len(readings) != 1:
        raise InputError(
            f"{where} does not show which column holds the names and which their indices. "
            "Head those columns `name` and `index`."
        )
    return list(readings.pop())


def _from_pattern(lines: list[str], pattern: str, where: str) -> list[str] | None:
    """None unless the lines after any header pair an index with a name, as `pattern` does."""
    matches = [re.fullmatch(pattern, line) for line in lines]
    body = [match for match in matches if match]
    if 2 * len(body) <= len(lines):
        return None
    indices, names = [match["index"] for match in body], [_unquoted(m["name"]) for m in body]
    if pattern in _SPACED:
        # The numbers belong to the names in "1 star, 2 stars" and in "30 km/h, 7 up".
        numbers, stems = _numbers(indices), {name.lower().removesuffix("s") for name in names}
        nearly_counts = min(numbers) <= 1 and max(numbers) <= len(lines) + 1
        varied = 2 * len(stems) > len(names)
        if not (nearly_counts and varied and len(body) > 1):
            return None
    if not all(matches[-len(body) :]):
        odd = lines[matches.index(None, matches.index(body[0]))]
        raise InputError(f"{where} numbers most of its lines, but not {odd!r}. {_REMEDY}")
    return in_index_order(indices, names, where)


def _without_indices(lines: list[str], count: int, where: str) -> list[str]:
    for delimiter in _DELIMITERS:
        rows = [_cells(line, delimiter) for line in lines]
        named = _headed(rows[0], _NAME_HEADINGS) if rows else []
        if delimiter == ",":
            rows = [_rejoined(row) for row in rows]
        if rows and all(len(row) > 1 for row in rows):
            if not named or any(len(row) != len(rows[0]) for row in rows):
                raise InputError(f"{where} has several columns, and none headed `name`. {_REMEDY}")
            return [_unquoted(row[named[0]]) for row in rows[1:]]
    names = list(map(_unquoted, lines))
    headed = len(names) == count + 1 and _headed(names[:1], _NAME_HEADINGS)
    return names[1:] if headed else names


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of one row, without the empty ones that spreadsheets add at its end."""
    cells = next(csv.reader([line], delimiter=delimiter))
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _rejoined(row: list[str]) -> list[str]:
    """Join what a comma and a space keep apart in one name, as in `0,tench, Tinca tinca`."""
    cells = row[:1]
    for cell in row[1:]:
        if cell.startswith(" ") and not is_index(cell) and not is_index(cells[-1]):
            cells[-1] += f",{cell}"
        else:
            cells.append(cell)
    return cells


def _headed(header: list[str], headings: tuple[str, ...]) -> list[int]:
    """The columns that have one of these headings, in the order of `headings`."""
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return [plain.index(heading) for heading in headings if heading in plain]


def _unquoted(cell: str) -> str:
    text = cell.strip().rstrip(",;").strip()
    quote = text[:1]
    if quote in ("'", '"') and len(text) > 1 and text.endswith(quote):
        return text[1:-1].replace(2 * quote, quote).strip()
    return text[1:-1] if text.startswith("“") and text.endswith("”") else text


def _numbers(indices: list[str]) -> list[int]:
    return [int(index.partition(".")[0]) for index in indices]


def _counts_up(numbers: list[int]) -> bool:
    return any(sorted(numbers) == list(range(first, first + len(numbers))) for first in (0, 1))
