"""The array operations that scorers are written in, and their NumPy form.

calibrate.standalone.graph_ops has their second form, which emits ONNX nodes, so one formula serves
both `Detector` and the standalone file. Tensors also have + - * / and unary minus, with each other
and with float32 constants. The first axis is the batch, and reductions remove the last axis.
"""

from typing import Any, Protocol

import numpy as np

from runtime.arrays import Array

Tensor = Any

# Added under a root that is then divided by, so that a vector of zeros gives no NaN.
TINY = 1e-30
# OpenBLAS spreads a row's product with a larger matrix than this over its threads.
_LARGEST_ONE_THREAD_MATRIX = 400_000


class Ops(Protocol):
    """Operations that are not described do what NumPy's or SciPy's of that name do."""

    def exp(self, x: Tensor, /) -> Tensor: ...
    def log(self, x: Tensor, /) -> Tensor: ...
    def sqrt(self, x: Tensor, /) -> Tensor: ...
    def abs(self, x: Tensor, /) -> Tensor: ...
    def floor(self, x: Tensor, /) -> Tensor: ...
    def clip(self, x: Tensor, low: float, high: float | Array) -> Tensor: ...
    def sum(self, x: Tensor) -> Tensor: ...
    def max(self, x: Tensor) -> Tensor: ...
    def argmax(self, x: Tensor) -> Tensor: ...
    def log_sum_exp(self, x: Tensor) -> Tensor: ...
    def softmax(self, x: Tensor) -> Tensor: ...
    def log_softmax(self, x: Tensor) -> Tensor: ...

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the sum of x * y along the last axis. Both have the same shape."""

    def largest(self, x: Tensor, k: int) -> Tensor:
        """Return the k largest along the last axis, largest first."""

    def matmul(self, x: Tensor, matrix: Array) -> Tensor:
        """Return x @ matrix. With a vector for `matrix`, that is a weighted sum."""

    def precise_matmul(self, x: Tensor, matrix: Array) -> Tensor:
        """Return the same in full float32, also on a GPU. No value may exceed 65,000."""

    def column(self, x: Tensor) -> Tensor:
        """Return x[..., None]."""

    def concat(self, parts: list[Tensor]) -> Tensor:
        """Join the parts along axis 1."""

    def take(self, x: Tensor, index: Array) -> Tensor:
        """Return x[:, index]."""

    def lookup(self, table: Array, index: Tensor) -> Tensor:
        """Return table[index]."""

    def count_below(self, ascending: Array, x: Tensor) -> Tensor:
        """Return, for each x, how many of `ascending` are smaller."""

    def first_above(self, x: Tensor, bars: Array) -> Tensor:
        """Return the first place along the last axis where x is above its bar, or else 0."""

    def where_zero(self, test: Tensor, x: Tensor, otherwise: float) -> Tensor:
        """Return x where `test` is zero, and `otherwise` elsewhere, NaN included."""


class NumpyOps:
    """The operations on arrays."""

    # One image's scoring is over a hundred small operations, so each Python call in between shows.
    exp, log, sqrt, abs, floor = np.exp, np.log, np.sqrt, np.abs, np.floor

    def clip(self, x: Tensor, low: float, high: float | Array) -> Tensor:
        return np.minimum(np.maximum(x, low), high)

    def sum(self, x: Tensor) -> Tensor:
        return np.add.reduce(x, -1)

    def max(self, x: Tensor) -> Tensor:
        return np.maximum.reduce(x, -1)

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(-1)

    def log_sum_exp(self, x: Tensor) -> Tensor:
        top = np.maximum.reduce(x, -1)
        return top + np.log(np.add.reduce(np.exp(x - top[..., None]), -1))

    def softmax(self, x: Tensor) -> Tensor:
        odds = np.exp(x - np.maximum.reduce(x, -1, keepdims=True))
        return odds / np.add.reduce(odds, -1, keepdims=True)

    def log_softmax(self, x: Tensor) -> Tensor:
        return x - self.log_sum_exp(x)[..., None]

    def largest(self, x: Tensor, k: int) -> Tensor:
        return np.sort(x)[..., : -k - 1 : -1]

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        return np.add.reduce(x * y, -1)

    def matmul(self, x: Tensor, matrix: Array) -> Tensor:
        return x @ matrix

    def precise_matmul(self, x: Tensor, matrix: Array) -> Tensor:
        return self.matmul(x, matrix)

    def column(self, x: Tensor) -> Tensor:
        return x[..., None]

    def concat(self, parts: list[Tensor]) -> Tensor:
        return np.concatenate(parts, 1)

    def take(self, x: Tensor, index: Array) -> Tensor:
        return x.take(index, 1)

    def lookup(self, table: Array, index: Tensor) -> Tensor:
        return table.take(index, 0)

    def count_below(self, ascending: Array, x: Tensor) -> Tensor:
        return ascending.searchsorted(x)

    def first_above(self, x: Tensor, bars: Array) -> Tensor:
        return (x > bars).argmax(-1)

    def where_zero(self, test: Tensor, x: Tensor, otherwise: float) -> Tensor:
        return np.where(test == 0, x, np.float32(otherwise))


class OneThreadOps(NumpyOps):
    """The operations on arrays, for use between runs of the network.

    After a large product, OpenBLAS's threads spin for a while and take onnxruntime's cores. It
    keeps products of one row with a small matrix on the calling thread, and einsum never uses it.
    """

    def matmul(self, x: Tensor, matrix: Array) -> Tensor:
        if matrix.size > _LARGEST_ONE_THREAD_MATRIX:
            return np.einsum("bi,ij->bj", x, matrix)
        return x @ matrix if len(x) == 1 else (x[:, None] @ matrix)[:, 0]


NUMPY: Ops = NumpyOps()
NUMPY_ONE_THREAD: Ops = OneThreadOps()


def squared_length(xp: Ops, x: Tensor) -> Tensor:
    """Return the sum of squares along the last axis."""
    return xp.dot(x, x)


def length(xp: Ops, x: Tensor) -> Tensor:
    """Return the Euclidean length along the last axis. It is never quite zero."""
    return xp.sqrt(squared_length(xp, x) + TINY)


def unit_length(xp: Ops, x: Tensor) -> Tensor:
    """Return x, scaled to length 1 along the last axis."""
    return x / xp.column(length(xp, x))
