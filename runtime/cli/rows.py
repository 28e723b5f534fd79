"""Verdicts as rows of text."""

import csv
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TextIO

from runtime.verdict import Verdict

FORMATS = ("table", "csv", "jsonl")
WriteRow = Callable[[str, Verdict | str], object]
_WIDEST_CLASS = 24
# A spreadsheet would run text that starts so as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_COLUMNS = ("image", "label", "class_name", "confidence", "score", "p_value", "is_ood", "error")


def row_writer(kind: str, out: TextIO, classes: Sequence[str]) -> WriteRow:
    """Write any header, and return a function that writes one image's verdict or error."""
    if kind == "jsonl":
        return lambda name, result: out.write(json.dumps(_record(name, result)) + "\n")
    if kind == "csv":
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(_COLUMNS)
        return lambda name, result: writer.writerow(
            map(_cell, map(_record(name, result).get, _COLUMNS))
        )
    width = min(_WIDEST_CLASS, max(len("class"), *map(len, classes)))
    out.write(f"verdict  p-value     score  {'class':<{width}}  confidence  image\n")
    return lambda name, result: out.write(_printable(_line(name, result, width)) + "\n")


def _record(name: str, result: Verdict | str) -> dict[str, object]:
    if isinstance(result, str):
        return {"image": name, "error": result}
    record = asdict(result)
    # JSON has no NaN, which a member gives for broken activations.
    members = {key: None if math.isnan(p) else p for key, p in result.member_p_values.items()}
    return {"image": name, **record, "member_p_values": members}


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _line(name: str, result: Verdict | str, width: int) -> str:
    if isinstance(result, str):
        return f"ERROR    {result if name in result else f'{name}: {result}'}"
    return (
        f"{'OOD' if result.is_ood else 'ok':<7}  {result.p_value:7.4f}  {result.score:8.4g}  "
        f"{result.class_name:<{width}}  {result.confidence:10.1%}  {name}"
    )


def _printable(text: str) -> str:
    """A file name must not be able to start a new row or steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
