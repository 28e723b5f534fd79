"""Run the layers that mix channels in int8, and leave everything between them in float32.

Many networks lose accuracy or detection if each tensor has one int8 range, since their channels
differ so much in size. Here every channel of a layer's input has its own, and the weights and the
bias undo that. OpenVINO runs such layers in int8, and onnxruntime only the products of tokens.

Requires: a finished float32 network.
Ensures: the same inputs and outputs. Nodes that are named under "ood/" are unchanged.
"""

from collections.abc import Iterable
from dataclasses import dataclass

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
from runtime.inputs.pixels import MOST_CHANNELS

# x86 without VNNI saturates on full 8-bit weights.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255
# A channel that was quiet on the examples gets at least this share of the median channel's range.
_LEAST_RANGE = 0.25
# Convolving one position, as a gate does, takes no time unless there are this many weights to read.
_MANY_WEIGHTS = 250_000


@dataclass(frozen=True)
class _Channels:
    """What each channel of a layer's input held on the examples."""

    low: Array
    high: Array
    mean: Array


def is_transformer(model: ir.Model) -> bool:
    """Return whether most layers are products of tokens with weights, as ConvNeXt's are too."""
    layers = [node.op_type for node in model.graph if _mixes_channels(node)]
    return 2 * layers.count("MatMul") > len(layers)


def to_channel_int8(model: ir.Model, batches: Iterable[Array]) -> None:
    """Quantise with ranges that are measured on `batches`."""
    infer_shapes(model)
    nodes = [node for node in model.graph if _mixes_channels(node)]
    add = Builder(model.graph, "int8")
    for node, channels in _measure(model, nodes, batches).items():
        _quantise(add, node, channels)
    prune(model)


def _mixes_channels(node: ir.Node) -> bool:
    kernel = constant_input(node, 1) if node.op_type in ("Conv", "MatMul", "Gemm") else None
    has_varying_bias = any(node.inputs[2:]) and constant_input(node, 2) is None
    if kernel is None or has_varying_bias or is_ours(node):
        return False
    if node.op_type != "Conv":
        get = node.attributes
        is_plain = get.get_float("alpha", 1.0) == get.get_float("beta", 1.0) == 1
        return kernel.ndim == 2 and is_plain and not get.get_int("transA")
    is_quick = set(sizes(operand(node))[2:]) == {1} and kernel.size < _MANY_WEIGHTS
    # Rounding the image again is noise, which some classifiers do not bear.
    reads_image = kernel.shape[1] <= MOST_CHANNELS
    return node.attributes.get_int("group", 1) == 1 and not is_quick and not reads_image


def _channel_axis(node: ir.Node) -> int:
    return 1 if node.op_type == "Conv" else -1


def _measure(
    model: ir.Model, nodes: list[ir.Node], batches: Iterable[Array]
) -> dict[ir.Node, _Channels]:
    run = open_graph(exposing(model, map(operand, nodes)))
    seen: dict[ir.Node, list[list[Array]]] = {node: [] for node in nodes}
    for batch in batches:
        outputs = run(batch)
        for node, own in seen.items():
            x = np.moveaxis(outputs[operand(node).name or ""], _channel_axis(node), 0)
            rest = tuple(range(1, x.ndim))
            own.append([summary(x, axis=rest) for summary in (np.min, np.max, np.mean)])
    measured = {}
    for node, own in seen.items():
        lows, highs, means = np.transpose(own, (1, 0, 2)).astype(np.float64)
        measured[node] = _Channels(lows.min(axis=0), highs.max(axis=0), means.mean(axis=0))
    return measured


def _quantise(add: Builder, node: ir.Node, channels: _Channels) -> None:
    origin, step = _quantise_input(add, node, channels)
    axis = 0 if node.op_type == "Conv" or node.attributes.get_int("transB") else 1
    by_output = weights(node, 1).swapaxes(0, axis)
    kernel = by_output.reshape(*by_output.shape[:2], -1)  # [outputs, inputs, positions]
    scales = np.abs(kernel * step[:, None]).max(axis=(1, 2)) / _LARGEST_WEIGHT + 1e-20
    rounded = np.rint(kernel * step[:, None] / scales[:, None, None])
    levels = rounded.astype(np.int8).reshape(by_output.shape).swapaxes(0, axis)
    zeros = np.zeros(len(scales), np.int8)
    node.replace_input_with(1, add("DequantizeLinear", levels, scales, zeros, axis=axis))

    # This keeps each output's mean as it was, whatever the weights' rounding does.
    mean_level = (channels.mean - origin) / step
    exact, got = kernel.sum(axis=2) @ channels.mean, scales * (rounded.sum(axis=2) @ mean_level)
    _shift(add, node, exact - got)


def _quantise_input(add: Builder, node: ir.Node, channels: _Channels) -> tuple[Array, Array]:
    """Give the node whole numbers. Each stands for `origin` and so many times `step`."""
    origin, span, zero = channels.low, channels.high - channels.low, 0
    if _is_padded(node):
        # The padding is zero in whole numbers too, and must stand for zero.
        origin, span = np.zeros_like(origin), np.maximum(channels.high, -channels.low)
        if channels.low.min() < 0:
            span, zero = 2 * span, 128
    step = np.maximum(span, _LEAST_RANGE * np.median(span) + 1e-6) / _LARGEST_INPUT
    shape = (-1, *[1] * (weights(node, 1).ndim - 2))
    levels = add("Mul", operand(node), (1 / step).reshape(shape))
    if origin.any():
        levels = add("Add", levels, (-origin / step).reshape(shape))
    unit = np.array(1.0), np.array(zero, np.uint8)
    node.replace_input_with(0, add("DequantizeLinear", add("QuantizeLinear", levels, *unit), *unit))
    return origin, step


def _is_padded(node: ir.Node) -> bool:
    automatic = node.attributes.get_string("auto_pad", "").startswith("SAME")
    return automatic or any(node.attributes.get_ints("pads", ()))


def _shift(add: Builder, node: ir.Node, shift: Array) -> None:
    """Add to each output channel, within the layer's own bias if it has one."""
    if node.op_type != "MatMul":
        add.set_input(node, 2, shift + (0 if constant_input(node, 2) is None else weights(node, 2)))
        return
    product = node.outputs[0]
    uses = list(product.uses())
    if len(uses) == 1 and (reader := uses[0].node).op_type == "Add":
        side = 1 - uses[0].idx
        if constant_input(reader, side) is not None:
            add.set_input(reader, side, weights(reader, side) + shift)
            return
    shifted = add("Add", product, shift)
    for reader, index in uses:
        reader.replace_input_with(index, shifted)
