"""Run the network's body in float16 or int8.

Requires: a finished float32 network.
Ensures: the same inputs and outputs. The normalisation, the taps and the head, whose nodes are
named under "ood/", stay in float32: sums of squares overflow in float16.
"""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from export.graph import Builder, infer_shapes, ints, is_ours, operand, prune, sizes
from export.passes.batch_norm import as_affine, find_layers
from export.passes.image_input import NORMALISATION
from runtime.arrays import Array

# Operators with float-only inputs, or whose sums need the range. Many releases of onnxruntime add
# up a layer norm's squares in float16 on CUDA (their issue 29034).
_FLOAT32_OPS = {"Resize", "Range", "Pow", "ReduceL2", "LayerNormalization", "Cast", "CastLike"}
_FLOAT32_OPS |= {"ConstantOfShape", "Shape"}


def to_float16(model: ir.Model) -> None:
    """Run every node in float16 that can, with a Cast only where the precision changes.

    onnxruntime's converter does not serve here. It casts to float16 and back between any two nodes
    that it is told to keep, so the file would hold the taps' squares in float16.
    """
    infer_shapes(model)
    graph = model.graph
    add = Builder(graph, "half")
    floats = {v for node in graph for v in (*node.inputs, *node.outputs) if _is_float(v)}
    halved: set[ir.Value] = set()
    casts: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        half = not is_ours(node) and node.op_type not in _FLOAT32_OPS
        half &= not any(value.is_graph_output() for value in node.outputs)
        half &= not any(_overflows(value) for value in node.inputs if value in floats)
        for index, value in enumerate(node.inputs):
            if value is None or value not in floats or (value in halved) == half:
                continue
            if value not in casts and value.const_value is not None:
                casts[value] = add.constant(value.const_value.numpy().astype(np.float16))
            elif value not in casts:
                casts[value] = add("Cast", value, to=ir.DataType["FLOAT16" if half else "FLOAT"])
            node.replace_input_with(index, casts[value])
        if half:
            halved.update(node.outputs)
    prune(model)


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def _overflows(value: ir.Value | None) -> bool:
    tensor = value.const_value if value is not None else None
    return tensor is not None and bool(np.abs(tensor.numpy()).max(initial=0) > 6e4)


def to_int8(model: ir.Model, batches: Iterable[Array]) -> ir.Model:
    """Give each tensor one range, as onnxruntime's convolutions need, measured on `batches`."""
    from onnxruntime import quantization

    _batch_norm_as_convolution(model)
    _normalise_whole_rows(model)
    name = model.graph.inputs[0].name
    feeds = ({name: batch} for batch in batches)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str | None, Array] | None:
            return next(feeds, None)

    logging.disable(logging.WARNING)  # it advises preprocessing that the passes have done
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(ir.to_proto(model), source)
            quantization.quantize_static(
                source,
                target,
                Reader(),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=["Conv", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool"],
                nodes_to_exclude=[node.name for node in model.graph if is_ours(node)],
                per_channel=True,
                # x86 without VNNI saturates on full 8-bit weights, so that a calibration made on
                # one processor would not hold on another. With 7 bits none does.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
            return ir.from_proto(onnx.load(target))
    finally:
        logging.disable(logging.NOTSET)


def _batch_norm_as_convolution(model: ir.Model) -> None:
    """onnxruntime has an int8 depthwise convolution, but no int8 batch norm."""
    infer_shapes(model)
    add = Builder(model.graph, "affine")
    for layer in find_layers(model.graph):
        if len(sizes(x := operand(layer.node))) == 4:
            scale, shift = as_affine(layer)
            kernel = scale.reshape(-1, 1, 1, 1)
            result = add("Conv", x, kernel, shift, group=len(scale), kernel_shape=[1, 1])
            layer.node.outputs[0].replace_all_uses_with(result)
    prune(model)


def _normalise_whole_rows(model: ir.Model) -> None:
    """onnxruntime runs int8 with channels last, where it applies three values at a time slowly."""
    add = Builder(model.graph, "ood/input")
    for constant in filter(None, map(model.graph.initializers.get, NORMALISATION)):
        (node,) = constant.consumers()
        width = sizes(model.graph.inputs[0])[2] or 1
        node.replace_input_with(1, add("Expand", constant, ints(1, 1, width)))
    prune(model)
