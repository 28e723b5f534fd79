"""The recipes, stored in a network file, that bring an input to the network's shape."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.stored import stored
from runtime.inputs.bit_depth import BIT_DEPTHS, DeepImage
from runtime.inputs.decoding import open_picture
from runtime.inputs.opencv_resize import interpolate, neighbours
from runtime.inputs.pixels import check_pixels, swap_channels, to_picture, to_pixels

RESIZES = ("crop", "stretch", "letterbox")
PILLOW_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
}
INTERPOLATIONS = (*PILLOW_FILTERS, "opencv")
MAX_SIDE = 4096
# Above 1, the window is larger than the scaled image, which gets black borders.
_LARGEST_CROP = 1.5
# A strip would be scaled to over this many windows before it is cropped. A large photo has over
# this many pixels.
_STRIP_WINDOWS, _LARGE_PHOTO = 16, 1e6


@dataclass(frozen=True)
class Placement:
    """Scale a frame to `width` x `height`, then take the network's window at `left`, `top`.

    Negative offsets mean black borders.
    """

    width: int
    height: int
    left: int
    top: int


@dataclass(frozen=True)
class ImageRecipe:
    """How an image of any size becomes the network's input, as it did in training."""

    height: int = stored("height")
    width: int = stored("width")
    channels: int = stored("channels", default=3)
    resize: str = stored("resize", default="crop")
    crop_fraction: float = stored("crop_fraction", default=1.0)
    interpolation: str = stored("interpolation", default="bilinear")
    # How many bits of a 16-bit image the camera fills, if the user said so.
    bit_depth: int | None = stored("bit_depth", default=None)

    def __post_init__(self) -> None:
        if self.bit_depth is not None and self.bit_depth not in BIT_DEPTHS:
            raise InputError(f"--bit-depth must be 8 to 16, not {self.bit_depth}.")
        if not (0 < self.height <= MAX_SIDE and 0 < self.width <= MAX_SIDE):
            raise InputError(f"Each side must be 1 to {MAX_SIDE}, not {self.width}x{self.height}.")
        if self.channels not in (1, 3):
            raise InputError(f"Images have 1 or 3 channels; this model takes {self.channels}.")
        if self.resize not in RESIZES:
            raise InputError(f"resize must be one of {', '.join(RESIZES)}, not {self.resize!r}.")
        if not 0.1 <= self.crop_fraction <= _LARGEST_CROP:
            raise InputError(
                f"The crop fraction must be 0.1 to {_LARGEST_CROP}, not {self.crop_fraction}."
            )
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(
                f"interpolation must be one of {', '.join(INTERPOLATIONS)}, "
                f"not {self.interpolation!r}."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)

    def place(self, width: int, height: int) -> Placement:
        """Return where the network's window lies in a frame of this size."""
        # A frame of the network's own size counts as prepared, as it does for the ONNX file.
        if (width, height) == (self.width, self.height):
            return Placement(self.width, self.height, 0, 0)
        wider = width * self.height >= height * self.width
        # torchvision's Resize truncates, here and for the longer side.
        w, h = (max(1, int(side / self.crop_fraction)) for side in (self.width, self.height))
        if self.resize == "letterbox":
            scale = self.width / width if wider else self.height / height
            w, h = max(1, round(width * scale)), max(1, round(height * scale))
        elif self.resize == "crop" and wider:
            w = max(min(w, self.width), int(h * width / height))
        elif self.resize == "crop":
            h = max(min(h, self.height), int(w * height / width))
        return Placement(w, h, _centred(w, self.width), _centred(h, self.height))

    def prepare(self, source: object, bgr: bool = False) -> Array:
        """Return uint8 [height, width, channels]. `bgr` is for arrays: files know their order."""
        if not isinstance(source, np.ndarray):
            return self._fit(open_picture(source, self.bit_depth))
        pixels = _as_bytes(source, self.bit_depth)
        if pixels.shape == self.shape:
            return swap_channels(pixels) if bgr else pixels
        return self._fit(to_picture(pixels, bgr))

    def _fit(self, picture: Image.Image) -> Array:
        if self.channels == 1:
            picture = picture.convert("L")
        at = self.place(*picture.size)
        # The part of the window that the scaled picture covers.
        left, right = max(at.left, 0), min(at.left + self.width, at.width)
        top, bottom = max(at.top, 0), min(at.top + self.height, at.height)
        strip = at.width * at.height > _STRIP_WINDOWS * self.width * self.height
        # With nearest, a difference in rounding would pick another pixel.
        large = picture.width * picture.height > _LARGE_PHOTO and self.interpolation != "nearest"
        if self.interpolation == "opencv":
            rows = neighbours(picture.height, at.height, range(top, bottom))
            columns = neighbours(picture.width, at.width, range(left, right))
            picture = to_picture(interpolate(to_pixels(picture), rows, columns))
        elif self.resize == "crop" and (strip or large):
            # Scaling the window alone differs only in rounding. It nearly halves a large photo's
            # time, and scaling all of a long strip could take gigabytes.
            x, y = picture.width / at.width, picture.height / at.height
            box = (
                left * x,
                top * y,
                min(right * x, picture.width),
                min(bottom * y, picture.height),
            )
            method = PILLOW_FILTERS[self.interpolation]
            picture = picture.resize((right - left, bottom - top), method, box)
        else:
            picture = picture.resize((at.width, at.height), PILLOW_FILTERS[self.interpolation])
            left = top = 0
        left, top = at.left - left, at.top - top
        picture = picture.crop((left, top, left + self.width, top + self.height))
        return to_pixels(picture.convert("RGB") if self.channels == 3 else picture)


def _centred(scaled: int, window: int) -> int:
    """The window's offset, rounded as torchvision's CenterCrop does when it crops and pads."""
    return round((scaled - window) / 2) if scaled >= window else -((window - scaled) // 2)


@dataclass(frozen=True)
class VectorRecipe:
    """The recipe of a model on embeddings or other numbers, which pass through as float32."""

    shape: tuple[int, ...] = stored("shape")

    def prepare(self, source: object, bgr: bool = False) -> Array:
        """Return the array as float32, if it has the model's shape."""
        expected = f"This model takes numeric arrays of shape {self.shape}, not images"
        if not isinstance(source, np.ndarray):
            raise InputError(f"{expected}; got {type(source).__name__}.")
        if source.shape != self.shape or source.dtype.kind not in "fiu":
            raise InputError(f"{expected}; got {source.dtype} of shape {source.shape}.")
        with np.errstate(over="ignore"):
            return source.astype(np.float32, copy=False)


@dataclass(frozen=True)
class FrameRecipe:
    """The recipe of a standalone file that resizes frames of one size itself."""

    height: int
    width: int
    channels: int
    bgr: bool
    bit_depth: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)

    def prepare(self, source: object, bgr: bool = False) -> Array:
        """Return the frame as uint8 [height, width, channels], in the file's channel order."""
        if not isinstance(source, np.ndarray):
            source, bgr = to_pixels(open_picture(source, self.bit_depth)), False
        pixels = _as_bytes(source, self.bit_depth)
        if pixels.shape[:2] != self.shape[:2]:
            raise InputError(
                f"This file takes {self.width}x{self.height} frames, not {pixels.shape[1]}x"
                f"{pixels.shape[0]}. For other sizes, open the network file instead."
            )
        if pixels.shape != self.shape:
            return to_pixels(to_picture(pixels, bgr).convert("RGB" if self.channels == 3 else "L"))
        return pixels if bgr == self.bgr else swap_channels(pixels)


Recipe = ImageRecipe | VectorRecipe


def as_picture(source: object, bit_depth: int | None) -> Image.Image:
    """Return any image, at its own size, as an upright 8-bit picture."""
    if isinstance(source, np.ndarray):
        return to_picture(_as_bytes(source, bit_depth))
    return open_picture(source, bit_depth)


def _as_bytes(array: Array, bit_depth: int | None) -> Array:
    pixels = check_pixels(array, bit_depth)
    if pixels.dtype == np.uint8:
        return pixels
    return to_pixels(DeepImage("The array", pixels).to_eight_bits(bit_depth))


def parse_size(text: str) -> tuple[int, int]:
    """Return (width, height) from "224" or "640x480"."""
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() and int(side) > 0 for side in sides):
        raise InputError(f"A size is one number or WIDTHxHEIGHT, such as 640x480, not {text!r}.")
    return int(sides[0]), int(sides[-1])
