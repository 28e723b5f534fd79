"""Export's options on a command line, for its own command and for the benchmarks."""

import argparse
from collections.abc import Callable

from export.options import PRECISIONS, TARGETS
from runtime.inputs.recipes import INTERPOLATIONS, RESIZES


def add_export_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of `Options`. The result holds only those given."""
    add = _group(parser, "the model")
    add("--arch", metavar="NAME", help="a torchvision or timm name, or module:callable")
    add("--weights", choices=("ema", "plain"), help="where both are saved (default: ema)")
    add("--logits", type=int, metavar="N", help="which of several outputs to take, from 0")
    add("--trust", action="store_true", help="let the file run code, as TorchScript and .pt2 do")
    add("--classes", metavar="FILE", help="class names: one a line, or CSV, JSON or YAML")
    add = _group(parser, "preprocessing, as in training")
    add("--data", help="typical images: they show the settings not given, and int8 needs them")
    add("--mean", type=float, nargs="+", metavar="M", help="R G B, of x / 255")
    add("--std", type=float, nargs="+", metavar="S", help="R G B, of x / 255")
    add("--bgr", action="store_true", help="the model was trained on BGR images")
    add("--size", help="the input size: 224, or WIDTHxHEIGHT")
    add("--resize", choices=RESIZES, help="how other sizes are fitted (default: crop)")
    add("--crop-fraction", type=float, metavar="F", help="the share of the short side to keep")
    add("--interpolation", choices=INTERPOLATIONS, help="Pillow's filter, or opencv for cv2.resize")
    add("--bit-depth", type=int, metavar="N", help="the bits of a 16-bit image that are in use")
    add = _group(parser, "fewer misses, for more time")
    add("--companion", metavar="NAME", help="a pretrained timm model, which the scorer reads too")
    add("--companion-size", type=int, metavar="N", help="the side of its input (default: 112)")
    add = _group(parser, "speed")
    add("--bn-layers", type=int, metavar="N", help="tap N batch norms (default: all, if in fp32)")
    add("--bn-deepest", action="store_true", help="with --bn-layers, tap the deepest instead")
    add(
        "--precision",
        choices=PRECISIONS,
        help="default: fp32. fp16 and int8 round differently between processors, so check the "
        "false-alarm rate on the device",
    )
    add("--target", choices=TARGETS, help="the hardware to lay the graph out for (default: x86)")
    add("--winograd", action="store_true", help="faster 3x3 convolutions, for one CPU thread")


def _group(parser: argparse.ArgumentParser, title: str) -> Callable[..., object]:
    return parser.add_argument_group(title, argument_default=argparse.SUPPRESS).add_argument
