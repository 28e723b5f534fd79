"""python -m export MODEL"""

import argparse
import shlex
import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from export.arguments import add_export_options
from runtime.cli.command import add_version_option, run_command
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
        _print(export(**options), "data" in options, options.get("companion"))
        return 0

    return run_command(work)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ood-export",
        description="Rewrite a trained classifier into the ONNX network that oodgate runs.",
        argument_default=argparse.SUPPRESS,
    )
    add_version_option(parser)
    add = parser.add_argument
    add(
        "model",
        help="a checkpoint, TorchScript, .pt2 or ONNX file, or a timm or Hugging Face model",
    )
    add("-o", "--output", metavar="FILE", help="default: the model's name with .onnx")
    add_export_options(parser)
    return parser


def _print(result: Exported, with_data: bool, companion: str | None) -> None:
    info, recipe = result.info, result.info.recipe

    def line(label: str, text: str, option: str = "") -> None:
        print(f"{label:<14}{text}{_origin(result, option or label, with_data)}")

    line("architecture", info.architecture, "arch")
    if "head" in result.assumed | result.found:
        line("head", "a new one, whose activation the weights do not show")
    line("classes", f"{len(info.classes)}: {textwrap.shorten(', '.join(info.classes), 60)}")
    if isinstance(recipe, ImageRecipe):
        colour = ", grey" if recipe.channels == 1 else ""
        line("size", f"{recipe.width}x{recipe.height}{colour}")
        share = f" {recipe.crop_fraction:g}" if recipe.crop_fraction != 1 else ""
        line("resize", recipe.resize + share)
        line("interpolation", recipe.interpolation)
        if recipe.bit_depth:
            line("bit depth", f"{recipe.bit_depth} bits of a 16-bit image")
        line("mean", " ".join(f"{value:g}" for value in info.mean))
        line("std", " ".join(f"{value:g}" for value in info.std))
        if recipe.channels == 3:
            line("channels", "BGR" if info.model_bgr else "RGB", "bgr")
    else:
        line("input", f"float32 arrays of shape {recipe.shape}  (for images, set --size)")
    outputs = f"logits, a latent of {result.latent_size}"
    if info.bn_layers:
        outputs += f", statistics of {len(info.bn_layers)} batch-norm layers"
    else:
        outputs += ", no batch-norm statistics"
    if result.tap_size:
        outputs += f", {result.tap_size} values from inner tensors"
    line("outputs", outputs)
    if companion:
        line("companion", f"{companion}, frozen, for the scorer alone")
    line(
        "self-check",
        f"passed: the largest error against the source is {result.self_check_error:.1e}",
    )
    if change := result.precision_change:
        text = f"the same prediction as fp32 on {change.same_prediction:.1%} of {change.inputs} "
        text += "inputs" if with_data else "synthetic inputs (--data measures real ones)"
        if change.accuracy_before is not None:
            text += f"; accuracy {change.accuracy_before:.1%} -> {change.accuracy_after:.1%}"
        if change.statistics_error is not None:
            text += f"; bn_std moves by {change.statistics_error:.2%}"
        line(info.precision, text)
    for note in result.notes:
        line("note", note)
    if not with_data and {"size", "mean", "std", "arch", "head"} & result.assumed.keys():
        line("note", "With --data IMAGES/, export finds what it had to assume.")
    device = f" --device {info.target}" if info.target in ("openvino", "cuda") else ""
    network = shlex.quote(str(result.path))
    print(f"\nWrote {result.path}. Next: python -m calibrate {network} IMAGES/{device}")


def _origin(result: Exported, option: str, with_data: bool) -> str:
    if option in result.found:
        return f"  (from the data: {result.found[option]})"
    if option in result.stated:
        return f"  (stated by {result.stated[option]})"
    if option not in result.assumed:
        return ""
    untold = ", and the data cannot tell" if with_data else ""
    flag = "arch" if option == "head" else option
    return f"  (assumed: {result.assumed[option]}{untold}; set --{flag})"


if __name__ == "__main__":
    sys.exit(main())
