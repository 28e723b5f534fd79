"""Harmless camera changes, which a detector should count as normal."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageFilter

from runtime.arrays import Array
from runtime.inputs.pixels import to_picture, to_pixels

Random = np.random.Generator
_SMALLEST_DETAILED_SIDE = 96
DRIFT = "drift and sensor noise"
_DRIFT_SHARE, _SENSOR_NOISE = 0.04, 2
Changes = dict[str, Callable[[Array], Array]]
# The smooth filters are much alike, so the one that is not is drawn more often.
_FILTERS = (*Image.Resampling, Image.Resampling.NEAREST, Image.Resampling.NEAREST)


def expose(pixels: Array, gain: float | Array, gamma: float = 1.0) -> Array:
    """Return 255 (x / 255)^gamma * gain, with one gain or one for each channel."""
    table = np.clip(255 * (np.arange(256)[:, None] / 255) ** gamma * gain + 0.5, 0, 255)
    table = np.broadcast_to(table, (256, pixels.shape[2]))
    return to_pixels(to_picture(pixels).point(table.T.astype(int).ravel().tolist()))


def blur(pixels: Array, sigma: float) -> Array:
    """Return the image under a Gaussian blur of `sigma` pixels."""
    return to_pixels(to_picture(pixels).filter(ImageFilter.GaussianBlur(float(sigma))))


def compress(pixels: Array, quality: int) -> Array:
    """Return the image after JPEG compression."""
    file = io.BytesIO()
    to_picture(pixels).save(file, "JPEG", quality=int(quality))
    return to_pixels(Image.open(file))


def resample(pixels: Array, method: Image.Resampling, zoom: float = 1.14) -> Array:
    """Return the centre of the image, enlarged with another filter."""
    height, width = pixels.shape[:2]
    x, y = width * (1 - 1 / zoom) / 2, height * (1 - 1 / zoom) / 2
    return to_pixels(
        to_picture(pixels).resize((width, height), method, (x, y, width - x, height - y))
    )


def add_noise(pixels: Array, sigma: float, random: Random) -> Array:
    """Return the image with Gaussian noise of `sigma` grey levels."""
    noise = random.standard_normal(pixels.shape, np.float32)
    return np.asarray(np.clip(pixels + np.float32(sigma) * noise + 0.5, 0, 255), np.uint8)


def drift(pixels: Array) -> Array:
    """Return a later frame of the same scene: moved a little, and with a sensor's noise."""
    random = np.random.default_rng(int(pixels.sum()))
    height, width = pixels.shape[:2]
    y, x = (max(1, round(_DRIFT_SHARE * side)) for side in (height, width))
    top, left = random.integers(0, 2, 2) * [2 * y, 2 * x]
    padded = np.pad(pixels, [(y, y), (x, x), (0, 0)], "reflect")
    moved = np.ascontiguousarray(padded[top : top + height, left : left + width])
    return add_noise(moved, _SENSOR_NOISE, random) if shows_detail(pixels) else moved


def shows_detail(pixels: Array) -> bool:
    """Return whether a camera's blur and compression reach the network.

    Frames are scaled down a long way for a small network, which removes both. At that size a
    one-pixel blur is no longer harmless: it erases the object.
    """
    return bool(min(pixels.shape[:2]) >= _SMALLEST_DETAILED_SIDE)


def harmless_changes(pixels: Array) -> Changes:
    """Return the mild changes that the report tries, on images of this size."""
    changes: Changes = {f"brightness {gain}": partial(expose, gain=gain) for gain in (0.8, 1.2)}
    changes[DRIFT] = drift
    if shows_detail(pixels):
        changes["JPEG quality 75"] = partial(compress, quality=75)
        changes["nearest-neighbour resize"] = partial(resample, method=Image.Resampling.NEAREST)
    return changes


def strong_changes(pixels: Array) -> Changes:
    """Return the changes that --flag-camera-changes learns to flag, on images of this size."""
    changes: Changes = {f"brightness {gain}": partial(expose, gain=gain) for gain in (0.5, 1.2)}
    if shows_detail(pixels):
        changes["JPEG quality 50"] = partial(compress, quality=50)
        changes["one-pixel blur"] = partial(blur, sigma=1)
        changes["nearest-neighbour resize"] = partial(resample, method=Image.Resampling.NEAREST)
    return changes


def jitter(pixels: Array, random: Random) -> Array:
    """Return the image under a random mix of harmless changes, a little stronger than those.

    Much stronger ones would teach the scorer to overlook the textures that give outliers away.
    """
    detail = shows_detail(pixels)
    if detail and random.random() < 0.5:
        pixels = resample(pixels, _FILTERS[random.integers(len(_FILTERS))], random.uniform(1, 1.2))
    if not detail or random.random() < 0.7:
        white_balance = random.uniform(0.98, 1.02, pixels.shape[2])
        gain = random.uniform(0.7, 1.35) * white_balance
        pixels = expose(pixels, gain, random.uniform(0.95, 1.05))
    if detail and random.random() < 0.15:
        pixels = add_noise(pixels, random.uniform(1, 3), random)
    if detail and random.random() < 0.4:
        pixels = compress(pixels, int(random.integers(60, 95)))
    return pixels
