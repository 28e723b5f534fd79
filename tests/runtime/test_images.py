"""Every kind of image file gives the picture that a viewer shows."""

import importlib.util
import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from runtime import InputError
from runtime.inputs.recipes import PILLOW_FILTERS, ImageRecipe, parse_size
from tests.pictures import blotches, noise
from tests.tools import need

PIXELS = blotches(1, 0, 24)[0][:, :20]
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)
prepare = ImageRecipe(24, 20).prepare


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP", "JPEG"])
def test_formats(kind):
    content = encoded(Image.fromarray(PIXELS), kind, lossless=True, quality=100, subsampling=0)
    np.testing.assert_allclose(prepare(content), PIXELS.astype(int), atol=4 * (kind == "JPEG"))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(kind, orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for stored, shown in ((PIXELS, PIXELS), (GREY[..., 0], GREY)):
        content = encoded(Image.fromarray(np.rot90(stored, turns)), kind, exif=exif, lossless=True)
        (tmp_path / "photo").write_bytes(content)
        for source in (content, tmp_path / "photo"):
            np.testing.assert_array_equal(prepare(source), shown)


@pytest.mark.filterwarnings("ignore")
def test_exif_that_is_mistyped_or_unparsable_is_read_as_viewers_do():
    # Orientation 6, and an XResolution that is text instead of a fraction.
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    mistyped = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    options = {"quality": 100, "subsampling": 0, "dpi": (72, 72)}
    turned = encoded(Image.fromarray(np.rot90(PIXELS)), "JPEG", exif=mistyped, **options)
    garbled = encoded(Image.fromarray(PIXELS), "JPEG", exif=b"Exif\0\0no header", **options)
    for content in (turned, garbled):
        np.testing.assert_allclose(prepare(content), PIXELS.astype(int), atol=4)


def test_grey_arrays_read_as_grey_files_do():
    for array in (GREY[..., 0], GREY[..., :1]):
        np.testing.assert_array_equal(prepare(array), GREY)
        np.testing.assert_array_equal(prepare(array, bgr=True), GREY)


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")
def test_a_lack_of_memory_is_not_called_damage(tmp_path):
    Image.new("L", (9000, 9000)).save(tmp_path / "large.png")
    code = """
import resource, sys
from runtime.inputs.recipes import ImageRecipe
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25, -1))
ImageRecipe(8, 8).prepare(sys.argv[1])
"""
    arguments = [sys.executable, "-c", code, tmp_path / "large.png"]
    last = subprocess.run(arguments, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "not enough memory to read" in last and "large.png" in last


def test_grey_palette_cmyk_and_sixteen_bits():
    grey, palette = Image.fromarray(GREY[..., 0]), Image.fromarray(PIXELS).quantize()
    deep = Image.fromarray(GREY[..., 0].astype(np.uint16) * 257)
    for content, expected in (
        (encoded(grey, "PNG"), GREY),
        (encoded(deep, "PNG"), GREY),
        (encoded(deep, "TIFF"), GREY),
        (encoded(palette, "PNG"), np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]),
        (encoded(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"), PIXELS),
    ):
        np.testing.assert_array_equal(prepare(content), expected)


def test_transparency_shows_white():
    alpha = np.where(np.arange(20) < 10, 255, 0)[:, None] * np.ones((24, 1, 1))
    content = encoded(Image.fromarray(np.dstack([PIXELS, alpha]).astype(np.uint8)), "PNG")
    np.testing.assert_array_equal(prepare(content), np.where(alpha, PIXELS, 255))


def test_a_palette_with_alpha_shows_as_its_colours_do():
    alpha = np.linspace(0, 255, 20)[:, None] * np.ones((24, 1, 1))
    paletted = Image.fromarray(np.dstack([PIXELS, alpha]).astype(np.uint8)).quantize()
    expected = prepare(encoded(paletted.convert("RGBA"), "PNG"))
    np.testing.assert_array_equal(prepare(encoded(paletted, "PNG")), expected)
    np.testing.assert_array_equal(prepare(paletted), expected)


@given(st.integers(5, 120), st.integers(5, 120), st.sampled_from(["bilinear", "bicubic"]))
def test_crop_matches_torchvision(height, width, method):
    image = Image.fromarray(blotches(1, 0, 120)[0][:height, :width])
    expected = transforms.CenterCrop(28)(transforms.Resize(32, PILLOW_FILTERS[method])(image))
    got = ImageRecipe(28, 28, crop_fraction=0.875, interpolation=method).prepare(image)
    strip = max(height, width) > 12 * min(height, width)
    expected = image if (height, width) == (28, 28) else expected
    np.testing.assert_allclose(got, np.asarray(expected, int), atol=2 * strip)


@pytest.mark.parametrize("method", PILLOW_FILTERS)
@pytest.mark.parametrize("size", [(1600, 1200), (1081, 1921)])
def test_a_large_photo_matches_torchvision_but_for_rounding(size, method):
    image = Image.fromarray(noise(1, side=200)[0]).resize(size, Image.Resampling.BICUBIC)
    expected = transforms.CenterCrop(224)(transforms.Resize(256, PILLOW_FILTERS[method])(image))
    got = ImageRecipe(224, 224, crop_fraction=0.875, interpolation=method).prepare(image)
    difference = np.abs(got - np.asarray(expected, int))
    assert difference.max() <= 2 and difference.mean() < 0.005


def test_stretch_and_letterbox():
    wide = Image.fromarray(np.full((10, 40, 3), 200, np.uint8))
    assert (ImageRecipe(8, 8, resize="stretch").prepare(wide) == 200).all()
    boxed = ImageRecipe(8, 8, resize="letterbox").prepare(wide)
    assert boxed[:, 0, 0].tolist() == [0, 0, 0, 200, 200, 0, 0, 0]


def test_a_long_strip_is_cropped_without_scaling_all_of_it():
    strip = np.full((1, 2_000_000, 3), 9, np.uint8)
    assert (ImageRecipe(224, 224).prepare(strip) == 9).all()


@pytest.mark.parametrize(
    "array", [PIXELS / 255, PIXELS.transpose(2, 0, 1), np.dstack([PIXELS, PIXELS]), PIXELS[:0]]
)
def test_wrong_arrays_are_refused_with_both_shapes(array):
    with pytest.raises(InputError) as refusal:
        prepare(array)
    for part in ("uint8", "(height, width, 3)", str(array.dtype), str(array.shape)):
        assert part in str(refusal.value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = bytearray(encoded(Image.fromarray(PIXELS), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match="more than 128 million pixels"):
        prepare(content)


def test_sizes():
    assert (parse_size("224"), parse_size("640X480")) == ((224, 224), (640, 480))
    with pytest.raises(InputError, match="WIDTHxHEIGHT"):
        parse_size("640,480")


@pytest.mark.parametrize("size", [(640, 480), (131, 77), (20, 25), (64, 64)])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_opencv_filter_is_cv2s(size, channels):
    cv2 = need(importlib.util.find_spec("cv2"), "OpenCV") and importlib.import_module("cv2")
    image = np.random.default_rng(0).integers(0, 256, (*size[::-1], channels), np.uint8)
    ours = ImageRecipe(32, 40, channels, "stretch", interpolation="opencv").prepare(image)
    assert np.abs(ours - cv2.resize(image, (40, 32)).reshape(ours.shape).astype(int)).max() <= 1
