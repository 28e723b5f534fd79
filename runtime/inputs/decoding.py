"""Turn a path, encoded bytes or a PIL image into the picture that a viewer shows."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from runtime.arrays import Array
from runtime.errors import InputError, refusing
from runtime.inputs.bit_depth import (
    DeepImage,
    deep_image,
    is_deep_colour,
    is_deep_grey,
    loses_low_bits,
    read_header,
    select_bytes,
)
from runtime.inputs.pixels import MAX_PIXELS, too_large

# Pillow hands these to an outside program, or recognises them without being able to read them.
_UNSUPPORTED_FORMATS = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")
# Further frames of other formats, such as a phone's depth map in a JPEG, are not pictures.
_PAGED_FORMATS = ("TIFF", "GIF", "PNG", "WEBP", "AVIF")
# The bits of a TIFF's NewSubfileType that mark a thumbnail and a transparency mask.
_NOT_A_PAGE = 0b101
# By EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Decoded = Image.Image | DeepImage


@dataclass(frozen=True)
class FileContent:
    """A file as it was when a stream named it."""

    name: str
    content: bytes


@dataclass(frozen=True)
class Unreadable:
    """Stands for an image that could not be decoded ahead of its turn."""

    reason: str


class Deferred(ABC):
    """An image that is not in the form of a picture yet, such as a video's frame."""

    @abstractmethod
    def picture(self) -> Image.Image:
        """Return it upright, in mode RGB."""


def open_picture(source: object, bit_depth: int | None = None) -> Image.Image:
    """Return an upright 8-bit image in mode RGB or L, with any transparency over white."""
    image = decode(source)
    if isinstance(image, DeepImage):
        image = _without_alpha(image.to_eight_bits(bit_depth))
    return image


def decode(source: object) -> Decoded:
    """Return the one picture that `source` holds, upright and at its own depth."""
    if isinstance(source, DeepImage):
        return source
    if isinstance(source, Deferred):
        return source.picture()
    if isinstance(source, Unreadable):
        raise InputError(source.reason)
    if isinstance(source, Image.Image):
        with _reading("The PIL image"):
            return _decode_frame(source, "The image")
    with _opened(source) as (image, name):
        frames = _page_frames(image, name)
        if len(frames) > 1:
            raise InputError(
                f"{name} holds {len(frames)} pages, where one image is expected. "
                "Give its path to Detector.scan, which judges each page."
            )
        image.seek(frames[0])
        return _decode_frame(image, name)


def decode_now(image: Image.Image, name: str | None = None) -> Decoded | Unreadable:
    """Return a decoded copy of the present frame, which later changes to `image` leave alone."""
    try:
        with _reading(name or "The PIL image"):
            decoded = _decode_frame(image, name or "The image")
    except InputError as error:
        return Unreadable(str(error))
    if isinstance(decoded, Image.Image):
        decoded = decoded.copy() if decoded is image else decoded
        decoded.info = {}  # or its EXIF would turn it again
    return decoded


def identify(path: str) -> tuple[str | None, int]:
    """Return a file's image format and its number of pages, or (None, 1) if it cannot be read."""
    with suppress(InputError), _opened(path) as (image, name):
        return image.format, len(_page_frames(image, name))
    return None, 1


def decode_pages(path: str, count: int) -> Iterator[Decoded | Unreadable]:
    """Yield `count` pages. They are read in one go, since each seek starts from the first page."""
    done = 0
    try:
        with _opened(path) as (image, name):
            for frame in _page_frames(image, name)[:count]:
                image.seek(frame)
                yield decode_now(image, f"{name}[{done}]")
                done += 1
        reason = f"{path} changed while it was read."
    except InputError as error:
        reason = str(error)
    yield from [Unreadable(reason)] * (count - done)


@contextmanager
def _opened(source: object) -> Iterator[tuple[Image.Image, str]]:
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if not Path(name).is_file():
            raise InputError(f"{name} is not a file. Check the path.")
        content = None
    elif isinstance(source, FileContent):
        name, content = source.name, source.content
    elif isinstance(source, bytes | bytearray | memoryview):
        name, content = "The byte string", bytes(source)
    else:
        raise InputError(
            "Expected a path, encoded bytes, a PIL image or a uint8 array, "
            f"got {type(source).__name__}."
        )
    # Given a name instead of an open file, Pillow may map the file into memory and read it later.
    with _reading(name), Path(name).open("rb") if content is None else io.BytesIO(content) as file:
        image = Image.open(file)
        if image.format in _UNSUPPORTED_FORMATS:
            raise UnidentifiedImageError
        yield image, name


@contextmanager
def _reading(name: str) -> Iterator[None]:
    with refusing(f"{name} is damaged", "Replace or remove it."):
        try:
            yield
        except UnidentifiedImageError:
            raise InputError(
                f"{name} is not an image that Pillow can read. "
                "Convert it to PNG or JPEG, or remove it."
            ) from None
        except Image.DecompressionBombError:
            raise InputError(too_large(name)) from None
        except PermissionError:
            raise InputError(f"{name} may not be read. Check its permissions.") from None
        except (MemoryError, OSError) as error:
            # Pillow's decoders report a failed allocation as an OSError.
            if isinstance(error, MemoryError) or "out of memory" in str(error):
                raise InputError(
                    f"There is not enough memory to read {name}. "
                    "Raise the memory limit, or scale the image down."
                ) from None
            raise


def _page_frames(image: Any, name: str) -> list[int]:
    """The numbers of the frames that are pictures in their own right."""
    if image.format != "TIFF":
        count = getattr(image, "n_frames", 1) if image.format in _PAGED_FORMATS else 1
        return list(range(count)) if count > 1 else [image.tell()]
    frames = []
    raw = ExifTags.Base.DNGVersion in image.tag_v2
    for frame in range(image.n_frames):
        image.seek(frame)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _NOT_A_PAGE:
            frames.append(frame)
    if raw or not frames:
        raise InputError(
            f"{name} is a camera's raw file, of which Pillow reads only the preview. "
            "Convert it to PNG or JPEG, or remove it."
        )
    return frames


def _decode_frame(image: Image.Image, name: str) -> Decoded:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(too_large(name))
    if image.width * image.height == 0:
        raise InputError(f"{name} has no pixels.")
    if is_deep_grey(image) or is_deep_colour(image):
        header = read_header(getattr(image, "fp", None))
        values = np.asarray(_upright(image)) if is_deep_grey(image) else _deep_colours(image)
        return deep_image(name, values, image, header)
    if loses_low_bits(image):
        raise InputError(
            f"{name} has 16-bit colours, of which Pillow reads only 8 in this format. "
            "Convert it to PNG or TIFF."
        )
    if image.mode in ("F", "I"):
        raise InputError(
            f"{name} has signed or 32-bit pixels, whose range is unknown. "
            "Save it with 8 or 16 unsigned bits."
        )
    return _without_alpha(_upright(image))


def _deep_colours(image: Any) -> Array:
    """Each half of the samples comes from a reader of its own, so `image` stays unloaded."""
    halves = []
    for high in (True, False):
        half = Image.open(image.fp, formats=[image.format])
        half.seek(image.tell())
        select_bytes(half, high)
        halves.append(np.asarray(_upright(half), np.uint16))
    return np.asarray(halves[0] << 8 | halves[1])


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # which turns a TIFF, and takes its orientation tag away
    # Viewers show a photo whose EXIF they cannot parse as it is stored. Pillow's exif_transpose
    # also writes the EXIF back, which fails on any tag of the wrong type.
    turn = None
    with suppress(Exception):
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _without_alpha(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
