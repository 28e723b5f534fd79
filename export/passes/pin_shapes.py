"""Replace what a graph computes from its tensors' shapes by constants.

Shape inference cannot follow that arithmetic past a free batch axis, and without shapes the other
passes cannot tell a layer's width or whether it has spatial extent. It also runs on the CPU, which
rules out CUDA graphs.

Requires: every size of the input but the batch is fixed.
Ensures: a value that follows from shapes alone is constant, unless it changes with the batch. So
is the target of a Reshape that changes along one axis, and of an Expand but for its batch axis.
"""

import numpy as np
import onnx_ir as ir

from export.graph import Builder, exposing, open_graph, operand, prune, sizes

_BATCHES = (2, 5)


def pin_shapes(model: ir.Model) -> None:
    """Run the graph at two batch sizes, and keep as constants the shapes that agree."""
    graph = model.graph
    batch, *rest = sizes(graph.inputs[0])
    if batch is not None or not (uses := _uses_of_shapes(graph)):
        return
    add = Builder(graph, "pin")
    # A target may hold 0 or -1, so what counts is the shape that comes out.
    watched = {
        (node, index): add("Shape", node.outputs[0])
        if node.op_type in ("Reshape", "Expand") and index == 1
        else operand(node, index)
        for node, index in uses
    }
    run_graph = open_graph(exposing(model, watched.values()))
    runs = [run_graph(np.zeros([n, *(s or 1 for s in rest)], np.float32)) for n in _BATCHES]
    for (node, index), value in watched.items():
        a, b = (run[value.name or ""] for run in runs)
        if a.shape != b.shape:
            continue
        changed = np.flatnonzero(a != b).tolist()
        if node.op_type == "Reshape" and index == 1:
            if len(changed) <= 1 and a.all():
                add.set_input(node, 1, np.where(a == b, a, -1))
        elif not changed and a.dtype != np.float64:
            add.set_input(node, index, a)
        elif (node.op_type, index, changed) == ("Expand", 1, [0]) and (a[0], b[0]) == _BATCHES:
            node.replace_input_with(1, add.batch_shape(*a[1:]))
    prune(model)


def _uses_of_shapes(graph: ir.Graph) -> list[tuple[ir.Node, int]]:
    """Where a value that follows from shapes alone meets the pixels, a Reshape or an Expand."""
    of_pixels: set[ir.Value | None] = {*graph.inputs}
    of_shapes: set[ir.Value | None] = set()
    uses = []
    for node in graph:
        if node.op_type in ("Shape", "Size"):
            of_shapes.update(node.outputs)
        elif not of_pixels.isdisjoint(node.inputs):
            of_pixels.update(node.outputs)
        elif not of_shapes.isdisjoint(node.inputs):
            of_shapes.update(node.outputs)
        if node.outputs[0] in of_pixels or node.op_type in ("Reshape", "Expand"):
            uses += [(node, i) for i, value in enumerate(node.inputs) if value in of_shapes]
    return uses
