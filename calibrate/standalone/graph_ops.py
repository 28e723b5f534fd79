"""The forms of runtime.scorers.ops that emit standard ONNX nodes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from export.graph import Builder, ints
from runtime.arrays import Array


class Symbol:
    """A value in the graph under construction."""

    # Makes NumPy defer to the reflected operators below.
    __array_ufunc__ = None

    def __init__(self, ops: GraphOps, value: ir.Value) -> None:
        self.ops, self.value = ops, value

    def __add__(self, other: object) -> Symbol:
        return self.ops.emit("Add", self, other)

    def __sub__(self, other: object) -> Symbol:
        return self.ops.emit("Sub", self, other)

    def __rsub__(self, other: object) -> Symbol:
        return self.ops.emit("Sub", other, self)

    def __mul__(self, other: object) -> Symbol:
        return self.ops.emit("Mul", self, other)

    def __truediv__(self, other: object) -> Symbol:
        return self.ops.emit("Div", self, other)

    def __rtruediv__(self, other: object) -> Symbol:
        return self.ops.emit("Div", other, self)

    def __neg__(self) -> Symbol:
        return self.ops.emit("Neg", self)

    __radd__ = __add__
    __rmul__ = __mul__


class GraphOps:
    """The operations on symbols. Each adds its nodes to the graph."""

    def __init__(self, add: Builder) -> None:
        self._add = add

    def emit(self, op: str, *inputs: object, **attributes: Any) -> Symbol:
        """Add one node. Inputs that are not symbols become constants."""
        return Symbol(self, self._add(op, *map(_operand, inputs), **attributes))

    def exp(self, x: Symbol) -> Symbol:
        return self.emit("Exp", x)

    def log(self, x: Symbol) -> Symbol:
        return self.emit("Log", x)

    def sqrt(self, x: Symbol) -> Symbol:
        return self.emit("Sqrt", x)

    def abs(self, x: Symbol) -> Symbol:
        return self.emit("Abs", x)

    def floor(self, x: Symbol) -> Symbol:
        return self.emit("Floor", x)

    def clip(self, x: Symbol, low: float, high: float | Array) -> Symbol:
        # Clip, Min and Max drop NaN in some runtimes. x - x is NaN for NaN and otherwise zero, so
        # adding it puts the NaN back.
        return self.emit("Min", self.emit("Max", x, low), high) + (x - x)

    def sum(self, x: Symbol) -> Symbol:
        return self.emit("ReduceSum", x, ints(-1), keepdims=0)

    def max(self, x: Symbol) -> Symbol:
        return self.emit("ReduceMax", x, ints(-1), keepdims=0)

    def argmax(self, x: Symbol) -> Symbol:
        return self.emit("ArgMax", x, axis=-1, keepdims=0)

    def log_sum_exp(self, x: Symbol) -> Symbol:
        return self.emit("ReduceLogSumExp", x, ints(-1), keepdims=0)

    def dot(self, x: Symbol, y: Symbol) -> Symbol:
        if x is y:
            return self.emit("ReduceSumSquare", x, ints(-1), keepdims=0)
        return self.sum(x * y)

    def softmax(self, x: Symbol) -> Symbol:
        return self.emit("Softmax", x)

    def log_softmax(self, x: Symbol) -> Symbol:
        return self.emit("LogSoftmax", x)

    def largest(self, x: Symbol, k: int) -> Symbol:
        return Symbol(self, self._add.with_outputs(2, "TopK", x.value, ints(k))[0])

    def matmul(self, x: Symbol, matrix: Array) -> Symbol:
        return self.emit("MatMul", x, matrix)

    def precise_matmul(self, x: Symbol, matrix: Array) -> Symbol:
        return self.matmul(x, matrix)

    def column(self, x: Symbol) -> Symbol:
        return self.emit("Unsqueeze", x, ints(-1))

    def concat(self, parts: list[Symbol]) -> Symbol:
        return self.emit("Concat", *parts, axis=1)

    def take(self, x: Symbol, index: Array) -> Symbol:
        return self.emit("Gather", x, np.asarray(index, np.int64), axis=1)

    def lookup(self, table: Array, index: Symbol) -> Symbol:
        return self.emit("Gather", table, index, axis=0)

    def count_below(self, ascending: Array, x: Symbol) -> Symbol:
        # Position i holds i if the i-th smallest is below x, and -1 if not. So the largest value
        # stands at the count. Position 0 stands for none.
        counts = np.arange(len(ascending) + 1, dtype=np.float32)
        below = self.emit("Less", np.append(np.float32(-np.inf), ascending), self.column(x))
        return self.argmax(self.emit("Where", below, counts, -1.0))

    def first_above(self, x: Symbol, bars: Array) -> Symbol:
        # The values fall, so that the first wins whichever way a runtime breaks ties.
        places = np.arange(len(bars), dtype=np.float32)
        return self.argmax(self.emit("Where", self.emit("Greater", x, bars), 1e4 - places, -places))

    def where_zero(self, test: Symbol, x: Symbol, otherwise: float) -> Symbol:
        return self.emit("Where", self.emit("Equal", test, 0.0), x, otherwise)


class GpuGraphOps(GraphOps):
    """The operations for a GPU, where the number of kernels sets the time.

    A Reduce node of one row takes as long as five others, so ArgMax and Softmax stand in for it
    where they can.
    """

    def max(self, x: Symbol) -> Symbol:
        return self._at_max(x, x)

    def argmax(self, x: Symbol) -> Symbol:
        return self.emit("Squeeze", self.emit("ArgMax", x, axis=-1), ints(-1))

    def log_sum_exp(self, x: Symbol) -> Symbol:
        # LogSoftmax(x) is x - log_sum_exp(x), so x - LogSoftmax(x) is the answer at any position.
        # It has the least rounding where x is largest.
        return self._at_max(x - self.log_softmax(x), x)

    def dot(self, x: Symbol, y: Symbol) -> Symbol:
        return self.sum(x * y)

    def precise_matmul(self, x: Symbol, matrix: Array) -> Symbol:
        # TF32 keeps as many digits of each factor as float16 has, so the rest are multiplied apart.
        rounded = self.emit("Cast", x, to=ir.DataType.FLOAT16)
        leading = self.emit("Cast", rounded, to=ir.DataType.FLOAT)
        coarse = matrix.astype(np.float16).astype(np.float32)
        parts = self.concat([leading, x - leading, leading])
        return self.matmul(parts, np.vstack([coarse, coarse, matrix - coarse]))

    def _at_max(self, values: Symbol, x: Symbol) -> Symbol:
        """The element of `values` at the position where x is largest."""
        chosen = self.emit("GatherElements", values, self.emit("ArgMax", x, axis=-1), axis=-1)
        return self.emit("Squeeze", chosen, ints(-1))


def _operand(x: object) -> ir.Value | Array:
    if isinstance(x, Symbol):
        return x.value
    return x if isinstance(x, np.ndarray) else np.array(x, np.float32)
