"""Bring any exporter's graph to one plain form.

Requires: opset 18.
Ensures: no functions, Identity or Dropout nodes; constants are initializers; global pooling is
GlobalAveragePool, which onnxruntime runs in its blocked layout; shapes are inferred. Batch norm
is left unfolded.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript.optimizer import fold_constants

from export.graph import Builder, constant_input, infer_shapes, operand, prune, sizes
from export.passes.pin_shapes import pin_shapes

_FOLD_LIMIT = 2**26


def simplify(model: ir.Model) -> None:
    """Inline, fold and tidy the graph until nothing more changes."""
    common.InlinePass()(model)
    common.RemoveInitializersFromInputsPass()(model)
    _keep_layer_names(model.graph)
    pin_shapes(model)
    # Each round of folding reveals shapes that let the next fold more.
    for _ in range(4):
        _fold_filled_shapes(model.graph)
        infer_shapes(model)
        result = fold_constants(
            model,
            onnx_shape_inference=True,
            input_size_limit=_FOLD_LIMIT,
            output_size_limit=_FOLD_LIMIT,
        )
        prune(model)
        if not result.modified:
            break
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _use_global_pooling(model.graph)
    common.IdentityEliminationPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    common.NameFixPass()(model)
    infer_shapes(model)


def _keep_layer_names(graph: ir.Graph) -> None:
    """Name each batch norm after its module, before equal constants are merged."""
    for node in graph:
        if node.op_type == "BatchNormalization":
            name = operand(node, 3).name or ""
            own = name.endswith(".running_mean")
            node.meta["layer"] = name.removesuffix(".running_mean") if own else node.name or name


def _fold_filled_shapes(graph: ir.Graph) -> None:
    """torch spells `expand(n, -1, -1)` with a short ConstantOfShape, which onnxscript leaves."""
    add = Builder(graph, "filled")
    for node in list(graph):
        shape = constant_input(node, 0) if node.op_type == "ConstantOfShape" else None
        value = node.attributes.get_tensor("value") if shape is not None else None
        if shape is not None and value is not None and value.dtype == ir.DataType.INT64:
            filled = add.constant(np.full(shape, value.numpy().item(), np.int64))
            node.outputs[0].replace_all_uses_with(filled)


def _use_global_pooling(graph: ir.Graph) -> None:
    add = Builder(graph, "pool")
    for node in list(graph):
        if node.op_type != "ReduceMean" or len(sizes(operand(node))) != 4:
            continue
        axes = constant_input(node, 1)
        if axes is not None and sorted(axes % 4) == [2, 3]:
            pooled = add("GlobalAveragePool", operand(node))
            if not node.attributes.get_int("keepdims", 1):
                pooled = add("Flatten", pooled)
            pooled.type = node.outputs[0].type
            node.outputs[0].replace_all_uses_with(pooled, replace_graph_outputs=True)
