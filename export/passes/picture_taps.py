"""Add the output `picture`, which says how bright, sharp and noisy the image itself is.

Small filters are tried at some 400 places of the grey image, and their responses are averaged over
the whole of it and over a grid of cells. runtime.picture names the columns.

Requires: the input is `image`.
Ensures: every added node is named under SCOPE. An image of under 8 pixels a side gets no output.
"""

import numpy as np
import onnx_ir as ir

from export.graph import Builder, ints, prune, sizes
from export.passes.image_input import grey_levels
from runtime import picture
from runtime.arrays import Array
from runtime.picture import CELLS, DIRECTIONS, GRID, PICTURE

SCOPE = "ood/picture"
_PLACES_A_SIDE = 20
# The filters' side, and the standard deviation of the Gaussian that they are derived from.
_SIDE, _SIGMA = 5, 1.2


def add_picture_taps(model: ir.Model) -> None:
    """Add the output after those that the model has."""
    _, height, width, channels = (size or 0 for size in sizes(model.graph.inputs[0]))
    room = np.array([height, width]) - _SIDE
    strides = np.maximum(room // (_PLACES_A_SIDE - 1), 1)
    places = room // strides + 1
    cell = (places // GRID).tolist()
    if min(cell) < 1:
        return
    add, filters = Builder(model.graph, SCOPE), _filters(channels)
    responses = add("Conv", grey_levels(model.graph), filters, strides=strides.tolist())
    if any(places // cell > GRID):  # in a tiny image, what is left over would fill further cells
        responses = add("Slice", responses, ints(0, 0), ints(*cell) * GRID, ints(2, 3))
    # Centring first keeps a blank frame's variance exact, also in a GPU's TF32.
    centred = add("Sub", responses, add("GlobalAveragePool", responses))
    by_cell = [
        add("AveragePool", x, kernel_shape=cell, strides=cell)
        for x in (responses, add("Mul", centred, centred))
    ]
    flat = add("Flatten", add("Concat", *by_cell, axis=1))
    columns = _columns(len(filters))
    add.output(add("MatMul", flat, columns), PICTURE, ir.DataType.FLOAT, columns.shape[1])
    prune(model)


def _columns(filter_count: int) -> Array:
    """The map from [means and then variances, filters, cells] to the output's columns."""
    means, variances = np.zeros((2, filter_count, CELLS, len(picture.FLOORS)))
    means[0, :, picture.BRIGHTNESS] = 1 / CELLS
    means[0, :, picture.CELL_BRIGHTNESS] = np.eye(CELLS)
    for index in range(filter_count):
        variances[index, :, picture.CONTRAST + index] = 1 / CELLS
    variances[1 : 1 + DIRECTIONS, :, picture.CELL_EDGES] = np.eye(CELLS) / DIRECTIONS
    return np.concatenate([means, variances]).reshape(-1, len(picture.FLOORS))


def _filters(channels: int) -> Array:
    """A box, a Gaussian's first and second derivatives by direction, and a filter for noise."""
    y, x = np.mgrid[:_SIDE, :_SIDE] - _SIDE // 2
    bell = np.exp(-(x**2 + y**2) / (2 * _SIGMA**2))
    angles = np.arange(DIRECTIONS) * np.pi / DIRECTIONS
    along = [x * np.cos(angle) + y * np.sin(angle) for angle in angles]
    edges = [t * bell for t in along]
    lines = [(t**2 - np.average(t**2, weights=bell)) * bell for t in along]
    grey = [np.full(bell.shape, 1 / bell.size), *(f / np.linalg.norm(f) for f in edges + lines)]
    # Immerkaer's (1996) filter gives the variance of white noise, and little of smooth shapes.
    # It reads one channel, since averaging the channels would hide their noise.
    noise = np.zeros((1, channels, _SIDE, _SIDE))
    noise[0, channels // 2, 1:-1, 1:-1] = np.outer([1, -2, 1], [1, -2, 1]) / 6
    return np.concatenate([np.repeat(np.array(grey)[:, None], channels, axis=1) / channels, noise])
