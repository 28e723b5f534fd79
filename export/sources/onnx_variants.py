"""Undo the ways in which other exporters' ONNX files depart from the usual one."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from export.preprocessing.presets import BYTES, Preset

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# The attributes that name a tensor's type.
_TYPE_ATTRIBUTES = ("to", "dtype")


def to_usual_form(model: onnx.ModelProto) -> list[str]:
    """Free the unknown sizes, drop a ZipMap and compute in float32. Return notes for the user."""
    graph = model.graph
    _free_unknown_sizes(graph)
    _drop_zip_map(model)
    halved = any(tensor.data_type == TensorProto.FLOAT16 for tensor in graph.initializer)
    _use_float32(graph)
    if halved:
        return ["Widened its fp16 weights to float32; --precision fp16 halves them again."]
    return []


def _free_unknown_sizes(graph: onnx.GraphProto) -> None:
    """Paddle writes -1, and some converters 0, for a size that is not fixed."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        for size in value.type.tensor_type.shape.dim:
            if size.HasField("dim_value") and size.dim_value < 1:
                size.ClearField("dim_value")


def zip_map_presets(model: onnx.ModelProto) -> tuple[Preset, ...]:
    """Return the class names that a ZipMap holds, if there is one."""
    return tuple(
        Preset("its ZipMap", classes=[name.decode() for name in attribute.strings], stated=True)
        for node in model.graph.node
        for attribute in node.attribute
        if node.op_type == "ZipMap" and attribute.name == "classlabels_strings"
    )


def take_floats_for_bytes(graph: onnx.GraphProto) -> tuple[Preset, ...]:
    """Turn a uint8 input that the graph casts into a float one, and say that it takes 0 to 255."""
    kind = graph.input[0].type.tensor_type
    quantised = any("Quantize" in node.op_type or "Integer" in node.op_type for node in graph.node)
    if kind.elem_type != TensorProto.UINT8 or quantised:
        return ()
    kind.elem_type = TensorProto.FLOAT
    del graph.value_info[:]
    return (replace(BYTES, origin="its uint8 input", stated=True),)


def _drop_zip_map(model: onnx.ModelProto) -> None:
    """It turns each row of probabilities into a dict, as scikit-learn's and Custom Vision's do."""
    graph = model.graph
    for node in [node for node in graph.node if node.op_type == "ZipMap"]:
        for output in graph.output:
            if output.name == node.output[0]:
                output.CopyFrom(
                    onnx.helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, None)
                )
        graph.node.remove(node)


def _use_float32(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in _OTHER_FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for attribute in attributes:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _OTHER_FLOATS:
            attribute.i = TensorProto.FLOAT
    for tensor in (*graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
        if tensor.data_type in _OTHER_FLOATS:
            widened = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
