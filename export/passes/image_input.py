"""Move the normalisation into the graph, so that callers pass camera bytes.

Requires: one float input, NCHW or NHWC.
Ensures: the input is `image`, uint8 [batch, height, width, channels] in RGB order, and the model
sees `image * scale + shift`, where NORMALISATION names those two initializers. They are in RGB
order too: for a model that was trained on BGR, the channels are swapped afterwards.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from export.graph import Builder, claim_name, infer_shapes, ints, operand
from runtime.arrays import Array
from runtime.inputs.recipes import ImageRecipe

NORMALISATION = ["ood.input.scale", "ood.input.shift"]


def scale_and_shift(mean: Sequence[float], std: Sequence[float]) -> tuple[Array, Array]:
    """The map from bytes to (x / 255 - mean) / std, shaped for NCHW."""
    return 1 / (255 * np.reshape(std, (-1, 1, 1))), -np.divide(mean, std).reshape(-1, 1, 1)


def take_bytes(
    model: ir.Model,
    recipe: ImageRecipe,
    mean: Sequence[float],
    std: Sequence[float],
    channels_last: bool,
    bgr: bool,
) -> None:
    """Put the steps from RGB bytes to normalised floats in front of the model."""
    graph = model.graph
    add = Builder(graph, "ood/input")
    image = ir.Value(
        type=ir.TensorType(ir.DataType.UINT8), shape=ir.Shape(["batch", *recipe.shape])
    )
    # Bytes transpose faster than floats, and per-channel arithmetic is faster on whole planes.
    planes = add("Transpose", image, perm=[0, 3, 1, 2])
    scale, shift = map(add.constant, scale_and_shift(mean, std), NORMALISATION, strict=True)
    floats = add("Add", add("Mul", add("Cast", planes, to=ir.DataType.FLOAT), scale), shift)
    if bgr:
        floats = add("Gather", floats, ints(2, 1, 0), axis=1)
    if channels_last:
        floats = add("Transpose", floats, perm=[0, 2, 3, 1])
    graph.inputs[0].replace_all_uses_with(floats)
    graph.inputs[:] = [image]
    claim_name(graph, image, "image")
    infer_shapes(model)


def grey_levels(graph: ir.Graph) -> ir.Value:
    """Return the image before its normalisation: floats from 0 to 255, with channels first."""
    (scale,) = graph.initializers[NORMALISATION[0]].consumers()
    return operand(scale)
