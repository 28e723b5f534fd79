"""Compile the resize and crop of a camera's frames into the graph.

Requires: the input `image`, uint8 NHWC at the recipe's size.
Ensures: `image` has the frames' size, and the network sees what Pillow would have given it, to one
grey level. That matters: batch-norm statistics tell one resize filter from another.
"""

import numpy as np
import onnx_ir as ir

from export.graph import Builder, ints, prune
from runtime.preprocessing import ImageRecipe

# Pillow's filters, as ONNX spells them.
_FILTERS: dict[str, dict[str, object]] = {
    "bilinear": {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    "bicubic": {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
    "nearest": {"mode": "nearest", "nearest_mode": "round_prefer_ceil"},
}


def take_frames(
    model: ir.Model, recipe: ImageRecipe, width: int, height: int, bgr: bool, as_floats: bool
) -> None:
    """`as_floats` is for CUDA, which cannot resize bytes with antialiasing."""
    graph = model.graph
    add = Builder(graph, "ood/frame")
    shape = ir.Shape(["batch", height, width, recipe.channels])
    x = frame = ir.Value(name="image", type=ir.TensorType(ir.DataType.UINT8), shape=shape)
    x = add("Cast", x, to=ir.DataType.FLOAT) if as_floats else x
    at = recipe.place(width, height)
    if (at.width, at.height) != (width, height):
        # Before any Transpose, which is the only place where it matches Pillow.
        size = ints(at.height, at.width)
        x = add("Resize", x, None, None, size, axes=[1, 2], **_FILTERS[recipe.interpolation])
    bottom, right = at.top + recipe.height, at.left + recipe.width
    if at.top < 0 or at.left < 0 or bottom > at.height or right > at.width:
        x = add("Pad", x, ints(0, -at.top, -at.left, 0, 0, bottom - at.height, right - at.width, 0))
    elif (at.width, at.height) != (recipe.width, recipe.height):
        x = add("Slice", x, ints(at.top, at.left), ints(bottom, right), ints(1, 2))
    if as_floats:
        x = add("Round", add("Clip", x, np.array(0.0), np.array(255.0)))
    planes = add("Transpose", x, perm=[0, 3, 1, 2])
    if bgr and recipe.channels == 3:
        planes = add("Gather", planes, ints(2, 1, 0), axis=1)
    (transpose,) = graph.inputs[0].consumers()
    transpose.outputs[0].replace_all_uses_with(planes)
    graph.inputs[0] = frame
    prune(model)
