"""Turn a path, encoded bytes, a PIL image or an array into the picture that a viewer shows."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from runtime.arrays import Array
from runtime.errors import InputError, refusing
from runtime.files import StrPath

Input = StrPath | bytes | bytearray | memoryview | Image.Image | Array

MAX_PIXELS = 128_000_000
# Naming the formats keeps Pillow from handing a file to an outside program, as it does for EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pnm"}
)


def open_picture(source: object) -> Image.Image:
    """An upright 8-bit image in mode RGB or L."""
    if isinstance(source, Image.Image):
        with refusing("The PIL image cannot be read"):
            return _as_viewed(source, "The image")
    file: Path | io.BytesIO
    if isinstance(source, str | os.PathLike):
        name, file = os.fspath(source), Path(source)
        if not file.is_file():
            raise InputError(f"{name} is not a file. Check the path.")
    elif isinstance(source, bytes | bytearray | memoryview):
        name, file = "The byte string", io.BytesIO(source)
    else:
        raise InputError(
            "Expected a path, encoded bytes, a PIL image or a uint8 array, "
            f"got {type(source).__name__}."
        )
    with refusing(f"{name} is damaged", "Replace or remove it."):
        try:
            with Image.open(file, formats=FORMATS) as image:
                return _as_viewed(image, name)
        except UnidentifiedImageError:
            raise InputError(
                f"{name} is not a readable {', '.join(FORMATS[:-1])} or {FORMATS[-1]} image. "
                "Convert or remove it."
            ) from None
        except Image.DecompressionBombError:
            raise InputError(_too_large(name)) from None


def check_pixels(array: Array, channels: int) -> Array:
    """`array` as [height, width, channels], if it is an image that such a network can take."""
    shaped = array[..., None] if array.ndim == 2 else array
    fits = shaped.ndim == 3 and shaped.shape[2] in (3, channels) and shaped.size > 0
    if array.dtype != np.uint8 or not fits:
        raise InputError(
            f"Expected a uint8 array of shape (height, width, {channels}) with values 0 to 255, "
            f"got {array.dtype} of shape {array.shape}."
        )
    if shaped.shape[0] * shaped.shape[1] > MAX_PIXELS:
        raise InputError(_too_large("The array"))
    return shaped


def swap_channels(pixels: Array) -> Array:
    # A reversed view would be copied byte by byte later, at several times the cost.
    return np.stack([pixels[..., c] for c in reversed(range(pixels.shape[2]))], axis=2)


def to_picture(pixels: Array, bgr: bool = False) -> Image.Image:
    if bgr and pixels.shape[2] == 3:
        return Image.frombytes("RGB", pixels.shape[1::-1], pixels.tobytes(), "raw", "BGR")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_pixels(picture: Image.Image) -> Array:
    return np.asarray(picture).reshape(picture.height, picture.width, -1)


def _too_large(name: str) -> str:
    return f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down first."


def _as_viewed(image: Image.Image, name: str) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(_too_large(name))
    if image.width * image.height == 0:
        raise InputError(f"{name} has no pixels.")
    image.load()
    # Pillow also widens 16-bit PNG and PGM files to mode I.
    wide = image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM"))
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if wide:
            raise InputError(
                f"{name} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits."
            )
        return Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
