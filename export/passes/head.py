"""Expose the latent: the input of the classifier's last linear layer.

Requires: the one output is the logits.
Ensures: the outputs are `logits` [batch, classes] and `latent` [batch, D]. Where the logits are a
linear map of the latent, that map is one Gemm on the initializers HEAD. A single logit l becomes
the two classes (-l / 2, l / 2), whose softmax is its sigmoid.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export.graph import (
    Builder,
    ancestors,
    constant_input,
    ints,
    operand,
    produced_by,
    prune,
    sizes,
    weights,
)
from export.passes.logits import RESHAPES
from runtime.arrays import Array
from runtime.errors import InputError

HEAD = ["ood.head.weight", "ood.head.bias"]
_BINARY = np.array([-0.5, 0.5])


@dataclass(frozen=True)
class _Linear:
    input: ir.Value
    weight: Array  # [outputs, inputs]
    bias: Array
    spatial: bool


def expose_latent(model: ir.Model, outputs: int) -> None:
    """Add the output `latent`. `outputs` is the source's number of logits."""
    graph = model.graph
    add = Builder(graph, "ood/head")
    logits = graph.outputs.pop()
    head = _linear_head(logits, outputs)
    last = head or _last_linear(graph, logits)
    latent = add("GlobalAveragePool", last.input) if last.spatial else last.input
    width = last.weight.shape[1]
    if sizes(latent)[1:] != [width]:
        latent = add("Reshape", latent, ints(-1, width))
    if head:
        weight, bias = head.weight, head.bias
        if outputs == 1:
            weight, bias = _BINARY[:, None] * weight, _BINARY * bias
        logits = add(
            "Gemm", latent, *map(add.constant, (weight, bias), HEAD, strict=True), transB=1
        )
    else:
        logits = add("Reshape", logits, ints(-1, outputs))
        logits = add("Mul", logits, _BINARY) if outputs == 1 else logits
    add.output(logits, "logits", ir.DataType.FLOAT, max(outputs, 2))
    add.output(latent, "latent", ir.DataType.FLOAT, width)
    prune(model)


def _linear_head(value: ir.Value, outputs: int) -> _Linear | None:
    bias = np.zeros(outputs)
    # Average pooling commutes with a 1x1 convolution, so a head may come before it.
    while node := produced_by(value, *RESHAPES, "Add", "GlobalAveragePool"):
        value = operand(node)
        if node.op_type == "Add":
            side = int(constant_input(node, 0) is None)
            term = constant_input(node, side)
            if term is None or term.size not in (1, outputs):
                return None
            bias, value = bias + term.ravel(), operand(node, 1 - side)
    node = value.producer()
    layer = None if node is None else _as_linear(node)
    if layer is None or len(layer.weight) != outputs:
        return None
    return _Linear(layer.input, layer.weight, layer.bias + bias, layer.spatial)


def _last_linear(graph: ir.Graph, logits: ir.Value) -> _Linear:
    upstream = ancestors([logits])
    for node in reversed(graph):
        if node in upstream and (layer := _as_linear(node)):
            return layer
    raise InputError(
        "it has no float linear layer or 1x1 convolution to take the latent from. "
        "If it is quantised, export the float model with --precision int8."
    )


def _as_linear(node: ir.Node) -> _Linear | None:
    if node.op_type not in ("Gemm", "MatMul", "Conv") or constant_input(node, 1) is None:
        return None
    weight, get = weights(node, 1), node.attributes
    bias = np.zeros(1) if constant_input(node, 2) is None else weights(node, 2).ravel()
    if node.op_type == "Conv":
        if max(weight.shape[2:]) > 1 or get.get_int("group") not in (None, 1):
            return None
        return _Linear(operand(node), weight.reshape(len(weight), -1), bias, spatial=True)
    if weight.ndim != 2 or get.get_int("transA"):
        return None
    weight = weight if get.get_int("transB") else weight.T
    alpha, beta = get.get_float("alpha", 1.0), get.get_float("beta", 1.0)
    return _Linear(operand(node), alpha * weight, beta * bias, spatial=False)
