"""python -m calibrate NETWORK DATA"""

import argparse
import shlex
import sys
from collections.abc import Sequence

from runtime.cli.command import add_version_option, run_command
from runtime.inputs.recipes import parse_size

# The exit status of a calibration that works, but has problems. 1 is a refusal, and 2 argparse's.
DO_NOT_SHIP = 3


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    options = vars(parser.parse_args(argv))
    network, data = options.pop("network"), options.pop("data")
    if data is None and not options.keys() & {"check", "check_ood"}:
        parser.error("give DATA, a folder or .npz of in-distribution images")

    def work() -> int:
        from calibrate.evaluation.existing import evaluate
        from calibrate.pipeline import calibrate
        from calibrate.printing import calibration_lines, evaluation_lines

        if "frame_size" in options:
            options["frame_size"] = parse_size(options["frame_size"])
        if data is None:
            evaluation = evaluate(network, progress=True, **options)
            print(*evaluation_lines(evaluation), sep="\n")
            problems = evaluation.problems
        else:
            result = calibrate(network, data, progress=True, **options)
            print(*calibration_lines(result), sep="\n")
            problems = result.problems
            if not problems:
                device = f" --device {options['device']}" if options.get("device") else ""
                standalone = shlex.quote(str(result.standalone))
                print(f"Next: python -m runtime {standalone} PHOTOS/{device}")
        if problems:
            print("error: Do not ship this yet. See the warnings above.", file=sys.stderr)
        return DO_NOT_SHIP if problems else 0

    return run_command(work)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ood-calibrate",
        description="Fit an out-of-distribution scorer and its threshold. Use a few hundred or "
        "more images like those in deployment, which the network was not trained on.",
        argument_default=argparse.SUPPRESS,
    )
    add_version_option(parser)
    add = parser.add_argument
    add("network", help="NAME.onnx, from export")
    add(
        "data", nargs="?", default=None, help="a folder (class subfolders give labels), CSV or .npz"
    )
    add("--false-alarm-rate", type=float, metavar="RATE", help="default: 0.05")
    add(
        "--scorer",
        metavar="NAME",
        help="fused (the default), cdr-mahalanobis, cdr-kde, bn-logistic, bn-one-class, msp, "
        "energy, mahalanobis, gem, knn or gradnorm",
    )
    add("--ood", action="append", metavar="DATA", help="outliers to learn from; may repeat")
    add(
        "--accept",
        action="append",
        metavar="DATA",
        help="images that were flagged or set aside, but are good; may repeat",
    )
    add(
        "--check",
        metavar="DATA",
        help="good images to test on, never to learn from; without DATA, it tests NAME.ood.npz",
    )
    add("--check-ood", action="append", metavar="DATA", help="outliers to test on so; may repeat")
    add("--json", metavar="FILE", help="write what --check and --check-ood measure here too")
    add("--frame-size", metavar="WxH", help="the standalone file resizes frames of this size")
    add("--frame-bgr", action="store_true", help="the standalone file takes BGR frames")
    add("--flag-camera-changes", action="store_true", help="flag dimming, blur and compression")
    add("--independent", action="store_true", help="do not group similar images into scenes")
    add("--ignore-labels", action="store_true", help="DATA's folders or labels are not classes")
    add("--keep-normalisation", action="store_true", help="do not check the preprocessing")
    add("--device", help="cpu (the default), openvino, cuda or cuda:N")
    return parser


if __name__ == "__main__":
    sys.exit(main())
