"""Repeat a transformer's class token over the batch without asking for the batch size.

Shape arithmetic runs on the CPU, which rules out CUDA graphs.

Requires: the input is `image`; shapes inferred.
Ensures: the outputs are unchanged. No float constant is expanded to a `Builder.batch_shape`.
"""

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, ints, operand, produced_by, prune


def repeat_tokens(model: ir.Model) -> None:
    """Replace each Expand to the batch size by adding a zero that has a row for each input."""
    graph = model.graph
    add = Builder(graph, "repeat")
    for node in [node for node in graph if node.op_type == "Expand"]:
        token, shape = constant_input(node, 0), produced_by(operand(node, 1), "Concat")
        if token is None or token.dtype != np.float32 or shape is None or len(shape.inputs) != 2:
            continue
        rows, rest = produced_by(operand(shape), "Shape"), constant_input(shape, 1)
        if rest is None or rows is None or rows.attributes.get_int("end") != 1:
            continue
        pixel = add("Slice", add("Flatten", graph.inputs[0]), ints(0), ints(1), ints(1))
        pixel = add("Cast", add("Reshape", pixel, ints(-1, *[1] * len(rest))), to=ir.DataType.FLOAT)
        whole = np.broadcast_to(token, (1, *rest))
        node.outputs[0].replace_all_uses_with(add("Add", whole, add("Mul", pixel, np.array(0.0))))
    prune(model)
