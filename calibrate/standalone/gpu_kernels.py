"""Replace nodes whose CUDA kernels are slow on one image. The times are an H100's.

Requires: a standalone graph, whose sizes no longer change.
Ensures: the outputs are unchanged, but for rounding.
"""

import math

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, infer_shapes, ints, is_ours, operand, prune, sizes

# cuDNN gives each average to one thread, which takes 50 microseconds for 112 x 112 positions.
_MOST_POOLED = 1000
# onnxruntime sorts rows up to this long in one step. Longer ones take 27 microseconds.
_LONGEST_SORT, _PIECE = 256, 64


def use_quick_kernels(model: ir.Model) -> None:
    """Rewrite the sums, the searches for the largest values and the global pools."""
    infer_shapes(model)
    ours, theirs = Builder(model.graph, "ood/quick"), Builder(model.graph, "quick")
    rewrites = {"ReduceSum": _sum, "TopK": _largest, "GlobalAveragePool": _pool}
    for node in [node for node in model.graph if node.op_type in rewrites]:
        shape = sizes(operand(node))[1:]
        if shape and None not in shape:
            add = ours if is_ours(node) else theirs
            rewrites[node.op_type](add, node, [size or 0 for size in shape])
    prune(model)


def _sum(add: Builder, node: ir.Node, shape: list[int]) -> None:
    """A product with ones takes 3 microseconds. A sum first clears its memory, and takes 8."""
    if is_ours(node) and len(shape) == 1:
        old, new = node.outputs[0], add("MatMul", operand(node), np.ones(shape))
        new.type, new.shape = old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)


def _largest(add: Builder, node: ir.Node, shape: list[int]) -> None:
    """The k largest of a row are among the k largest of each of its pieces."""
    k, pieces = constant_input(node, 1), math.ceil(shape[-1] / _PIECE)
    if not is_ours(node) or k is None or not k * pieces <= _LONGEST_SORT < shape[-1]:
        return
    lowest = np.array(np.finfo(np.float32).min)
    padded = add("Pad", operand(node), ints(0, 0, 0, pieces * _PIECE - shape[-1]), lowest)
    leading, _ = add.with_outputs(2, "TopK", add("Reshape", padded, ints(0, pieces, _PIECE)), k)
    node.replace_input_with(0, add("Flatten", leading))


def _pool(add: Builder, node: ir.Node, shape: list[int]) -> None:
    """Averaging each column first gives many threads a little work."""
    if len(shape) == 3 and shape[1] * shape[2] > _MOST_POOLED:
        node.replace_input_with(0, add("AveragePool", operand(node), kernel_shape=[shape[1], 1]))
