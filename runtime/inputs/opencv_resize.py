"""OpenCV's default resize, INTER_LINEAR, to one grey level.

Unlike Pillow's bilinear filter, it reads only the four nearest pixels however far it shrinks.
"""

from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array

# Added before rounding down. The excess keeps float32 from rounding a tie down.
HALF = 0.501


@dataclass(frozen=True)
class Neighbours:
    """For each scaled position along an axis, the two source positions and the second's weight."""

    low: Array
    high: Array
    weight: Array


def neighbours(before: int, after: int, wanted: range) -> Neighbours:
    """Return the neighbours of the `wanted` positions, where `before` pixels become `after`."""
    centres = np.clip((np.array(wanted) + 0.5) * before / after - 0.5, 0, before - 1)
    low = centres.astype(np.int64)
    return Neighbours(low, np.minimum(low + 1, before - 1), (centres - low).astype(np.float32))


def interpolate(pixels: Array, rows: Neighbours, columns: Neighbours) -> Array:
    """Return uint8 [height, width, channels], scaled."""
    lines = []
    for chosen in (pixels[rows.low], pixels[rows.high]):
        left, right = (chosen.take(at, axis=1) for at in (columns.low, columns.high))
        lines.append(left + (right.astype(np.float32) - left) * columns.weight[:, None])
    upper, lower = lines
    return np.asarray(upper + (lower - upper) * rows.weight[:, None, None] + HALF, np.uint8)
