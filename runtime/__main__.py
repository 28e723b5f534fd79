"""python -m runtime NETWORK DATA"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from runtime.cli.command import add_version_option, run_command
from runtime.cli.rows import FORMATS
from runtime.cli.scoring import score
from runtime.detector import Detector
from runtime.errors import InputError
from runtime.streams.flagged import USUAL_CAP
from runtime.system.files import check_writable, ood_file


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="ood-score",
        description="Classify images, and flag those that are out of distribution.",
    )
    add_version_option(parser)
    add = parser.add_argument
    add("network", type=Path, help="NAME.onnx, calibrated, or the standalone NAME.ood.onnx")
    add("data", nargs="+", help="folders, images, CSV or .npz files, videos or stream URLs")
    add("--calibration", type=Path, metavar="FILE", help="default: NAME.ood.npz")
    add("--device", default="cpu", help="cpu, openvino, cuda or cuda:N (default: cpu)")
    add("--format", choices=FORMATS, help="default: table")
    add("--summary", action="store_true", help="end with the flagged share, its cause and the time")
    add("--false-alarm-rate", type=float, metavar="RATE", help="default: the calibration's")
    add("--save-flagged", type=Path, metavar="DIR", help="keep flagged images, one a scene")
    add("--most-saved", type=int, metavar="N", help=f"in that folder (default: {USUAL_CAP})")
    add("--monitor", action="store_true", help="watch DATA as a stream, and print only its alarms")
    add("--false-alarm-every", type=int, metavar="SCENES", help="with --monitor (default: 10000)")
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
    return Detector(
        args.network,
        args.calibration,
        device=args.device,
        threads=threads,
        false_alarm_rate=args.false_alarm_rate,
        save_flagged=args.save_flagged,
        most_saved=USUAL_CAP if args.most_saved is None else args.most_saved,
    )


def _score(args: argparse.Namespace) -> int:
    if args.independent:
        raise InputError("--independent applies to --reset-threshold only. Leave it out.")
    if args.most_saved is not None and not args.save_flagged:
        raise InputError("--most-saved applies to --save-flagged only. Leave it out.")
    if args.false_alarm_every is not None and not args.monitor:
        raise InputError("--false-alarm-every applies to --monitor only. Leave it out.")
    if args.monitor and len(args.data) > 1:
        raise InputError("--monitor watches one camera. Give one video, stream or folder.")
    # One thread a run and one run a core gets through more images than all cores on each run.
    return score(_open(args, threads=1), args)


def _reset(args: argparse.Namespace) -> int:
    if len(args.data) > 1:
        raise InputError("--reset-threshold takes one folder, .npz file or video.")
    if args.summary or args.format:
        raise InputError("--reset-threshold prints no verdicts. Leave out --summary and --format.")
    if args.save_flagged or args.most_saved or args.monitor or args.false_alarm_every:
        raise InputError("--reset-threshold neither saves images nor raises alarms. Run it alone.")
    inputs = [args.network, args.calibration or ood_file(args.network, "npz"), Path(args.data[0])]
    check_writable(args.reset_threshold, inputs)
    detector = _open(args, threads=None)
    for reason in detector.reset_threshold(args.data[0], args.independent):
        print(f"skipped {reason}")
    detector.save(args.reset_threshold)
    print(f"Wrote {args.reset_threshold}. Use it with --calibration.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
