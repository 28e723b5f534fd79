"""Check arrays of pixels, and convert between them and PIL images."""

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.system.files import StrPath

Input = StrPath | bytes | bytearray | memoryview | Image.Image | Array

MAX_PIXELS = 128_000_000
# An axis this short holds channels, as in RGBA. It is not the width of a grey image.
MOST_CHANNELS = 4


def check_pixels(array: Array, bit_depth: int | None = None) -> Array:
    """Return a grey or colour image as [height, width, channels], or refuse the array.

    uint16 passes only where `bit_depth` says how much of its range is used.
    """
    shaped = array[..., None] if array.ndim == 2 and array.shape[1] > MOST_CHANNELS else array
    fits = shaped.ndim == 3 and shaped.shape[2] in (1, 3) and shaped.size > 0
    deep = array.dtype == np.uint16
    if not fits or not (array.dtype == np.uint8 or (deep and bit_depth)):
        remedy = " For uint16, export with --bit-depth." if deep and fits else ""
        raise InputError(
            "Expected a uint8 array of shape (height, width, 3) or (height, width) with values 0 "
            f"to 255, got {array.dtype} of shape {array.shape}.{remedy}"
        )
    if shaped.shape[0] * shaped.shape[1] > MAX_PIXELS:
        raise InputError(too_large("The array"))
    return shaped


def swap_channels(pixels: Array) -> Array:
    """Turn RGB [height, width, channels] into BGR, or back."""
    # A reversed view would be copied byte by byte later, at several times the cost.
    return np.stack([pixels[..., c] for c in reversed(range(pixels.shape[2]))], axis=2)


def to_picture(pixels: Array, bgr: bool = False) -> Image.Image:
    """Return uint8 [height, width, channels] as a PIL image in mode RGB or L."""
    if bgr and pixels.shape[2] == 3:
        return Image.frombytes("RGB", pixels.shape[1::-1], pixels.tobytes(), "raw", "BGR")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_pixels(picture: Image.Image) -> Array:
    """Return a PIL image as [height, width, channels]."""
    return np.asarray(picture).reshape(picture.height, picture.width, -1)


def too_large(name: str) -> str:
    """Return the refusal of an image past the pixel limit."""
    return f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down first."
