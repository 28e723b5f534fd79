"""Make a graph fit to ship.

Ensures: opset 18 and IR 8, standard operators and no control flow, the given metadata and nothing
else: exporters record local paths and stack traces in theirs.
"""

import onnx_ir as ir
from onnx_ir.passes import common

from export.graph import IR_VERSION, OPSET, prune
from export.passes.enlarge_gates import SCOPE as GATES
from runtime.errors import InputError


def require_standard_operators(graph: ir.Graph) -> None:
    """Refuse control flow and custom operators, which not every runtime has."""
    for node in graph:
        if node.op_type in ("If", "Loop", "Scan"):
            raise InputError(
                f"it branches or loops as it runs ({node.op_type} node {node.name!r}). Use tensor "
                "operations such as torch.where, or move that step out of the model."
            )
        if node.domain not in ("", "ai.onnx"):
            raise InputError(
                f"node {node.name!r} is {node.domain} ({node.op_type}), which not every runtime "
                "has. Export the model with standard operators."
            )


def finish(model: ir.Model, metadata: dict[str, str]) -> None:
    """Strip the model of all that it need not say, and give it this metadata."""
    prune(model)
    graph = model.graph
    require_standard_operators(graph)
    common.ClearMetadataAndDocStringPass()(model)
    common.NameFixPass()(model)
    inner = [value for node in graph for value in node.outputs]
    for value in (*graph.inputs, *graph.initializers.values(), *inner):
        value.metadata_props.clear()
        value.doc_string = None
        if value.const_value is not None:
            value.const_value = ir.tensor(value.const_value.numpy(), name=value.name)
        declared = value.is_graph_output() or (value.name or "").startswith(f"{GATES}/")
        if value.producer() is not None and not declared:
            value.shape = value.type = None
    graph.name, model.doc_string = "oodgate", None
    model.producer_name, model.producer_version, model.ir_version = "oodgate", None, IR_VERSION
    model.opset_imports.clear()
    model.opset_imports[""] = OPSET
    model.metadata_props.clear()
    model.metadata_props.update(metadata)
