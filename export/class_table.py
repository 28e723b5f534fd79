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
# A whole number that is no part of a word or a decimal, unlike those of "mp3" and "1.5 mm".
_LONE_NUMBER = r"(?<![^\W_])(?<!\d\.)\d+(?![^\W_]|\.\d)"
# What is left of a bullet, an arrow or a dash at either end of a name, but not the sign of "-5".
_MARK = r"[-=>:|*\u2022\u2013\u2014\u2192]"
_LEFTOVER_MARKS = (rf"{_MARK}(?!\d).*\w.*", rf".*\w.*{_MARK}")
# Real lists repeat few names: ImageNet's has "crane" and "maillot" twice among 1,000.
_MIN_DISTINCT_SHARE = 0.9
_REMEDY = "Give one name a line, or a JSON list if the names themselves look like this."
_KEEP_NUMBERS = "If the numbers belong to the names, give the names as a JSON list."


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


def from_two_sides(left: list[str], right: list[str], where: str) -> list[str]:
    """Return the names where both sides are numbers, so that either could hold the indices."""
    readings = [
        in_index_order(indices, names, where)
        for indices, names in ((left, right), (right, left))
        if _counts_up(_numbers(indices))
    ]
    if readings and readings[0] != readings[-1]:
        raise InputError(
            f"{where} pairs numbers with numbers, and does not show which are the names and which "
            "their indices. Give the names as a JSON list."
        )
    return readings[0] if readings else in_index_order(left, right, where)


def read_table(lines: list[str], count: int, where: str) -> list[str]:
    """The names in `lines`, none of which is blank. `count` is how many the model needs."""
    names = _names_in(lines, count, where)
    _refuse_leftover_syntax(names, where)
    return names


def _names_in(lines: list[str], count: int, where: str) -> list[str]:
    for line in lines:
        if line.count('"') % 2 and re.search(r'(^|[,;\t])"', line):
            raise InputError(f"{where} leaves a quote open in {line!r}. Keep a name on one line.")
    if len(lines) == 1:  # all in one row
        row = max((_cells(lines[0], delimiter) for delimiter in _DELIMITERS), key=len)
        cells = list(map(_unquoted, row))
        _refuse_unread_indices(cells, where)
        return cells
    for delimiter in _DELIMITERS:
        rows = [cells for line in lines if (cells := _cells(line, delimiter))]
        if (names := _from_columns(rows, delimiter, where)) is not None:
            return names
    lines = [line for line in lines if line.strip("".join(_DELIMITERS))]
    for pattern in (*_MARKED, *_SPACED):
        if (names := _from_pattern(lines, pattern, where)) is not None:
            return names
    names = _without_indices(lines, count, where)
    _refuse_unread_indices(names, where)
    return names


def _refuse_leftover_syntax(names: list[str], where: str) -> None:
    """Refuse names that still hold part of a list's syntax, whatever its language."""
    if len(names) < 2:
        return
    bracketed = _open_brackets(names[0]) > 0 > _open_brackets(names[-1])
    assigned = re.match(r"[\w.]+\s*=", names[0]) and not any("=" in name for name in names[1:])
    marked = any(all(re.fullmatch(mark, name) for name in names) for mark in _LEFTOVER_MARKS)
    if bracketed or assigned or marked:
        raise InputError(
            f"{where} has code or punctuation around its names, as in {names[0]!r}. {_REMEDY}"
        )


def _refuse_unread_indices(names: list[str], where: str) -> None:
    """Refuse names that are numbered in a way that no pattern here reads."""
    numbered = [found for name in names if (found := [*re.finditer(_LONE_NUMBER, name)])]
    if 2 * len(numbered) <= len(names):
        return
    for position in (0, -1):
        matches = [found[position] for found in numbered]
        numbers = [int(match[0]) for match in matches]
        rests = [match.string[: match.start()] + match.string[match.end() :] for match in matches]
        # Folders are often called 0_cat and 1_dog, and in that order no index is lost.
        are_folders = numbers == sorted(numbers) and all(re.fullmatch(r"\w+", n) for n in names)
        if _look_like_indices(numbers, rests, len(names)) and not are_folders:
            raise InputError(
                f"{where} seems to number its names in an unknown form: {matches[0].string!r}. "
                f"Write each line as `0: cat`. {_KEEP_NUMBERS}"
            )


def _look_like_indices(numbers: list[int], names: list[str], line_count: int) -> bool:
    """The numbers belong to the names in "1 star, 2 stars" and in "30 km/h, 7 up"."""
    stems = {name.lower().removesuffix("s") for name in names}
    nearly_count = min(numbers) <= 1 and max(numbers) <= line_count + 1
    return nearly_count and 2 * len(stems) > len(names) > 1


def _open_brackets(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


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
        if not _look_like_indices(_numbers(indices), names, len(lines)):
            return None
        if len(set(names)) < _MIN_DISTINCT_SHARE * len(names):
            repeated = max(names, key=names.count)
            raise InputError(
                f"{where} repeats the name {repeated!r} if its numbers are indices. "
                f"If they are, write each line as `0: cat`. {_KEEP_NUMBERS}"
            )
    if not all(matches[-len(body) :]):
        odd = lines[matches.index(None, matches.index(body[0]))]
        raise InputError(f"{where} numbers most of its lines, but not {odd!r}. {_REMEDY}")
    if all(is_index(match["name"]) for match in body):
        return from_two_sides(indices, names, where)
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
