"""Pad channel counts with zeros, so that onnxruntime keeps tensors in its blocked x86 layout.

Concat, pooling and depthwise convolution leave that layout unless their channel counts are
multiples of the block, and each exit and re-entry copies the whole tensor.

Requires: simplified, with shapes inferred.
Ensures: the outputs are unchanged. Tensors that channel-wise operators connect form a region, which
is padded whole or not at all. `real_channels` tells the taps which channels count.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, infer_shapes, operand, sizes, weights
from runtime.arrays import Array

BLOCK = 16  # AVX-512's; AVX2's is 8
_UNARY = {"Relu", "Clip", "LeakyRelu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh"}
_POOLS = {"AveragePool", "MaxPool", "GlobalAveragePool"}


def real_channels(value: ir.Value) -> Array | None:
    """A mask over the channels of a padded tensor."""
    return value.meta.get("real")


def pad_channels(model: ir.Model) -> None:
    """Pad the channels of each region that gains by it to whole blocks."""
    graph = model.graph
    add = Builder(graph, "pad")
    masks: dict[ir.Value, Array] = {}
    for region in _regions(graph):
        masks |= _plan(region)
    for node in list(graph):
        before, after = (
            masks.get(operand(node)) if node.inputs else None,
            masks.get(node.outputs[0]),
        )
        if node.op_type == "Conv" and (before is not None or after is not None):
            _pad_conv(add, node, before, after)
        elif node.op_type == "BatchNormalization" and after is not None:
            for index, fill in enumerate((0, 0, 0, 1), start=1):
                add.set_input(node, index, _spread(weights(node, index), after, fill))
    for value, mask in masks.items():
        value.meta["real"] = mask
    for node in graph:
        # A tensor that leaves the convolutions keeps its old width for everyone else.
        if _is_exit(node) and operand(node) in masks:
            kept = np.flatnonzero(masks[operand(node)])
            node.replace_input_with(0, add("Gather", operand(node), kept, axis=1))
    infer_shapes(model)


def _carried(node: ir.Node) -> list[ir.Value]:
    """The inputs whose channels pass to the node's output without mixing."""
    op = node.op_type
    if len(node.outputs) != 1 or len(sizes(node.outputs[0])) != 4:
        return []
    if op in _UNARY | _POOLS or _is_depthwise(node):
        return [operand(node)]
    if op == "BatchNormalization" and constant_input(node, 3) is not None:
        return [operand(node)]
    inputs = [value for value in node.inputs if value is not None]
    if op == "Concat" and node.attributes.get_int("axis") in (1, -3):
        return inputs
    alike = all(sizes(v)[1:2] == sizes(node.outputs[0])[1:2] and len(sizes(v)) == 4 for v in inputs)
    return inputs if op in ("Add", "Mul") and alike else []


def _is_dense(node: ir.Node) -> bool:
    kernel = constant_input(node, 1) if node.op_type == "Conv" else None
    return kernel is not None and kernel.ndim == 4 and node.attributes.get_int("group", 1) == 1


def _is_depthwise(node: ir.Node) -> bool:
    kernel = constant_input(node, 1) if node.op_type == "Conv" else None
    groups = node.attributes.get_int("group", 1) if kernel is not None else 1
    return kernel is not None and groups > 1 and kernel.shape[:2] == (groups, 1)


def _is_exit(node: ir.Node) -> bool:
    """Flattening a pooled tensor, where dropping the padding again costs nothing."""
    return node.op_type in ("Flatten", "Reshape") and sizes(operand(node))[2:] == [1, 1]


def _regions(graph: ir.Graph) -> list[list[ir.Value]]:
    parent: dict[ir.Value, ir.Value] = {}

    def root(value: ir.Value) -> ir.Value:
        while (above := parent.setdefault(value, value)) is not value:
            value = above
        return value

    for node in graph:
        for value in _carried(node):
            parent[root(node.outputs[0])] = root(value)
    regions = defaultdict(list)
    for value in [
        *graph.inputs,
        *graph.initializers.values(),
        *(v for n in graph for v in n.outputs),
    ]:
        if value in parent:
            regions[root(value)].append(value)
    return list(regions.values())


def _plan(region: list[ir.Value]) -> dict[ir.Value, Array]:
    """A mask for each of the region's tensors, or none if it cannot or need not be padded."""
    masks: dict[ir.Value, Array] = {}
    for value in region:
        node = value.producer()
        readers = [use.node for use in value.uses()]
        if node is None or value.is_graph_output():
            return {}
        if not all(value in _carried(n) or _is_dense(n) or _is_exit(n) for n in readers):
            return {}
        parts = [masks[source] for source in _carried(node)]
        if _is_dense(node):
            count = len(weights(node, 1))
            masks[value] = np.arange(count + -count % BLOCK) < count
        elif node.op_type == "Concat" and parts:
            masks[value] = np.concatenate(parts)
        elif parts and all(np.array_equal(part, parts[0]) for part in parts):
            masks[value] = parts[0]
        else:
            return {}
    # A narrow tensor that AVX2 can already block would gain on AVX-512 what it loses on AVX2.
    narrow = all(mask.sum() % 8 == 0 and mask.mean() < 0.875 for mask in masks.values())
    return {} if narrow or all(mask.all() for mask in masks.values()) else masks


def _pad_conv(add: Builder, node: ir.Node, before: Array | None, after: Array | None) -> None:
    kernel, depthwise = weights(node, 1), _is_depthwise(node)
    if before is not None and not depthwise:
        kernel = _spread(kernel.swapaxes(0, 1), before).swapaxes(0, 1)
    if after is not None:
        kernel = _spread(kernel, after)
        if constant_input(node, 2) is not None:
            add.set_input(node, 2, _spread(weights(node, 2), after))
    if depthwise:
        node.attributes["group"] = ir.AttrInt64("group", len(kernel))
    add.set_input(node, 1, kernel)


def _spread(array: Array, mask: Array, fill: float = 0) -> Array:
    padded = np.full((len(mask), *array.shape[1:]), fill, array.dtype)
    padded[mask] = array
    return padded
