"""The columns of the feature `picture`, which describes the image and not what it shows.

A brightness is a mean in grey levels. All other columns are variances of a filter's response.
"""

import numpy as np

from runtime.features import Features
from runtime.scorers.ops import Ops, Tensor

PICTURE = "picture"
DIRECTIONS = 4
GRID = 4
CELLS = GRID * GRID

BRIGHTNESS = 0
CONTRAST = 1  # of the image, smoothed
EDGES = slice(2, 2 + DIRECTIONS)  # of its first derivative, by direction
LINES = slice(EDGES.stop, EDGES.stop + DIRECTIONS)  # of its second
NOISE = LINES.stop
# Each cell of the grid, row by row.
CELL_BRIGHTNESS = slice(NOISE + 1, NOISE + 1 + CELLS)
CELL_EDGES = slice(CELL_BRIGHTNESS.stop, CELL_BRIGHTNESS.stop + CELLS)

# Added before a logarithm is taken. Less than this is rounding, or a sensor's own noise.
FLOORS = np.ones(CELL_EDGES.stop, np.float32)
FLOORS[CONTRAST] = 0.05


def log_picture(xp: Ops, x: Features[Tensor]) -> Tensor:
    """Return the logarithm of each column, so that a ratio of columns is a linear function."""
    return xp.log(x[PICTURE] + FLOORS)
