"""Add the outputs `early`, `deep` and `levels`, which sum up four inner tensors channel by channel.

Fine-tuning collapses the latent onto the known classes, so an outlier lands on one of them. The
middle of the network still sees it. Each tapped tensor gives two vectors, with m_c and v_c a
channel's mean and population variance over the positions or tokens:

    means      = m_c
    deviations = sqrt(v_c + 0.001 m_c^2)

`early` and `deep` each hold two tensors' means and then their deviations, every vector at unit
length. `levels` holds the logarithms of the lengths that were divided out.

Requires: a free batch axis, with shapes inferred.
Ensures: every added node is named under SCOPE. A model without feature maps or tokens is unchanged.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export.graph import (
    Builder,
    constant_input,
    exposing,
    ints,
    is_ours,
    open_graph,
    operand,
    prune,
    sizes,
)
from export.passes.moments import by_pooling, by_products, over_tokens
from export.passes.pad_channels import real_channels

SCOPE = "ood/channels"
# Where each output's tensors lie, from 0 for the first candidate to 1 for the last.
DEPTHS = {"early": (0.15, 0.35), "deep": (0.7, 1.0)}
# The widest tensor this near to a depth is taken, as a share of the depth or in candidates. On
# MobileNets, the narrow ones between the blocks let a tenth more outliers through.
_NEAR_SHARE, _NEAR_CANDIDATES = 0.06, 1.6
# A tensor with no more channels than this is still the image.
_IMAGE_CHANNELS = 4
# E[x^2] - E[x]^2 of a nearly constant channel is rounding, which the root would magnify.
_LEAST_RELATIVE_VARIANCE = 1e-3
# Keeps the length of a dead tensor from being zero.
_LEAST_SQUARED_LENGTH = 1e-20
_POOLS = ("GlobalAveragePool", "AveragePool", "GlobalMaxPool", "MaxPool")
_TRIAL_BATCHES = (1, 2)


@dataclass(frozen=True)
class _Tensor:
    """A tensor that could be tapped. `shape` has the batch axis, and any padded channels."""

    value: ir.Value
    shape: tuple[int, ...]
    channels_last: bool

    @property
    def stored_channels(self) -> int:
        return self.shape[-1 if self.channels_last else 1]

    @property
    def positions(self) -> int:
        return math.prod(self.shape[1:]) // self.stored_channels

    @property
    def is_real(self) -> list[bool]:
        mask = real_channels(self.value)
        return [True] * self.stored_channels if mask is None else list(mask)


def add_channel_taps(model: ir.Model, few_kernels: bool = False) -> None:
    """`few_kernels` is for a GPU, as in `add_bn_taps`."""
    candidates = _candidates(model)
    if not candidates:
        return
    add = Builder(model.graph, SCOPE)
    groups = {
        name: list(dict.fromkeys(_widest_near(candidates, depth) for depth in depths))
        for name, depths in DEPTHS.items()
    }
    _add_outputs(add, groups, few_kernels)
    prune(model)


def _candidates(model: ir.Model) -> list[_Tensor]:
    """The inputs of convolutions and layer norms, and the last feature map, in running order."""
    channels_last: dict[ir.Value, bool] = {}
    last_map = None
    for node in model.graph:
        if is_ours(node):
            continue
        if node.op_type == "Conv" or _is_layer_norm(node):
            channels_last.setdefault(operand(node), node.op_type != "Conv")
        # A squeeze-and-excite gate or a head may convolve what was already pooled.
        if node.op_type == "Conv" and set(sizes(operand(node))[2:]) != {1}:
            last_map = None
        if node.op_type in _POOLS and last_map is None:
            last_map = operand(node)
    if last_map is not None:
        channels_last.setdefault(last_map, False)
    shapes = _shapes_with_a_row_an_input(model, list(channels_last))
    tensors = [_Tensor(v, shape, channels_last[v]) for v, shape in shapes.items() if len(shape) > 2]
    return [t for t in tensors if t.positions > 1 and sum(t.is_real) > _IMAGE_CHANNELS]


def _is_layer_norm(node: ir.Node) -> bool:
    """Before opset 17, a layer norm starts as x minus the mean along its last axis."""
    if node.op_type == "LayerNormalization":
        return node.attributes.get_int("axis", -1) in (-1, len(sizes(operand(node))) - 1)
    axes = constant_input(node, 1) if node.op_type == "ReduceMean" else None
    if axes is None or axes.tolist() not in ([-1], [len(sizes(operand(node))) - 1]):
        return False
    readers = node.outputs[0].consumers()
    return any(reader.op_type == "Sub" and operand(reader) is operand(node) for reader in readers)


def _shapes_with_a_row_an_input(
    model: ir.Model, values: list[ir.Value]
) -> dict[ir.Value, tuple[int, ...]]:
    """Shape inference cannot tell the batch axis from windows or tokens, so the graph is run."""
    if not values:
        return {}
    add, source = Builder(model.graph, "shape"), model.graph.inputs[0]
    shapes = {value: add("Shape", value) for value in values}
    run = open_graph(exposing(model, shapes.values()))
    prune(model)
    dtype = np.uint8 if source.dtype == ir.DataType.UINT8 else np.float32
    rest = [size or 1 for size in sizes(source)[1:]]
    runs = [run(np.zeros([batch, *rest], dtype)) for batch in _TRIAL_BATCHES]
    found = {}
    for value, shape in shapes.items():
        seen = [tuple(outputs[shape.name or ""].tolist()) for outputs in runs]
        if seen == [(batch, *seen[0][1:]) for batch in _TRIAL_BATCHES]:
            found[value] = seen[0]
    return found


def _widest_near(candidates: list[_Tensor], depth: float) -> _Tensor:
    """Among equally wide ones it takes the smallest, which is cheapest, and then the nearest."""
    last = len(candidates) - 1
    if depth == 1 or last == 0:
        return candidates[last]
    reach = max(_NEAR_SHARE, _NEAR_CANDIDATES / len(candidates))
    distances = {tensor: abs(i / last - depth) for i, tensor in enumerate(candidates[:last])}
    near = [tensor for tensor, distance in distances.items() if distance <= reach]
    return min(near, key=lambda tensor: (-sum(tensor.is_real), tensor.positions, distances[tensor]))


def _add_outputs(add: Builder, groups: dict[str, list[_Tensor]], few_kernels: bool) -> None:
    """All tensors pass through one chain of nodes, since small nodes cost alike at any width."""
    tensors = [tensor for group in groups.values() for tensor in group]
    vectors = _means_and_deviations(add, tensors, few_kernels)

    # One row for each channel, with a 1 in its vector's column of `levels`.
    columns = np.split(np.arange(2 * len(tensors)), [2 * len(groups["early"])])
    by_vector = np.hstack([own.reshape(2, -1) for own in columns]).ravel()
    widths = [tensor.stored_channels for tensor in tensors] * 2
    owner = np.repeat(np.eye(len(widths))[by_vector], widths, axis=0)
    counted = owner.T * (_real(tensors) * 2)
    least = np.full(len(widths), _LEAST_SQUARED_LENGTH)
    lengths = add("Sqrt", add("Gemm", add("Mul", vectors, vectors), counted, least, transB=1))
    unit = add("Div", vectors, add("MatMul", lengths, owner.T))

    halves = [len(_real(group)) for group in groups.values()] * 2
    pieces = add.with_outputs(len(halves), "Split", unit, ints(*halves), axis=1)
    for index, (name, group) in enumerate(groups.items()):
        output, is_real = add("Concat", *pieces[index :: len(groups)], axis=1), _real(group) * 2
        if not all(is_real):
            output = add("Gather", output, np.flatnonzero(is_real), axis=1)
        add.output(output, name, ir.DataType.FLOAT, sum(is_real))
    add.output(add("Log", lengths), "levels", ir.DataType.FLOAT, len(widths))


def _real(tensors: list[_Tensor]) -> list[bool]:
    return [is_real for tensor in tensors for is_real in tensor.is_real]


def _means_and_deviations(add: Builder, tensors: list[_Tensor], few_kernels: bool) -> ir.Value:
    """Every tensor's means and then every tensor's deviations, side by side."""
    moments = [_moments(add, tensor, few_kernels) for tensor in tensors]
    parts = [moment[which] for which in (0, 1) for moment in moments]
    # Pooled maps keep their axes, and are flattened at once if they can be.
    if len({(tensor.channels_last, len(tensor.shape)) for tensor in tensors}) > 1:
        parts = [add("Flatten", part) for part in parts]
    both = add("Flatten", add("Concat", *parts, axis=1))
    mean, square = add.with_outputs(2, "Split", both, axis=1, num_outputs=2)
    kept_share = np.array(1 - _LEAST_RELATIVE_VARIANCE)
    variance = add("Relu", add("Sub", square, add("Mul", add("Mul", mean, mean), kept_share)))
    return add("Concat", mean, add("Sqrt", variance), axis=1)


def _moments(add: Builder, tensor: _Tensor, few_kernels: bool) -> list[ir.Value]:
    """E[x] and E[x^2], each as [batch, channels], perhaps with further axes of size 1."""
    if tensor.channels_last:
        return over_tokens(add, tensor.value, len(tensor.shape))
    if few_kernels:
        return by_products(add, tensor.value, list(tensor.shape))
    return by_pooling(add, tensor.value)
