"""16-bit files give the picture that the camera saw, however many of the bits it fills."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from calibrate import calibrate
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector, InputError
from runtime.inputs.recipes import ImageRecipe
from tests.pictures import stripes

COLOUR = stripes(1, 0)[0][0]
GREY = COLOUR[..., :1]


def deepened(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def png(values, significant=None):
    """Written out by hand, since Pillow writes neither 16-bit colour nor sBIT."""
    height, width, channels = values.shape
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, 16, 2 if channels == 3 else 0))]
    if significant:
        chunks.append((b"sBIT", bytes([significant] * channels)))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )


def tiff(values, order="<", compressed=False, more_tags=None):
    height, width, channels = values.shape
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if compressed else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 273: 8, 277: channels}
    tags |= {262: 2 if channels == 3 else 1, 278: height, 279: len(data)} | (more_tags or {})
    entries = [struct.pack(f"{order}HHIH2x", tag, 3, 1, tags[tag]) for tag in sorted(tags)]
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


def ppm(values, white=65535):
    header = f"P{6 if values.shape[2] == 3 else 5} 16 16 {white}\n"
    return header.encode() + values.astype(">u2").tobytes()


def assert_reads_as(source, pixels, bit_depth=None):
    got = ImageRecipe(16, 16, bit_depth=bit_depth).prepare(source)
    np.testing.assert_array_equal(got, np.broadcast_to(pixels, (16, 16, 3)))


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(
    "write",
    [png, tiff, lambda v: tiff(v, ">"), lambda v: tiff(v, compressed=True), ppm],
    ids=["png", "tiff", "big-endian tiff", "compressed tiff", "ppm"],
)
def test_the_recipes_depth_scales_files_images_and_arrays(write, bits, pixels):
    values = deepened(pixels, bits)
    for source in (write(values), Image.open(io.BytesIO(write(values))), values):
        assert_reads_as(source, pixels, bits)


@pytest.mark.parametrize("pixels", [GREY, COLOUR, GREY // 20], ids=["grey", "colour", "dark"])
@pytest.mark.parametrize("recipe_depth", [None, 10])
def test_a_depth_that_the_file_states_is_honoured(pixels, recipe_depth):
    sensor_noise = np.random.default_rng(0).integers(0, 6, pixels.shape)
    low = np.minimum(deepened(pixels, 12) + sensor_noise, 4095)
    for content in (
        png(low, significant=12),
        png(np.rint(low / 4095 * 65535), significant=12),  # scaled up, as the standard asks
        tiff(low, more_tags={281: 4095}),
        ppm(low, white=4095),
    ):
        assert_reads_as(content, pixels, recipe_depth)


def test_white_is_zero_reads_as_a_viewer_shows_it():
    assert_reads_as(tiff(65535 - deepened(GREY, 16), more_tags={262: 0}), GREY)
    assert_reads_as(tiff(4095 - deepened(GREY, 12), more_tags={262: 0}), GREY, 12)


def test_values_beyond_the_depth_and_unexplained_arrays_are_refused():
    with pytest.raises(InputError, match="--bit-depth 10, which ends at 1023"):
        ImageRecipe(16, 16, bit_depth=10).prepare(png(deepened(GREY, 12)))
    with pytest.raises(InputError, match="--bit-depth"):
        ImageRecipe(16, 16).prepare(deepened(GREY, 12))


def test_colours_whose_low_bits_cannot_be_read_are_refused():
    numbers = " ".join(map(str, deepened(COLOUR, 12).ravel()))
    with pytest.raises(InputError, match="reads only 8"):
        ImageRecipe(16, 16, bit_depth=12).prepare(f"P3 16 16 65535 {numbers}".encode())


def test_calibration_asks_for_the_depth_and_the_files_keep_it(module, network, tmp_path):
    images, folder = stripes(60, 3)[0], tmp_path / "images"
    folder.mkdir()
    for index, image in enumerate(images):
        (folder / f"{index:02}.png").write_bytes(png(deepened(image, 12)))
    with pytest.raises(InputError, match="likely --bit-depth 12"):
        calibrate(network, folder)

    export(module, network, size=16, mean=CIFAR.mean, std=CIFAR.std, bit_depth=12)
    for path in (network, calibrate(network, folder, frame_bgr=True).standalone):
        detector = Detector(path)
        scores = [verdict.score for _, verdict in detector.scan(folder)]
        assert scores == pytest.approx(detector.detect_batch(images).score, abs=1e-3)
