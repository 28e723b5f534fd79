"""Score DATA, and write a row for each image or for each alarm."""

import argparse
import shlex
import sys
import time
from collections.abc import Callable
from itertools import count

from runtime.cli.alarm_rows import alarm_writer
from runtime.cli.rows import printable, row_writer
from runtime.cli.summary import Summary
from runtime.detector import Detector
from runtime.inputs.prepared import Prepared, Skipped
from runtime.inputs.samples import Moment
from runtime.monitor import USUAL_SCENES, Monitor
from runtime.streams.flagged import FlaggedFolder
from runtime.system.cores import cores
from runtime.verdict import Inspection

Row = tuple[Prepared, Inspection] | Skipped
Write = Callable[[Row], object]


def score(detector: Detector, args: argparse.Namespace) -> int:
    """Return the command's exit status."""
    kind = args.format or "table"
    every = USUAL_SCENES if args.false_alarm_every is None else args.false_alarm_every
    monitor = Monitor(detector, every) if args.monitor else None
    start, summary = time.perf_counter(), Summary()
    sets = [detector.inspect_all(data, cores()) for data in args.data]
    write: Write | None = None
    try:
        for row in (row for rows in sets for row in rows):
            if write is None:
                write = _alarms(monitor, detector, args) if monitor else _verdicts(detector, kind)
            write(row)
            summary.add(row.reason if isinstance(row, Skipped) else row[1].verdict)
    finally:  # a stream is ended with Ctrl-C
        sys.stdout.flush()
        if args.summary:
            text = summary.describe(detector.false_alarm_rate, time.perf_counter() - start)
            print(f"\n{text}", file=sys.stdout if kind == "table" else sys.stderr)
        if detector.flagged:
            print(_saved(detector.flagged), file=sys.stderr)
    if summary.errors:
        total = summary.errors + summary.scored
        print(f"error: {summary.errors} of {total} images could not be read.", file=sys.stderr)
    return int(summary.errors > 0)


def _verdicts(detector: Detector, kind: str) -> Write:
    write_row = row_writer(kind, sys.stdout, detector.classes)

    def write(row: Row) -> None:
        if isinstance(row, Skipped):
            write_row(row.name, row.reason, None)
        else:
            write_row(row[0].name, row[1].verdict, row[0].moment)

    return write


def _alarms(monitor: Monitor, detector: Detector, args: argparse.Namespace) -> Write:
    kind, numbers = args.format or "table", count()
    write_alarms = alarm_writer(kind, sys.stdout, args.network.name, detector.identity)

    def write(row: Row) -> None:
        if isinstance(row, Skipped):
            print(f"error: {printable(row.reason)}", file=sys.stderr)
            return
        (image, inspection), number = row, next(numbers)
        # Images have no time, so each counts as one second.
        moment = Moment(number, image.moment.time if image.moment else float(number))
        write_alarms(monitor.add(inspection, moment.time), image.name, moment)

    return write


def _saved(flagged: FlaggedFolder) -> str:
    bad, good = (shlex.quote(str(flagged.folder / pile)) for pile in ("bad", "good"))
    text = f"Saved {flagged.saved} flagged images in {flagged.folder}, one a scene."
    if flagged.left_out:
        text += (
            f" It is full at {flagged.cap}, so {flagged.left_out} more were left out. "
            "Sort it, or raise --most-saved."
        )
    if flagged.saved:
        text += (
            f"\nSort them into two folders, and calibrate again with: --ood {bad} --accept {good}"
        )
    return text
