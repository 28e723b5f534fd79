"""python -m export MODEL"""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from export.arguments import add_export_options
from runtime.cli.command import run_command
from runtime.inputs.recipes import ImageRecipe, parse_size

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
    add_export_options(parser)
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
    outputs = f"logits, a latent of {result.latent_size}"
    if info.bn_layers:
        outputs += f", statistics of {len(info.bn_layers)} batch-norm layers"
    else:
        outputs += ", no batch norm to tap"
    if result.tap_size:
        outputs += f", {result.tap_size} values from inner tensors"
    line("outputs", outputs)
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
