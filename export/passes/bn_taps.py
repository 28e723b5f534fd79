"""Add the outputs `bn_mean` and `bn_std`.

    bn_mean = mean over c of (m_c - running_mean_c) / sqrt(running_var_c + eps)
    bn_std  = sqrt(mean over c of v_c / (running_var_c + eps))

m_c and v_c are a channel's mean and population variance over the positions of the layer's input.
They are taken once, where the channel is produced: a DenseNet feeds one channel to dozens of
layers through Concat. All layers' statistics are then linear maps of two vectors.

Requires: shapes inferred; `layers` have spatial extent.
Ensures: every added node is named under SCOPE.
"""

import math
from collections import Counter, defaultdict

import numpy as np
import onnx_ir as ir

from export.graph import Builder, ints, operand, produced_by, prune, sizes
from export.passes.batch_norm import Layer
from export.passes.moments import by_pooling, by_products
from export.passes.pad_channels import real_channels
from runtime.arrays import Array

SCOPE = "ood/taps"
# CUDA graph capture rejects a Concat of more than 32 inputs.
_MAX_CONCAT = 32
# A GPU reads a matrix of this many values, zeros and all, faster than it starts two more kernels.
_MAX_DENSE = 1_500_000


def add_bn_taps(model: ir.Model, layers: list[Layer], few_kernels: bool = False) -> None:
    """`few_kernels` is for a GPU: it joins the tensors of one resolution before reducing them."""
    if not layers:
        return
    add = Builder(model.graph, SCOPE)
    feeds = [_sources(operand(layer.node)) for layer in layers]
    readers = Counter(source for sources in feeds for source in sources)
    order = sorted(readers, key=lambda source: readers[source] > 1)
    mean, square = _moments(add, order, few_kernels)
    # E[x^2] - E[x]^2 can round to below zero.
    variance = add("Relu", add("Sub", square, add("Mul", mean, mean)))

    ends = dict(zip(order, np.cumsum([_width(source) for source in order]), strict=True))
    of_mean, of_variance = np.zeros((2, ends[order[-1]], len(layers)))
    offset = np.zeros(len(layers))
    for column, (layer, sources) in enumerate(zip(layers, feeds, strict=True)):
        rows = np.concatenate([np.arange(ends[s] - _width(s), ends[s]) for s in sources])
        real = real_channels(operand(layer.node))
        share = np.full(len(rows), 1 / len(rows)) if real is None else real / real.sum()
        np.add.at(of_mean[:, column], rows, share / layer.std)
        np.add.at(of_variance[:, column], rows, share / layer.std**2)
        offset[column] = -(share * layer.mean / layer.std).sum()

    private = [_width(source) for source in order if readers[source] == 1]
    if few_kernels and of_mean.size < _MAX_DENSE:
        private = []
    bn_mean = add("Add", _sparse_product(add, mean, of_mean, private), offset)
    bn_std = add("Sqrt", _sparse_product(add, variance, of_variance, private))
    add.output(bn_mean, "bn_mean", ir.DataType.FLOAT, len(layers))
    add.output(bn_std, "bn_std", ir.DataType.FLOAT, len(layers))
    prune(model)


def _width(value: ir.Value) -> int:
    return sizes(value)[1] or 0


def _sources(value: ir.Value) -> list[ir.Value]:
    concat = produced_by(value, "Concat")
    if concat is None or concat.attributes.get_int("axis") not in (1, 1 - len(sizes(value))):
        return [value]
    return [s for i in range(len(concat.inputs)) for s in _sources(operand(concat, i))]


def _moments(add: Builder, order: list[ir.Value], few_kernels: bool) -> tuple[ir.Value, ir.Value]:
    """E[x] and E[x^2] of every channel of the tensors in `order`, each as [batch, channels]."""
    position = {value: i for i, node in enumerate(add.graph) for value in node.outputs}
    groups = defaultdict(list)
    for source in sorted(order, key=lambda value: position.get(value, -1)):
        groups[tuple(sizes(source)[2:]) if few_kernels else source].append(source)
    # With both moments in one Concat, in running order, onnxruntime takes them right after each
    # tensor is produced. With a Concat for each, it takes them last, from cold memory.
    parts, starts, end = [], {}, 0
    for group in groups.values():
        x = _concat(add, group)
        parts += by_products(add, x, sizes(group[0])) if few_kernels else by_pooling(add, x)
        width = sum(map(_width, group))
        for source in group:
            starts[source] = np.array([end, end + width])
            end += _width(source)
        end += width
    step = math.gcd(*map(_width, order))
    runs = add("Reshape", _concat(add, parts), ints(0, -1, step))
    rows = np.concatenate([starts[s] + np.arange(0, _width(s), step)[:, None] for s in order])
    mean, square = (add("Flatten", add("Gather", runs, r // step, axis=1)) for r in rows.T)
    return mean, square


def _concat(add: Builder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        chunks = [parts[i : i + _MAX_CONCAT] for i in range(0, len(parts), _MAX_CONCAT)]
        # Added last to first, because onnxruntime runs a node's later-added inputs first.
        parts = [add("Concat", *c, axis=1) if len(c) > 1 else c[0] for c in reversed(chunks)][::-1]
    return parts[0]


def _sparse_product(add: Builder, vector: ir.Value, matrix: Array, private: list[int]) -> ir.Value:
    """vector @ matrix, where the leading rows come in runs that feed one layer each.

    `private` holds the runs' lengths. Summing within them first shrinks the matrix, which on a
    ResNet-50 would be megabytes of zeros.
    """
    split, step = sum(private), math.gcd(*private)
    if step < 2:
        return add("MatMul", vector, matrix)
    head = vector if split == len(matrix) else add("Slice", vector, ints(0), ints(split), ints(1))
    runs = add("Reshape", add("Mul", head, matrix[:split].sum(axis=1)), ints(0, -1, step))
    summed = add("ReduceSum", runs, ints(2), keepdims=0)
    owners = matrix[:split].reshape(-1, step, matrix.shape[1]).any(axis=1)
    if split < len(matrix):
        tail = add("Slice", vector, ints(split), ints(len(matrix)), ints(1))
        summed = add("Concat", summed, tail, axis=1)
    return add("MatMul", summed, np.concatenate([owners, matrix[split:]]))
