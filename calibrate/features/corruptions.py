"""Stand-ins for outliers, each made from one calibration image.

Their strengths follow the image's size, and stay well clear of the harmless changes in camera.py.
"""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from calibrate.features.camera import Random, add_noise, blur
from runtime.arrays import Array
from runtime.inputs.pixels import to_picture, to_pixels


def _side(pixels: Array) -> int:
    return int(min(pixels.shape[:2]))


def _blur(pixels: Array, random: Random) -> Array:
    return blur(pixels, _side(pixels) * random.uniform(0.025, 0.06))


def _noise(pixels: Array, random: Random) -> Array:
    return add_noise(pixels, random.uniform(15, 60), random)


def _shuffle(pixels: Array, random: Random) -> Array:
    grid = min(int(random.choice([2, 3, 4, 8])), _side(pixels))
    h, w = pixels.shape[0] // grid, pixels.shape[1] // grid
    tiles = pixels[: grid * h, : grid * w].reshape(grid, h, grid, w, -1).swapaxes(1, 2)
    tiles = random.permutation(tiles.reshape(grid * grid, h, w, -1)).reshape(tiles.shape)
    result = pixels.copy()
    result[: grid * h, : grid * w] = tiles.swapaxes(1, 2).reshape(grid * h, grid * w, -1)
    return result


def _turn(pixels: Array, random: Random) -> Array:
    turned = to_picture(np.rot90(pixels, int(random.integers(1, 4))))
    return to_pixels(turned.resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))


def _blend(pixels: Array, random: Random) -> Array:
    return np.asarray(pixels // 2 + _turn(pixels, random) // 2)


def _enlarge(pixels: Array, random: Random) -> Array:
    height, width = pixels.shape[:2]
    share = random.uniform(0.15, 0.5)
    x, y = random.uniform(0, 1 - share, 2)
    box = (x * width, y * height, (x + share) * width, (y + share) * height)
    return to_pixels(to_picture(pixels).resize((width, height), Image.Resampling.BICUBIC, box))


def _mosaic(pixels: Array, random: Random) -> Array:
    height, width = pixels.shape[:2]
    grid = int(random.integers(2, 5))
    method = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR)[random.integers(2)]
    tile = to_pixels(
        to_picture(pixels).resize((math.ceil(width / grid), math.ceil(height / grid)), method)
    )
    return np.tile(tile, (grid, grid, 1))[:height, :width]


def _invert(pixels: Array, random: Random) -> Array:
    return 255 - pixels


def _sharpen(pixels: Array, random: Random) -> Array:
    radius, percent = _side(pixels) * random.uniform(0.015, 0.04), int(random.integers(200, 500))
    return to_pixels(to_picture(pixels).filter(ImageFilter.UnsharpMask(radius, percent, 0)))


def _threshold(pixels: Array, random: Random) -> Array:
    grey = pixels.mean(axis=2, keepdims=True)
    bright = grey > np.quantile(grey[::4, ::4], random.uniform(0.3, 0.9))
    return np.asarray(np.broadcast_to(bright, pixels.shape) * np.uint8(255))


def _blank(pixels: Array, random: Random) -> Array:
    colour = random.integers(-40, 296, pixels.shape[2] if random.random() < 0.5 else 1)
    flat = np.broadcast_to(np.clip(colour, 0, 255).astype(np.uint8), pixels.shape)
    return add_noise(flat, int(random.choice([0, 0, 3, 30, 90])), random)


CORRUPTIONS: dict[str, Callable[[Array, Random], Array]] = {
    "heavy blur": _blur,
    "heavy noise": _noise,
    "shuffled patches": _shuffle,
    "turned": _turn,
    "blend": _blend,
    "enlarged crop": _enlarge,
    "mosaic": _mosaic,
    "inverted colours": _invert,
    "oversharpened": _sharpen,
    "black and white": _threshold,
    "blank frame": _blank,
}
