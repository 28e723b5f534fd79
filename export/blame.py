"""When an export fails after the model has loaded, find out whether the model is the cause."""

import numpy as np
import onnx
import onnx_ir as ir

from export.check import TOLERANCE, largest_error
from export.graph import GraphError, open_graph, serialise, sizes
from export.passes.free_batch import free_batch
from export.passes.simplify import simplify
from export.sources.source import Run, at_any_batch
from runtime.arrays import Array
from runtime.errors import InputError, brief

# Beside a weight this large, float32 loses the others. Trained networks stay far below it.
_LARGEST_SOUND_WEIGHT = 1e10


def refuse_if_at_fault(original: bytes, inputs: Array, outputs: list[Array]) -> None:
    """Raise InputError if the graph fails even without our rewriting.

    `original` is the graph before any pass, and `outputs` is what the source gave for `inputs`.
    """
    model = ir.from_proto(onnx.load_model_from_string(original))
    fixed = sizes(model.graph.inputs[0])[0]
    _refuse_damaged_weights(model)
    try:
        run = _runner(original)
        same = _agrees(at_any_batch(run, fixed)(inputs), outputs)
        same = same and (fixed is not None or _agrees(run(inputs), outputs))
    except GraphError as error:
        raise InputError(
            f"onnxruntime cannot run it at every batch size, even unchanged ({brief(error)}). "
            "Use standard operators, and no constant for the batch size."
        ) from error
    if not same:
        raise InputError(
            "the self-check failed: even unchanged, its graph does not repeat the model's outputs. "
            "Remove whatever is random, depends on the batch, or is computed outside of tensors."
        )
    if fixed is not None and not _can_be_freed(model, inputs, outputs):
        raise InputError(
            f"its batch size is fixed at {fixed} in a way that oodgate cannot undo. "
            "Save it again with a free batch axis, or give the checkpoint."
        )


def _refuse_damaged_weights(model: ir.Model) -> None:
    layers = ("Conv", "Gemm", "MatMul", "BatchNormalization")
    for node in model.graph:
        for value in node.inputs if node.op_type in layers else ():
            if value is None or value.const_value is None:
                continue
            largest = np.abs(value.const_value.numpy()).max(initial=0)
            if not largest < _LARGEST_SOUND_WEIGHT:
                raise InputError(
                    f"{value.name} holds a value of size {largest:.1g}, so its weights are damaged "
                    "or training diverged. Copy it again, or use an earlier epoch."
                )


def _can_be_freed(model: ir.Model, inputs: Array, outputs: list[Array]) -> bool:
    simplify(model)
    free_batch(model)
    try:
        run = _runner(serialise(model))
        return _agrees(run(inputs), outputs) and _agrees(at_any_batch(run, 1)(inputs), outputs)
    except GraphError:
        return False


def _runner(content: bytes) -> Run:
    run = open_graph(content)
    return lambda batch: list(run(batch).values())


def _agrees(got: list[Array], wanted: list[Array]) -> bool:
    return len(got) == len(wanted) and all(
        a.size == b.size and largest_error(a.reshape(b.shape), b, cancels=True) <= TOLERANCE
        for a, b in zip(got, wanted, strict=True)
        if b.dtype.kind == "f"
    )
