"""python -m export MODEL"""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from export.options import PRECISIONS, TARGETS
from runtime.cli.command import run_command
from runtime.inputs.recipes import INTERPOLATIONS, RESIZES, ImageRecipe, parse_size

if TYPE_CHECKING:
    from export.pipeline import Exported


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = vars(_parser().parse_args(argv))

    def work() -> int:
        from export import export

        if "size" in options:
            options["size"] = parse_size(options["size"])
        _print(export(**options), measured_on_data="data" in options)
        return 0

    return run_command(work)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ood-export",
        description="Rewrite a trained classifier into the ONNX network that oodgate runs.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("model", help="a checkpoint, TorchScript, .pt2 or ONNX file, or a timm model name")
    add("-o", "--output", metavar="FILE", help="default: the model's name with .onnx")
    add("--arch", metavar="NAME", help="a torchvision or timm name, or module:callable")
    add("--weights", choices=("ema", "plain"), help="where both are saved (default: ema)")
    add("--logits", type=int, metavar="N", help="which of several outputs to take, from 0")
    add("--trust", action="store_true", help="let the file run code, as TorchScript and .pt2 do")
    add("--classes", metavar="FILE", help="class names: one a line, or CSV, JSON or YAML")
    add = parser.add_argument_group("preprocessing, as in training").add_argument
    add("--mean", type=float, nargs="+", metavar="M", help="R G B, of x / 255")
    add("--std", type=float, nargs="+", metavar="S", help="R G B, of x / 255")
    add("--bgr", action="store_true", help="the model was trained on BGR images")
    add("--size", help="the input size: 224, or WIDTHxHEIGHT")
    add("--resize", choices=RESIZES, help="how other sizes are fitted (default: crop)")
    add("--crop-fraction", type=float, metavar="F", help="the share of the short side to keep")
    add("--interpolation", choices=tuple(INTERPOLATIONS))
    add("--bit-depth", type=int, metavar="N", help="the bits of a 16-bit image that are in use")
    add = parser.add_argument_group("speed").add_argument
    add("--bn-layers", type=int, metavar="N", help="tap N evenly spread batch norms, not all")
    add("--bn-deepest", action="store_true", help="with --bn-layers, tap the deepest instead")
    add(
        "--precision",
        choices=PRECISIONS,
        help="default: fp32. fp16 and int8 round differently between processors, so check the "
        "false-alarm rate on the device",
    )
    add("--data", help="typical images, to quantise on and to measure the accuracy change")
    add("--target", choices=TARGETS, help="the hardware to lay the graph out for (default: x86)")
    add("--winograd", action="store_true", help="faster 3x3 convolutions, for one CPU thread")
    return parser


def _print(result: "Exported", measured_on_data: bool) -> None:
    info, recipe = result.info, result.info.recipe

    def line(label: str, text: str) -> None:
        origin = result.assumed.get(label)
        print(f"{label:<13}{text}" + (f"  (assumed: {origin}; set --{label})" if origin else ""))

    line("architecture", f"{info.architecture}, {len(info.classes)} classes")
    if isinstance(recipe, ImageRecipe):
        colour = ", grey" if recipe.channels == 1 else ""
        line("size", f"{recipe.width}x{recipe.height}{colour}")
        share = f" {recipe.crop_fraction:g}" if recipe.resize == "crop" else ""
        line("resize", f"{recipe.resize}{share}, {recipe.interpolation}")
        if recipe.bit_depth:
            line("bit depth", f"{recipe.bit_depth} bits of a 16-bit image")
        line("mean", " ".join(f"{value:g}" for value in info.mean))
        line("std", " ".join(f"{value:g}" for value in info.std))
    else:
        line("input", f"float32 arrays of shape {recipe.shape}  (for images, set --size)")
    layers = f"statistics of {len(info.bn_layers)} batch-norm layers"
    absent = "no batch norm to tap, so calibration will use the other scorers"
    line(
        "outputs",
        f"logits, a latent of {result.latent_size}, {layers if info.bn_layers else absent}",
    )
    line(
        "self-check",
        f"passed: the largest error against the source is {result.self_check_error:.1e}",
    )
    if change := result.precision_change:
        text = f"the same prediction as fp32 on {change.same_prediction:.1%} of {change.inputs} "
        text += "inputs" if measured_on_data else "synthetic inputs (--data measures real ones)"
        if change.accuracy_before is not None:
            text += f"; accuracy {change.accuracy_before:.1%} -> {change.accuracy_after:.1%}"
        if change.statistics_error is not None:
            text += f"; bn_std moves by {change.statistics_error:.2%}"
        line(info.precision, text)
    for note in result.notes:
        line("note", note)
    print(
        f"\nWrote {result.path}. Next: python -m calibrate {shlex.quote(str(result.path))} IMAGES/"
    )


if __name__ == "__main__":
    sys.exit(main())
