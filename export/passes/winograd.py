"""Compute wide 3x3 convolutions with Winograd's algorithm, which onnxruntime's CPU kernels lack.

An m x m tile of output then takes (m + 2)^2 multiplications a channel pair instead of 9 m^2:

    output = A [(G kernel G^T) * (B tile B^T)] A^T

The transforms pass the whole tensor between threads several times, so it pays on one thread.

Requires: float32, with shapes inferred.
Ensures: the outputs are unchanged, but for rounding. The file keeps the 3x3 kernels, and
onnxruntime transforms them as it loads.
"""

import math

import numpy as np
import onnx_ir as ir

from export.graph import Builder, constant_input, ints, operand, prune, sizes, weights
from runtime.arrays import Array

# Where the polynomials are evaluated, besides infinity, by m. These keep rounding near 1e-5.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
# In multiplications: the time to move and transform an activation, and to fetch a weight.
_TRANSFORM_COST, _FETCH_COST = 50, 4


def use_winograd(model: ir.Model) -> None:
    """Rewrite each 3x3 convolution that would be faster for it."""
    add = Builder(model.graph, "winograd")
    for node in list(model.graph):
        if _is_plain_3x3(node) and (m := _tile_side(node)):
            node.outputs[0].replace_all_uses_with(_convolve(add, node, m))
    prune(model)


def _is_plain_3x3(node: ir.Node) -> bool:
    kernel = constant_input(node, 1) if node.op_type == "Conv" else None
    if kernel is None or kernel.shape[2:] != (3, 3) or node.outputs[0].is_graph_output():
        return False
    get, shape = node.attributes, sizes(operand(node))
    steps = {*get.get_ints("strides", ()), *get.get_ints("dilations", ()), get.get_int("group", 1)}
    known = len(shape) == 4 and None not in shape[1:]
    return known and steps == {1} and set(get.get_ints("pads", ())) == {1}


def _dimensions(node: ir.Node) -> tuple[int, int, int, int]:
    """Input channels, output channels, height and width."""
    channels, height, width = (size or 0 for size in sizes(operand(node))[1:])
    return channels, sizes(operand(node, 1))[0] or 0, height, width


def _tile_side(node: ir.Node) -> int | None:
    """The m that saves most, if any saves 15% of the time."""
    inputs, outputs, height, width = _dimensions(node)
    costs: dict[int | None, float] = {None: 0.85 * 9 * height * width * inputs * outputs}
    for m in _POINTS:
        tiles = math.ceil(height / m) * math.ceil(width / m)
        products = (tiles + _FETCH_COST) * inputs * outputs
        costs[m] = (m + 2) ** 2 * (products + _TRANSFORM_COST * tiles * (inputs + outputs))
    return min(costs, key=costs.__getitem__)


def _convolve(add: Builder, node: ir.Node, m: int) -> ir.Value:
    inputs, outputs, height, width = _dimensions(node)
    n = m + 2
    a, g, b = _evaluation(m, m).T, _evaluation(m, 3), np.linalg.inv(_evaluation(m, n)).T
    scatter, collect = _tiling(height, width, m)
    tiles = len(scatter) // n**2

    # Channels go last, so that each Gather moves whole pixels.
    x = add("Transpose", operand(node), perm=[0, 2, 3, 1])
    x = add("Pad", add("Reshape", x, ints(0, height * width, inputs)), ints(0, 0, 0, 0, 1, 0))
    x = _transform(add, b, add("Gather", x, scatter, axis=1), tiles * inputs)
    x = add("Reshape", x, ints(0, n * n, tiles, inputs))

    kernel = add("MatMul", np.kron(g, g), weights(node, 1).transpose(2, 3, 1, 0).reshape(9, -1))
    kernel = add("Reshape", kernel, ints(n * n, inputs, outputs))
    if inputs * outputs < 256**2:
        y = add("MatMul", x, kernel)
    else:
        # onnxruntime packs a constant ahead of time only if it is one matrix.
        parts = add.with_outputs(n * n, "Split", x, axis=1, num_outputs=n * n)
        products = (
            add("MatMul", part, add("Gather", kernel, np.array(i, np.int64), axis=0))
            for i, part in enumerate(parts)
        )
        y = add("Concat", *products, axis=1)

    y = add("Reshape", _transform(add, a, y, tiles * outputs), ints(0, m * m * tiles, outputs))
    y = add("Transpose", add("Gather", y, collect, axis=1), perm=[0, 3, 1, 2])
    # Adding the bias by a convolution brings what follows back into the blocked layout.
    identity = np.ones((outputs, 1, 1, 1))
    return add("Conv", y, identity, *node.inputs[2:], group=outputs, kernel_shape=[1, 1])


def _evaluation(m: int, coefficients: int) -> Array:
    """From a polynomial's coefficients to its values at the points and its leading one."""
    finite = np.vander(np.array(_POINTS[m], float), coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


def _transform(add: Builder, matrix: Array, x: ir.Value, rest: int) -> ir.Value:
    """`matrix` along both tile axes of x, which holds [batch, n, n, rest]."""
    after, n = matrix.shape
    x = add("MatMul", matrix, add("Reshape", x, ints(0, n, n * rest)))
    return add("MatMul", matrix, add("Reshape", x, ints(0, after, n, rest)))


def _tiling(height: int, width: int, m: int) -> tuple[Array, Array]:
    """Indices from pixels to [n, n, tiles], and from [m, m, tiles] back to [height, width].

    The index height * width stands for the zeros around the image.
    """
    down, across = math.ceil(height / m), math.ceil(width / m)
    pixels = np.full((down * m + 2, across * m + 2), height * width, np.int32)
    pixels[1 : height + 1, 1 : width + 1] = np.arange(height * width).reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (m + 2, m + 2))[::m, ::m]
    results = np.arange(m * m * down * across, dtype=np.int32).reshape(m, m, down, across)
    collect = results.transpose(2, 0, 3, 1).reshape(down * m, across * m)[:height, :width]
    return windows.transpose(2, 3, 0, 1).ravel(), collect
