"""Let a graph that was exported for one batch size take any.

Requires: simplified, with shapes inferred at the fixed batch size.
Ensures: the input's first axis is "batch", and no Reshape or Expand holds the old size.
The self-check, which runs other batch sizes, catches what this misses.
"""

import onnx_ir as ir

from export.graph import Builder, constant_input, infer_shapes, ints, operand, sizes


def free_batch(model: ir.Model) -> None:
    """Make the batch axis free, wherever the graph has its old size."""
    graph = model.graph
    source = graph.inputs[0]
    fixed, *rest = sizes(source)
    if fixed is not None:
        add = Builder(graph, "batch")
        batched = {source}
        for node in list(graph):
            if batched.isdisjoint(node.inputs):
                continue
            batched.update(node.outputs)
            if node.op_type == "Reshape" and operand(node) in batched:
                _free_reshape(add, node, fixed)
            elif node.op_type == "Concat" and node.attributes.get_int("axis") != 0:
                _repeat_constants(add, node)
    source.shape = ir.Shape(["batch", *rest])
    infer_shapes(model)


def _free_reshape(add: Builder, node: ir.Node, fixed: int) -> None:
    target, result = constant_input(node, 1), sizes(node.outputs[0])
    known = [size for size in result if size is not None]
    if target is None or len(known) != len(target) or not known:
        return
    # Attention layers put the batch second; everything else has it, or a multiple, first.
    before = sizes(operand(node))
    second = known[0] != fixed and known[1:2] == [fixed] and before[:1] != [fixed]
    known[int(second)] = -1
    add.set_input(node, 1, ints(*known))


def _repeat_constants(add: Builder, node: ir.Node) -> None:
    """A transformer's class token, which was folded to the fixed batch size."""
    for index in range(len(node.inputs)):
        token = constant_input(node, index)
        if token is not None and token.ndim > 1:
            shape = add.batch_shape(*token.shape[1:])
            node.replace_input_with(index, add("Expand", token[:1], shape))
