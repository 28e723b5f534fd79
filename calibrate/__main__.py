"""python -m calibrate NETWORK DATA"""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from runtime.cli.command import run_command
from runtime.inputs.recipes import parse_size

if TYPE_CHECKING:
    from calibrate.result import Calibrated

# The exit status of a calibration that works, but has problems. 1 is a refusal, and 2 argparse's.
DO_NOT_SHIP = 3
_MOST_NAMED = 20


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    options = vars(parser.parse_args(argv))
    network, data = options.pop("network"), options.pop("data")
    if data is None and "check" not in options:
        parser.error("give DATA, a folder or .npz of in-distribution images")

    def work() -> int:
        from calibrate.pipeline import calibrate, check_existing

        if "frame_size" in options:
            options["frame_size"] = parse_size(options["frame_size"])
        if data is None:
            recording = options.pop("check")
            checked, problems = check_existing(network, recording, progress=True, **options)
            _print_each("WARNING", problems)
            _print_each("skipped", checked.skipped)
            rate = checked.false_alarms
            print(f"False alarms on {rate.count} images: {rate}")
        else:
            result = calibrate(network, data, progress=True, **options)
            _print(result)
            problems = result.problems
            if not problems:
                print(f"Next: python -m runtime {shlex.quote(str(result.standalone))} PHOTOS/")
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
    add("--ood", action="append", metavar="DATA", help="outliers to fit and test on; may repeat")
    add(
        "--accept",
        action="append",
        metavar="DATA",
        help="images that were flagged or set aside, but are good; may repeat",
    )
    add(
        "--check",
        metavar="DATA",
        help="a separate recording to measure false alarms on; alone, it checks NAME.ood.npz",
    )
    add("--frame-size", metavar="WxH", help="the standalone file resizes frames of this size")
    add("--frame-bgr", action="store_true", help="the standalone file takes BGR frames")
    add("--flag-camera-changes", action="store_true", help="flag dimming, blur and compression")
    add("--independent", action="store_true", help="do not group similar images into scenes")
    add("--ignore-labels", action="store_true", help="DATA's folders or labels are not classes")
    add("--keep-normalisation", action="store_true", help="do not check the preprocessing")
    add("--device", help="cpu (the default), cuda or cuda:N")
    return parser


def _print_each(label: str, texts: list[str]) -> None:
    for text in texts:
        print(f"{label:<14}{text}")


def _print(result: "Calibrated") -> None:
    _print_each("WARNING", result.problems)
    _print_each("skipped", result.skipped)
    _print_each("set aside", result.set_aside[:_MOST_NAMED])
    if len(result.set_aside) > _MOST_NAMED:
        _print_each("", [f"and {len(result.set_aside) - _MOST_NAMED} more, which the report names"])
    images = f"{result.images} images"
    if result.scenes < result.images:
        images += f", about {result.scenes} distinct scenes"
    images += "; no labels" if result.accuracy is None else f"; accuracy {result.accuracy:.1%}"
    if result.accepted:
        images += f"; and on {result.accepted} from --accept"
    _print_each("fitted", [f"{result.scorer} on {images}"])
    _print_each("false alarms", [f"expect {result.expected_false_alarms},"])
    _print_each("", ["if the network was not trained on these images"])
    if checked := result.checked_false_alarms:
        _print_each("checked", [f"{checked} on {checked.count} separate images"])
    for name, rate in result.detected.get(result.scorer, {}).items():
        energy = result.detected["energy"][name].share
        _print_each("detected", [f"{rate.share:.1%} of {name} (energy: {energy:.1%})"])
    _print_each("note", result.notes)
    print(f"\nWrote {result.calibration}, {result.standalone} and the report, {result.report}.")


if __name__ == "__main__":
    sys.exit(main())
