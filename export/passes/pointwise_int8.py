"""Run the 1x1 convolutions in int8, and leave everything between them in float32.

MobileNetV3 and EfficientNet lose most of their accuracy if each tensor has one int8 range, since
their channels differ so much in size. Here every channel of a convolution's input has its own, and
the weights and the bias undo that. OpenVINO fuses the steps into the layer before.

Requires: a finished float32 network.
Ensures: the same inputs and outputs. Nodes that are named under "ood/" are unchanged.
"""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from export.graph import (
    Builder,
    constant_input,
    exposing,
    infer_shapes,
    is_ours,
    open_graph,
    operand,
    prune,
    sizes,
    weights,
)
from runtime.arrays import Array

# x86 without VNNI saturates on full 8-bit weights.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255
# A channel that was quiet on the examples gets at least this share of the median channel's range.
_LEAST_RANGE = 0.25


def is_mostly_pointwise(model: ir.Model) -> bool:
    """Return whether the network is built as MobileNets are, of 1x1 and depthwise convolutions."""
    kernels = [constant_input(node, 1) for node in model.graph if node.op_type == "Conv"]
    shapes = [kernel.shape for kernel in kernels if kernel is not None]
    depthwise = sum(shape[1] == 1 for shape in shapes)
    dense = sum(shape[1] > 1 and set(shape[2:]) != {1} for shape in shapes)
    return depthwise > dense


def to_pointwise_int8(model: ir.Model, batches: Iterable[Array]) -> None:
    """Quantise with ranges that are measured on `batches`."""
    infer_shapes(model)
    nodes = [node for node in model.graph if _is_pointwise(node)]
    sources = list(dict.fromkeys(operand(node) for node in nodes))
    run = open_graph(exposing(model, sources))
    seen: dict[ir.Value, list[list[Array]]] = {source: [] for source in sources}
    for batch in batches:
        outputs = run(batch)
        for source, own in seen.items():
            x = outputs[source.name or ""]
            own.append([summary(x, axis=(0, 2, 3)) for summary in (np.min, np.max, np.mean)])
    add = Builder(model.graph, "int8")
    for node in nodes:
        lows, highs, means = np.transpose(seen[operand(node)], (1, 0, 2)).astype(np.float64)
        _quantise(add, node, lows.min(axis=0), highs.max(axis=0), means.mean(axis=0))
    prune(model)


def _is_pointwise(node: ir.Node) -> bool:
    kernel = constant_input(node, 1) if node.op_type == "Conv" else None
    if kernel is None or kernel.shape[2:] != (1, 1) or is_ours(node):
        return False
    is_padded = any(node.attributes.get_ints("pads", ()))
    is_plain = node.attributes.get_int("group", 1) == 1 and not is_padded
    # A squeeze-and-excite gate convolves one position, which takes no time.
    return is_plain and sizes(operand(node))[2:] != [1, 1]


def _quantise(add: Builder, node: ir.Node, low: Array, high: Array, mean: Array) -> None:
    step = np.maximum(high - low, _LEAST_RANGE * np.median(high - low) + 1e-6) / _LARGEST_INPUT
    shaped = (1, -1, 1, 1)
    levels = add(
        "Add", add("Mul", operand(node), (1 / step).reshape(shaped)), (-low / step).reshape(shaped)
    )
    unit = np.array(1.0), np.array(0, np.uint8)
    node.replace_input_with(0, add("DequantizeLinear", add("QuantizeLinear", levels, *unit), *unit))

    kernel = weights(node, 1)[:, :, 0, 0]
    scales = np.abs(kernel * step).max(axis=1) / _LARGEST_WEIGHT + 1e-20
    rounded = np.rint(kernel * step / scales[:, None])
    stored = rounded.astype(np.int8)[:, :, None, None]
    node.replace_input_with(
        1, add("DequantizeLinear", stored, scales, np.zeros(len(scales), np.int8), axis=0)
    )
    # The bias keeps each output's mean as it was, whatever the weights' rounding does.
    bias = 0 if constant_input(node, 2) is None else weights(node, 2)
    add.set_input(node, 2, bias + kernel @ mean - scales * (rounded @ ((mean - low) / step)))
