"""The starts and ends of alarms, as rows of text."""

import csv
import json
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, TextIO

from runtime.cli.rows import as_cell, as_clock, printable
from runtime.inputs.samples import Moment
from runtime.streams.alarm import Seen

WriteAlarms = Callable[[Seen, str, Moment], None]
_COLUMNS = (
    *("event", "kind", "reason", "frame", "time", "since_frame", "since_time"),
    *("image", "clock", "detector", "detector_id"),
)


def alarm_writer(kind: str, out: TextIO, detector: str, identity: str) -> WriteAlarms:
    """Write any header, and return a function that writes what one frame switched off and on."""
    table = csv.writer(out, lineterminator="\n")
    if kind == "csv":
        table.writerow(_COLUMNS)
    elif kind == "table":
        out.write(printable(f"Watching with {detector} ({identity}).") + "\n")
    out.flush()

    def write(seen: Seen, name: str, moment: Moment) -> None:
        for event, alarm in (("end", seen.ended), ("start", seen.started)):
            if alarm is None:
                continue
            clock = datetime.now(UTC).isoformat(timespec="seconds")
            record = {"event": event, **asdict(alarm), **moment._asdict(), "image": name}
            record |= {"clock": clock, "detector": detector, "detector_id": identity}
            if kind == "jsonl":
                out.write(json.dumps(record) + "\n")
            elif kind == "csv":
                table.writerow(as_cell(record[column]) for column in _COLUMNS)
            else:
                out.write(printable(_line(record)) + "\n")
            out.flush()  # whoever reads a pipe is waiting for it

    return write


def _line(record: dict[str, Any]) -> str:
    what = f"{record['kind']}: {record['reason']}"
    if record["event"] == "end":
        return f"{as_clock(record['time'])}  clear  {what}  {record['image']}"
    since = as_clock(record["since_time"])
    return f"{as_clock(record['time'])}  ALARM  {what}, since {since}  {record['image']}"
