"""python -m runtime NETWORK DATA"""

import argparse
import sys
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from runtime.cli.command import run_command
from runtime.cli.rows import FORMATS, row_writer
from runtime.cli.summary import Summary
from runtime.detector import Detector
from runtime.errors import InputError
from runtime.system.cores import cores
from runtime.system.files import check_writable, companion


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="ood-score",
        description="Classify images, and flag those that are out of distribution.",
    )
    add = parser.add_argument
    add("network", type=Path, help="NAME.onnx, calibrated, or the standalone NAME.ood.onnx")
    add("data", type=Path, nargs="+", help="folders, images or .npz files")
    add("--calibration", type=Path, metavar="FILE", help="default: NAME.ood.npz")
    add("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    add("--format", choices=FORMATS, help="default: table")
    add("--summary", action="store_true", help="end with the flagged share, its cause and the time")
    add("--false-alarm-rate", type=float, metavar="RATE", help="default: the calibration's")
    add(
        "--reset-threshold",
        type=Path,
        metavar="NEW.npz",
        help="take DATA as good frames, and write a calibration whose threshold fits them",
    )
    add("--independent", action="store_true", help="when resetting, do not group similar frames")
    args = parser.parse_args(argv)
    return run_command(lambda: _reset(args) if args.reset_threshold else _score(args))


def _open(args: argparse.Namespace, threads: int | None) -> Detector:
    rate = args.false_alarm_rate
    return Detector(
        args.network, args.calibration, device=args.device, threads=threads, false_alarm_rate=rate
    )


def _score(args: argparse.Namespace) -> int:
    if args.independent:
        raise InputError("--independent applies to --reset-threshold only. Leave it out.")
    # One thread a run and one run a core gets through more images than all cores on each run.
    detector = _open(args, threads=1)
    kind = args.format or "table"
    start, summary = time.perf_counter(), Summary()
    results = chain.from_iterable([detector.scan(data, cores()) for data in args.data])
    write = None
    for name, result in results:
        write = write or row_writer(kind, sys.stdout, detector.classes)
        write(name, result)
        summary.add(result)
    sys.stdout.flush()
    if args.summary:
        text = summary.describe(detector.false_alarm_rate, time.perf_counter() - start)
        print(f"\n{text}", file=sys.stdout if kind == "table" else sys.stderr)
    if summary.errors:
        total = summary.errors + summary.scored
        print(f"error: {summary.errors} of {total} images could not be read.", file=sys.stderr)
    return int(summary.errors > 0)


def _reset(args: argparse.Namespace) -> int:
    if len(args.data) > 1:
        raise InputError("--reset-threshold takes one folder or .npz file.")
    if args.summary or args.format:
        raise InputError("--reset-threshold prints no verdicts. Leave out --summary and --format.")
    inputs = [args.network, args.calibration or companion(args.network, "npz"), *args.data]
    check_writable(args.reset_threshold, inputs)
    detector = _open(args, threads=None)
    for reason in detector.reset_threshold(args.data[0], args.independent):
        print(f"skipped {reason}")
    detector.save(args.reset_threshold)
    print(f"Wrote {args.reset_threshold}. Use it with --calibration.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
