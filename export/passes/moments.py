"""Ways to take E[x] and E[x^2] of each channel of a tensor, over its positions."""

import math

import numpy as np
import onnx_ir as ir

from export.graph import Builder, ints

# A few long sums leave most of a GPU idle, so a larger map is averaged one axis at a time.
_LONGEST_SUM = 4096


def by_pooling(add: Builder, x: ir.Value) -> list[ir.Value]:
    """These operators stay in onnxruntime's blocked x86 layout; Reduce*, Pow and Sub do not."""
    return [add("GlobalAveragePool", x), add("GlobalAveragePool", add("Mul", x, x))]


def by_products(add: Builder, x: ir.Value, shape: list[int | None]) -> list[ir.Value]:
    """cuBLAS is faster than cuDNN's pooling, and in a channels-last session no Transpose runs.

    The tensor is the left factor, or onnxruntime would upload tables of pointers on every run.
    """
    sides = [size or 0 for size in shape[2:]]
    steps = sides if math.prod(sides) > _LONGEST_SUM else [math.prod(sides)]
    x = add("Transpose", x, perm=[0, *range(2, len(shape)), 1])
    x = add("Reshape", x, ints(0, steps[0], -1))
    both = [x, add("Mul", x, x)]
    for index, count in enumerate(steps):
        if index:
            both = [add("Reshape", y, ints(0, count, -1)) for y in both]
        average = np.full((count, 1), 1 / count)
        both = [add("MatMul", add("Transpose", y, perm=[0, 2, 1]), average) for y in both]
    return [add("Flatten", y) for y in both]


def over_tokens(add: Builder, x: ir.Value, rank: int) -> list[ir.Value]:
    """For a tensor with its channels last, such as a transformer's."""
    positions = ints(*range(1, rank - 1))
    return [add("ReduceMean", y, positions, keepdims=0) for y in (x, add("Mul", x, x))]
