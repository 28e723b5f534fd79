"""Small operations on onnx-ir graphs, which every pass is written in."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from runtime.arrays import Array
from runtime.engine.backend import Device, Model
from runtime.engine.session import Session
from runtime.errors import InputError

OPSET = 18
# onnxruntime 1.17 reads nothing newer than IR 9.
IR_VERSION = 8


class GraphError(RuntimeError):
    """A graph that export made does not run, or gives wrong results."""


class Builder:
    """Adds nodes to the end of a graph, under names that start with `scope`."""

    def __init__(self, graph: ir.Graph, scope: str) -> None:
        self.graph = graph
        self._tape = ir.tape.Tape(graph)
        self._scope = scope
        self._count = 0
        self._taken = set(ir.convenience.create_value_mapping(graph))

    def __call__(self, op: str, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        """Add a node with one output, and return that. Arrays become constants."""
        return self.with_outputs(1, op, *inputs, **attributes)[0]

    def with_outputs(
        self, count: int, op: str, *inputs: ir.Value | Array | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        """Add a node with `count` outputs, and return those."""
        values = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [ir.Value(name=self._name(op)) for _ in range(count)]
        return self._tape.op_multi_out(
            op, values, attributes, outputs=outputs, name=outputs[0].name
        )

    def constant(self, array: Array, name: str | None = None) -> ir.Value:
        """Add an initializer. Passes compute in float64, and graphs hold float32."""
        stored = array.astype(np.float32 if array.dtype == np.float64 else array.dtype, order="C")
        return self._tape.initializer(ir.tensor(stored, name=name or self._name("constant")))

    def set_input(self, node: ir.Node, index: int, array: Array) -> None:
        """Give `node` a new constant, leaving the old one to any other node that shares it."""
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        node.replace_input_with(index, self.constant(array))

    def batch_shape(self, *rest: int) -> ir.Value:
        """[batch, *rest], with the batch size read from the graph's input as it runs."""
        return self("Concat", self("Shape", self.graph.inputs[0], end=1), ints(*rest), axis=0)

    def output(self, value: ir.Value, name: str, dtype: ir.DataType, *widths: int) -> None:
        """Make `value` the graph's next output, with shape [batch, *widths]."""
        if value.producer() is None or value.is_graph_output():
            value = self("Identity", value)
        claim_name(self.graph, value, name)
        value.type, value.shape = ir.TensorType(dtype), ir.Shape(["batch", *widths])
        self.graph.outputs.append(value)

    def _name(self, kind: str) -> str:
        while (name := f"{self._scope}/{kind}_{self._count}") in self._taken:
            self._count += 1
        self._count += 1
        return name


def claim_name(graph: ir.Graph, value: ir.Value, name: str) -> None:
    """Give `value` this name, and another name to any value that has it."""
    holder = ir.convenience.create_value_mapping(graph).get(name)
    if holder is not None and holder is not value:
        holder.name = f"source/{name}"
    value.name = name


def ints(*values: int) -> Array:
    """Return an int64 constant, as shapes and axes are."""
    return np.array(values, np.int64)


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """Return an input that the node must have."""
    value = node.inputs[index]
    if value is None:
        raise ValueError(f"{node.op_type} node {node.name!r} has no input {index}")
    return value


def constant_input(node: ir.Node, index: int) -> Array | None:
    """Return an input's value if it is present and constant."""
    value = node.inputs[index] if index < len(node.inputs) else None
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def weights(node: ir.Node, index: int) -> Array:
    """An input that must be constant, as float64."""
    array = constant_input(node, index)
    if array is None:
        raise ValueError(f"input {index} of {node.op_type} node {node.name!r} is not constant")
    return array.astype(np.float64)


def sizes(value: ir.Value) -> list[int | None]:
    """The shape, with None for unknown sizes. It is empty if even the rank is unknown."""
    return [d if isinstance(d, int) else None for d in value.shape or ()]


def is_ours(node: ir.Node) -> bool:
    """Return whether a pass added the node around the classifier, as a tap or its input is."""
    return (node.name or "").startswith("ood/")


def produced_by(value: ir.Value, *ops: str) -> ir.Node | None:
    """Return the node that makes `value`, if it is one of these operators."""
    node = value.producer()
    return node if node is not None and node.op_type in ops else None


def ancestors(values: Iterable[ir.Value]) -> set[ir.Node]:
    """Return every node that these values depend on."""
    found: set[ir.Node] = set()
    pending = [node for value in values if (node := value.producer())]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.predecessors()
    return found


def prune(model: ir.Model) -> None:
    """Sort the nodes, and drop those that no output needs."""
    model.graph.sort()
    common.RemoveUnusedNodesPass()(model)


def infer_shapes(model: ir.Model) -> None:
    """Replace the shapes of inner values, which a pass may have outdated."""
    prune(model)
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    common.ShapeInferencePass(strict_mode=False)(model)


def exposing(model: ir.Model, values: Iterable[ir.Value]) -> bytes:
    """The serialised model with `values` as further outputs. The model itself stays as it was."""
    extra = [value for value in dict.fromkeys(values) if not value.is_graph_output()]
    model.graph.outputs.extend(extra)
    content = serialise(model)
    for _ in extra:
        model.graph.outputs.pop()
    return content


def part_of(model: ir.Model, source: ir.Value, outputs: Sequence[ir.Value]) -> bytes:
    """The serialised model, with only what leads from its input `source` to `outputs`."""
    needed = ancestors(outputs)
    nodes = [node for node in model.graph if node in needed]
    constants = {x for node in nodes for x in node.inputs if x is not None and x.is_initializer()}
    graph: Any = ir.GraphView(
        [source],
        outputs,
        nodes=nodes,
        initializers=list(constants),
        opset_imports=model.opset_imports,
        name="part",
    )
    return serialise(ir.Model(graph, ir_version=IR_VERSION, functions=[*model.functions.values()]))


def serialise(model: ir.Model) -> bytes:
    """Return the model as the bytes of an ONNX file."""
    return bytes(ir.to_proto(model).SerializeToString())


def open_graph(content: bytes, threads: int | None = None) -> Callable[[Array], dict[str, Array]]:
    """A function that runs the graph. Its failures are GraphErrors, since no user made it."""
    try:
        session = Session(Model(content, name="the graph"), Device(threads=threads))
    except InputError as error:
        raise GraphError(str(error)) from error

    def run(batch: Array) -> dict[str, Array]:
        try:
            return session.run(batch)
        except InputError as error:
            raise GraphError(str(error)) from error

    return run
