"""Images with more than 8 bits a sample, and how many of their 16 bits the camera fills.

Industrial cameras store 10, 12 or 14 bits in the low end of a 16-bit sample. Scaled as 16 bits,
such an image is nearly black.
"""

import sys
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from runtime.arrays import Array
from runtime.errors import InputError

FULL_DEPTH = 16
BIT_DEPTHS = range(8, FULL_DEPTH + 1)
_CAMERA_DEPTHS = (8, 10, 12, 14)
# A few files from another camera must not hide that the rest stay in their low bits.
_MOST_FILES = 0.9
# The depth stands among the first fields of a PNG, PPM or JPEG 2000 file.
_HEADER_BYTES = 65536
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_JPEG_2000_PRECISION_AT = 42  # the field Ssiz, in ISO 15444-1, table A.9
_WHITE_IS_ZERO = 0


@dataclass(frozen=True)
class DeepImage:
    """An upright image of uint16 [height, width, channels], whose fourth channel is alpha."""

    name: str
    values: Array
    stated_depth: int | None = None
    white_is_zero: bool = False

    @property
    def brightest(self) -> int:
        return int(self.values[..., :3].max())

    def to_eight_bits(self, bit_depth: int | None) -> Image.Image:
        """Scale by the depth that the file states, or else by `bit_depth`, or else as 16 bits."""
        depth = self.stated_depth or bit_depth or FULL_DEPTH
        white = 2**depth - 1
        if self.brightest > white:
            raise InputError(
                f"{self.name} holds values up to {self.brightest}, but the network was exported "
                f"with --bit-depth {depth}, which ends at {white}. Export with the camera's depth."
            )
        levels = np.rint(np.arange(white + 1) * (255 / white)).astype(np.uint8)
        if self.white_is_zero:
            levels = 255 - levels
        pixels = np.empty(self.values.shape, np.uint8)
        pixels[..., :3] = levels[self.values[..., :3]]
        # Alpha that fills all 16 bits says nothing of the camera.
        alpha = self.values[..., 3:]
        pixels[..., 3:] = alpha >> 8 if alpha.max(initial=0) > white else levels[alpha]
        return Image.fromarray(pixels[..., 0] if self.values.shape[2] == 1 else pixels)


def check_range_is_used(name: str, brightest: list[int]) -> None:
    """Refuse 16-bit files that stay in their low bits, given each file's largest value."""
    if not brightest:
        return
    usual = int(np.quantile(brightest, _MOST_FILES, method="higher"))
    if usual < 2 ** _CAMERA_DEPTHS[-1]:
        depth = next(depth for depth in _CAMERA_DEPTHS if usual < 2**depth)
        raise InputError(
            f"The 16-bit images in {name} reach only {usual} of 65535, so they would be read as "
            f"nearly black. Export again with the camera's depth, likely --bit-depth {depth}, or "
            "with --bit-depth 16 if they really are that dark."
        )


def is_deep_grey(image: Image.Image) -> bool:
    """Return whether Pillow gives this image as 16-bit grey."""
    # Pillow also widens 16-bit PNG and PGM files to mode I.
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


def is_deep_colour(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has 16-bit colours, which Pillow cuts to 8."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA"):
        return False
    decoder, _, _, arguments = tiles[0]
    if image.format == "PPM":
        return bool(decoder == "ppm" and arguments == ("RGB", 65535))
    layout, _, byte_order = _raw_mode(arguments).partition(";16")
    return (
        image.format in ("PNG", "TIFF") and layout in ("RGB", "RGBA", "RGBX") and byte_order != ""
    )


def loses_low_bits(image: Image.Image) -> bool:
    """Return whether it has 16-bit colours in a format that `select_bytes` cannot serve."""
    if image.format not in ("JPEG2000", "PPM") or image.mode not in ("RGB", "RGBA", "LA"):
        return False
    header = read_header(getattr(image, "fp", None))
    return bool(header) and not _states_fewer_bits(image.format, header)


def select_bytes(image: Any, high: bool) -> None:
    """Make a deep colour image load the high or the low byte of each sample.

    Pillow has no mode for 16-bit colour, and keeps the high byte. Told that the file has the
    other byte order, it keeps the low one.
    """
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    tiles = []
    for tile in image.tile:
        decoder, box, offset, arguments = tile
        if decoder == "ppm":
            decoder, arguments = "raw", "RGB;16B"
        mode = _raw_mode(arguments)
        if not high:
            mode = mode[:-1] + opposite[mode[-1]]
        arguments = mode if isinstance(arguments, str) else (mode, *arguments[1:])
        # Later versions of Pillow need their own named tuple back.
        tiles.append(getattr(tile, "_make", tuple)((decoder, box, offset, arguments)))
    image.tile = tiles


def read_header(file: BinaryIO | None) -> bytes:
    """The start of an open image's file. A PIL image that is loaded may have none."""
    if file is None or file.closed:
        return b""
    position = file.tell()
    file.seek(0)
    header = file.read(_HEADER_BYTES)
    file.seek(position)
    return header


def deep_image(name: str, values: Array, image: Image.Image, header: bytes) -> DeepImage:
    """Combine the samples with what their file says about them."""
    values = values.astype(np.uint16, copy=False).reshape(*values.shape[:2], -1)
    tags = getattr(image, "tag_v2", {})
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    if image.format == "TIFF":
        depth = _tiff_depth(tags, values)
    elif image.format == "PNG":
        depth = _png_depth(header, values)
    else:
        depth = FULL_DEPTH if _states_fewer_bits(image.format, header) else None
    return DeepImage(name, values, depth, white_is_zero)


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _tiff_depth(tags: Any, values: Array) -> int | None:
    stored = int(np.max(tags.get(ExifTags.Base.BitsPerSample, FULL_DEPTH)))
    if stored < FULL_DEPTH:
        return stored
    # Some programs put the image's own maximum in this tag, so only a power of two counts.
    white = int(np.max(tags.get(ExifTags.Base.MaxSampleValue, 0)))
    depth = white.bit_length()
    if 8 < depth < FULL_DEPTH and white == 2**depth - 1 and values[..., :3].max() <= white:
        return depth
    return None


def _png_depth(header: bytes, values: Array) -> int | None:
    """The chunk sBIT names the camera's depth. PNG asks for samples that are scaled up to 16 bits
    all the same, but some cameras leave them as they are."""
    significant = header.partition(b"IDAT")[0].partition(b"sBIT")[2][:1]
    if not significant or not 8 <= significant[0] < FULL_DEPTH:
        return None
    depth, colours = significant[0], values[..., :3]
    if colours.max() >= 2**depth:
        return FULL_DEPTH
    # Scaling leaves at most 1 in the spare low bits of a sample that is this dark.
    spare_bits = colours % 2 ** (FULL_DEPTH - depth)
    return depth if spare_bits.max() > 1 else FULL_DEPTH


def _states_fewer_bits(kind: str | None, header: bytes) -> bool:
    """Whether a PPM or JPEG 2000 file states a depth below 16, which Pillow then scales by."""
    if kind == "PPM":
        return bool(header) and b"65535" not in header[:256].split()
    if kind == "JPEG2000":
        if _JPEG_2000_START not in header:  # behind large metadata
            return bool(header)
        precision = header[header.index(_JPEG_2000_START) + _JPEG_2000_PRECISION_AT] % 128 + 1
        return precision < FULL_DEPTH
    return False
