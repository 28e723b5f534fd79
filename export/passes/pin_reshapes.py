"""Replace the shapes that a graph computes for Reshape by constants.

Shape inference cannot follow that arithmetic past a free batch axis, and without shapes the other
passes cannot tell a layer's width or whether it has spatial extent.

Requires: every size of the input but the batch is fixed.
Ensures: a Reshape whose result depends on the batch along one axis has a constant target.
"""

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, exposing, prune, sizes
from runtime.session import Session


def pin_reshapes(model: ir.Model) -> None:
    graph = model.graph
    batch, *rest = sizes(graph.inputs[0])
    nodes = [n for n in graph if n.op_type == "Reshape" and constant_input(n, 1) is None]
    if batch is not None or not nodes:
        return
    add = Builder(graph, "pin")
    shapes = [add("Shape", node.outputs[0]) for node in nodes]
    for value in shapes:
        value.type = ir.TensorType(ir.DataType.INT64)
    session = Session(exposing(model, shapes), name="its graph")
    two, three = (session.run(np.zeros([n, *(s or 1 for s in rest)], np.float32)) for n in (2, 3))
    for node, value in zip(nodes, shapes, strict=True):
        a, b = two[value.name or ""], three[value.name or ""]
        if a.shape == b.shape and np.count_nonzero(a != b) <= 1 and a.all():
            add.set_input(node, 1, np.where(a == b, a, -1))
    prune(model)
