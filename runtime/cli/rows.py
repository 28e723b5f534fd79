"""Verdicts as rows of text."""

import csv
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TextIO

from runtime.inputs.samples import Moment
from runtime.verdict import Verdict

FORMATS = ("table", "csv", "jsonl")
WriteRow = Callable[[str, Verdict | str, Moment | None], object]
_WIDEST_CLASS = 40
# A spreadsheet would run text that starts so as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_COLUMNS = (
    "image",
    "label",
    "class_name",
    "confidence",
    "score",
    "p_value",
    "is_ood",
    "error",
    "reason",
    "frame",
    "time",
)
_REASON_WIDTH = len("unlike any known class")


def row_writer(kind: str, out: TextIO, classes: Sequence[str]) -> WriteRow:
    """Write any header, and return a function that writes one image's verdict or error."""
    if kind == "jsonl":
        return lambda *row: out.write(json.dumps(_record(*row)) + "\n")
    if kind == "csv":
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(_COLUMNS)
        return lambda *row: writer.writerow(map(as_cell, map(_record(*row).get, _COLUMNS)))
    width = min(_WIDEST_CLASS, max(len("class"), *map(len, classes)))
    out.write(
        f"verdict  {'reason':<{_REASON_WIDTH}}  p-value     score  {'class':<{width}}  "
        "confidence  image\n"
    )
    return lambda *row: out.write(printable(_line(*row, width=width)) + "\n")


def _record(name: str, result: Verdict | str, moment: Moment | None) -> dict[str, object]:
    if isinstance(result, str):
        return {"image": name, "error": result}
    record = asdict(result)
    # JSON has no NaN, which a member gives for broken activations.
    members = {key: None if math.isnan(p) else p for key, p in result.member_p_values.items()}
    when = moment._asdict() if moment else {}
    return {"image": name, **when, **record, "member_p_values": members}


def as_cell(value: object) -> object:
    """Return a value as a CSV cell holds it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _line(name: str, result: Verdict | str, moment: Moment | None, *, width: int) -> str:
    if isinstance(result, str):
        return f"ERROR    {result if name in result else f'{name}: {result}'}"
    when = f"  {as_clock(moment.time)}" if moment else ""
    return (
        f"{'OOD' if result.is_ood else 'ok':<7}  {result.reason:<{_REASON_WIDTH}}  "
        f"{result.p_value:7.4f}  {result.score:8.4g}  "
        f"{result.class_name:<{width}}  {result.confidence:10.1%}  {name}{when}"
    )


def as_clock(seconds: float) -> str:
    """Return a time in a video as H:MM:SS.ss."""
    minutes, rest = divmod(round(max(seconds, 0), 2), 60)
    return f"{int(minutes // 60)}:{int(minutes % 60):02}:{rest:05.2f}"


def printable(text: str) -> str:
    """A file name must not be able to start a new row or steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
