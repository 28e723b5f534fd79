"""Make video of still images, and spoil frames as a camera's faults do.

None of this is calibration's code, whose altered copies the monitor has seen.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

from runtime.arrays import Array

Fault = Callable[[Array], Array]
Random = np.random.Generator

SHORTEST_VIEW, LONGEST_VIEW = 10, 60
# An object drifts by this share of the frame's side in each frame.
_DRIFT = 0.002
_SENSOR_NOISE = 2  # grey levels


def as_bytes(values: Array) -> Array:
    """Return the values, rounded to grey levels."""
    return np.asarray(np.clip(np.rint(values), 0, 255), np.uint8)


def with_sensor_noise(frame: Array, random: Random) -> Array:
    """Return the frame as a sensor gives it, never twice the same."""
    return as_bytes(frame + _SENSOR_NOISE * random.standard_normal(frame.shape, np.float32))


def in_view(image: Array, frames: int, fault: Fault, random: Random) -> Iterator[Array]:
    """Yield the frames of an object that drifts through the middle, in a random direction."""
    height, width = image.shape[:2]
    angle, margin = random.uniform(0, 2 * np.pi), int(_DRIFT * LONGEST_VIEW * max(height, width))
    step = _DRIFT * np.array([height * np.sin(angle), width * np.cos(angle)])
    padded = np.pad(image, [(margin, margin), (margin, margin), (0, 0)], "reflect")
    for number in range(frames):
        top, left = margin + np.rint((number - frames / 2) * step).astype(int)
        yield with_sensor_noise(fault(padded[top : top + height, left : left + width]), random)


def unchanged(frame: Array) -> Array:
    """The fault of a sound camera."""
    return frame


def blot(shape: tuple[int, ...], random: Random) -> Fault:
    """Return dark dirt with a soft edge, on a quarter of the lens at a random place."""
    radius = np.sqrt(0.25 / np.pi)
    middle = random.uniform(radius, 1 - radius, 2)
    y, x = (np.linspace(0, 1, side) - at for side, at in zip(shape[:2], middle, strict=True))
    cover = np.clip((radius - np.hypot(y[:, None], x)) / 0.04 + 0.5, 0, 1)[..., None]
    return lambda frame: as_bytes(frame * (1 - 0.9 * cover) + 0.9 * 20 * cover)


def defocus(frame: Array) -> Array:
    """A Gaussian blur of 2.5 pixels."""
    return as_bytes(ndimage.gaussian_filter(frame.astype(np.float32), (2.5, 2.5, 0)))


def dim(frame: Array) -> Array:
    """30% of the light."""
    return as_bytes(frame * 0.3)


def covered(frame: Array) -> Array:
    """A cap or a hand on the lens, which lets a little light through."""
    return as_bytes(8 + 0.02 * ndimage.gaussian_filter(frame.astype(np.float32), (20, 20, 0)))
