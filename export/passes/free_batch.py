"""Let a graph that was exported for one batch size take any.

Requires: simplified, with shapes inferred at the fixed batch size.
Ensures: the input's first axis is "batch", and no Reshape or class token holds the old size.
The self-check, which runs other batch sizes, catches what this misses.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, infer_shapes, ints, operand, sizes

_KEEP_THE_ORDER = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")


@dataclass(frozen=True)
class _Place:
    """The axis that holds the batch. Attention layers merge it behind `outer` tokens."""

    axis: int
    outer: int = 1


def free_batch(model: ir.Model) -> None:
    """Make the batch axis free, wherever the graph has its old size."""
    graph = model.graph
    source = graph.inputs[0]
    fixed, *rest = sizes(source)
    if fixed is not None:
        add = Builder(graph, "batch")
        places = {source: _Place(0)}
        for node in list(graph):
            x = next((value for value in node.inputs if value in places), None)
            if x is None or node.op_type == "Shape":
                continue
            if _gathers_in_order(node):
                node.op_type = "Reshape"
                node.attributes.clear()
                add.set_input(node, 1, ints(*_shape(node.outputs[0])))
            place = _place_after(node, x, places[x], fixed)
            places.update(dict.fromkeys(node.outputs, place))
            if node.op_type == "Reshape" and (target := _shape(node.outputs[0])):
                target[place.axis] = -1
                add.set_input(node, 1, ints(*target))
            elif node.op_type == "Concat" and node.attributes.get_int("axis") != place.axis == 0:
                _repeat_constants(add, node, [x in places for x in node.inputs])
    source.shape = ir.Shape(["batch", *rest])
    infer_shapes(model)


def _shape(value: ir.Value) -> list[int]:
    """The shape, or nothing unless all of it is known."""
    known = [size for size in sizes(value) if size is not None]
    return known if len(known) == len(sizes(value)) else []


def _gathers_in_order(node: ir.Node) -> bool:
    """torch.export writes a change of strides so, after pooling a channels-last tensor."""
    indices = constant_input(node, 1) if node.op_type == "Gather" else None
    if indices is None or _shape(operand(node)) != [indices.size]:
        return False
    return bool(np.array_equal(indices.ravel(), np.arange(indices.size)))


def _place_after(node: ir.Node, x: ir.Value, place: _Place, fixed: int) -> _Place:
    before, after = _shape(x), _shape(node.outputs[0])
    if not before or not after:
        return _Place(0)
    if node.op_type == "Transpose":
        order = node.attributes.get_ints("perm") or range(len(before))[::-1]
        return _Place(list(order).index(place.axis), place.outer)
    if node.op_type in _KEEP_THE_ORDER:
        return _place_after_reshape(before, after, place, fixed)
    # Broadcasting adds axes in front, and Gather takes one away.
    moved = len(after) - len(before)
    in_front = (
        node.op_type == "Gather" and (node.attributes.get_int("axis", 0) % len(before)) < place.axis
    )
    axis = place.axis + moved if moved > 0 or in_front else place.axis
    return _Place(min(axis, len(after) - 1), place.outer)


def _place_after_reshape(before: list[int], after: list[int], place: _Place, fixed: int) -> _Place:
    """As many values lie in front of the batch as did before."""
    in_front = math.prod(before[: place.axis]) * place.outer
    starts = [math.prod(after[:axis]) for axis in range(len(after))]
    starting_here = [axis for axis, start in enumerate(starts) if start == in_front]
    if own := [axis for axis in starting_here if after[axis] == fixed]:
        # A batch of 1 may stand beside other axes of 1, and then stays as near the end as it was.
        same = place.axis + len(after) - len(before)
        return _Place(same if same in own and place.axis else own[0])
    # A batch of 1 may join the axis before it or the one after it, but never the features.
    if starting_here and (starting_here[0] < len(after) - 1 or in_front == 1):
        return _Place(starting_here[0])
    axis = max([0, *(axis for axis, start in enumerate(starts) if start < in_front)])
    return _Place(axis, in_front // starts[axis])


def _repeat_constants(add: Builder, node: ir.Node, batched: list[bool]) -> None:
    """A transformer's class token, which was expanded to the fixed batch size."""
    for index in np.flatnonzero(np.logical_not(batched)).tolist():
        token = operand(node, index)
        if len(shape := _shape(token)) > 1:
            first = add("Slice", token, ints(0), ints(1), ints(0))
            node.replace_input_with(index, add("Expand", first, add.batch_shape(*shape[1:])))
