"""Compile the resize and crop of a camera's frames into the graph.

Requires: the input `image`, uint8 NHWC at the recipe's size.
Ensures: `image` has the frames' size, and the network sees what Pillow would have given it, to one
grey level. That matters: batch-norm statistics tell one resize filter from another.
"""

import numpy as np
import onnx_ir as ir
from PIL import Image

from export.graph import Builder, ints, prune
from runtime.arrays import Array
from runtime.inputs.opencv_resize import HALF, neighbours
from runtime.inputs.recipes import ImageRecipe

# Pillow's filters, as ONNX spells them.
FILTERS: dict[str, dict[str, object]] = {
    "bilinear": {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    "bicubic": {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
}


def take_frames(
    model: ir.Model, recipe: ImageRecipe, width: int, height: int, bgr: bool, as_floats: bool
) -> ir.Value:
    """Return the resized RGB planes. `as_floats` is for CUDA, which cannot antialias bytes."""
    graph = model.graph
    add = Builder(graph, "ood/frame")
    shape = ir.Shape(["batch", height, width, recipe.channels])
    x = frame = ir.Value(name="image", type=ir.TensorType(ir.DataType.UINT8), shape=shape)
    x = add("Cast", x, to=ir.DataType.FLOAT) if as_floats else x
    at = recipe.place(width, height)
    resized = (at.width, at.height) != (width, height)
    if resized and recipe.interpolation == "nearest":
        x = add("Gather", x, _nearest_pixels(height, at.height), axis=1)
        x = add("Gather", x, _nearest_pixels(width, at.width), axis=2)
    elif resized and recipe.interpolation == "opencv":
        x = _between_neighbours(add, x, height, at.height, axis=1)
        x = _between_neighbours(add, x, width, at.width, axis=2)
        x = add("Floor", add("Add", x, np.array(HALF)))
    elif resized:
        # Before any Transpose, which is the only place where it matches Pillow.
        size = ints(at.height, at.width)
        x = add("Resize", x, None, None, size, axes=[1, 2], **FILTERS[recipe.interpolation])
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
    (transpose,) = (node for node in graph.inputs[0].consumers() if node.op_type == "Transpose")
    transpose.outputs[0].replace_all_uses_with(planes)
    # A transformer's class token reads the input too, for its batch size alone.
    graph.inputs[0].replace_all_uses_with(frame)
    graph.inputs[0] = frame
    prune(model)
    return planes


def _nearest_pixels(before: int, after: int) -> Array:
    """The pixels that Pillow picks along one axis. Resize rounds ties to other ones."""
    ramp = Image.fromarray(np.arange(before, dtype=np.int32)[None])
    return np.asarray(ramp.resize((after, 1), Image.Resampling.NEAREST), np.int64).ravel()


def _between_neighbours(add: Builder, x: ir.Value, before: int, after: int, axis: int) -> ir.Value:
    """OpenCV's linear resize along one axis. Resize on bytes would round down instead."""
    near = neighbours(before, after, range(after))
    low, high = (
        add("Cast", add("Gather", x, at, axis=axis), to=ir.DataType.FLOAT)
        for at in (near.low, near.high)
    )
    weight = near.weight.reshape(-1, *[1] * (3 - axis))
    return add("Add", low, add("Mul", add("Sub", high, low), weight))
