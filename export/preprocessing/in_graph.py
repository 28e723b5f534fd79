"""Tell from a graph's first steps whether it normalises its own input."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from export.graph import GraphError, ancestors, open_graph, part_of, sizes
from export.preprocessing.presets import BYTES, UNIT, Preset

_LAYERS = ("Conv", "MatMul", "Gemm", "BatchNormalization", "LayerNormalization")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# A layer's input usually spans 1 to 6 from black to white: x / 255 spans 1, and ImageNet's 4.4.
_NARROWEST_SPAN, _WIDEST_SPAN = 0.9, 12.0
# Caffe's models subtract a mean of about 120, and do not scale.
_BYTE_MEANS = (60, 200)
_ORIGIN = "the graph's own normalisation"


def own_normalisation(model: ir.Model) -> Preset | None:
    """Return what to feed a graph that scales or shifts its input before its first layer.

    Those steps are run on flat images, so it does not matter how they are written.
    """
    source = model.graph.inputs[0]
    entry = _first_layer_input(model.graph)
    if entry is None or not any(node.op_type in _ARITHMETIC for node in ancestors([entry])):
        return None
    shape = [size or 1 for size in sizes(source)]
    try:
        run = open_graph(part_of(model, source, [entry]))
        black, one, white = (
            next(iter(run(np.full(shape, level, np.float32)).values())) for level in (0, 1, 255)
        )
    except GraphError:
        return None
    # The median passes over any padding.
    slope, offset = float(np.median(white - black)) / 255, float(np.median(black))
    linear = np.isclose(np.median(one - black), slope, rtol=0.01)
    shifts_bytes = np.isclose(slope, 1) and _BYTE_MEANS[0] < -offset < _BYTE_MEANS[1]
    if linear and (shifts_bytes or _NARROWEST_SPAN < 255 * slope < _WIDEST_SPAN):
        return replace(BYTES, origin=_ORIGIN, stated=True)
    # Some grey lands on zero if the graph subtracts a mean of x / 255.
    if linear and _NARROWEST_SPAN < slope < _WIDEST_SPAN and -0.95 < offset / slope < -0.05:
        return replace(UNIT, origin=_ORIGIN, stated=True)
    return None


def _first_layer_input(graph: ir.Graph) -> ir.Value | None:
    of_pixels: set[ir.Value | None] = {*graph.inputs}
    for node in graph:
        reached = [value for value in node.inputs if value in of_pixels]
        if reached and node.op_type in _LAYERS:
            return reached[0]
        if reached and node.op_type not in ("Shape", "Size"):
            of_pixels.update(node.outputs)
    return None
