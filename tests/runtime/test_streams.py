"""Each frame of a stream, and each page of a file, gets a verdict of its own."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageSequence

from calibrate import calibrate
from runtime import Detector, InputError
from tests.pictures import noise, stripes

FRAMES = np.concatenate([stripes(37, 2)[0], noise(3)])


@pytest.fixture(scope="module")
def detector(calibrated):
    return Detector(calibrated)


def save_pages(path, frames=FRAMES, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, lossless=True, **options)
    return path


def one_array(_):
    buffer = FRAMES[0].copy()
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


def one_image(_):
    image = Image.new("RGB", (16, 16))
    for frame in FRAMES:
        image.paste(Image.fromarray(frame))
        yield image


def one_bytearray(_):
    buffer = bytearray()
    for frame in FRAMES:
        file = io.BytesIO()
        Image.fromarray(frame).save(file, "PNG")
        buffer[:] = file.getvalue()
        yield buffer


def one_file(folder):
    for frame in FRAMES:
        Image.fromarray(frame).save(folder / "latest.png")
        yield folder / "latest.png"


def closed_images(folder):
    for path in one_file(folder):
        with Image.open(path) as image:
            yield image


def turned_images(_):
    for frame in FRAMES:
        file, exif = io.BytesIO(), Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(np.rot90(frame)).save(file, "PNG", exif=exif)
        yield Image.open(file)


def image_sequence(folder):
    with Image.open(save_pages(folder / "stack.tif")) as image:
        yield from ImageSequence.Iterator(image)


@pytest.mark.parametrize(
    "stream",
    [one_array, one_image, one_bytearray, one_file, closed_images, turned_images, image_sequence],
)
def test_a_stream_may_put_each_frame_in_the_same_place(detector, tmp_path, stream):
    expected = pytest.approx(detector.detect_batch(FRAMES).score, abs=1e-3)
    assert detector.detect_batch(stream(tmp_path)).score == expected
    assert [verdict.score for _, verdict in detector.scan(stream(tmp_path))] == expected


def test_a_list_that_has_lost_its_frames_is_refused(detector, tmp_path):
    with Image.open(save_pages(tmp_path / "stack.tif")) as image:
        frames = list(ImageSequence.Iterator(image))
        for use in (detector.detect_batch, lambda data: list(detector.scan(data))):
            with pytest.raises(InputError, match="only its last frame"):
                use(frames)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_a_row_a_page(detector, calibrated, tmp_path, command, suffix):
    # These few colours survive a GIF's palette.
    frames = FRAMES // 64 * 64
    path = save_pages(tmp_path / f"stack.{suffix}", frames)
    for data in (path, tmp_path):
        out = command("runtime", calibrated, data, "--format", "jsonl")[1]
        rows = list(map(json.loads, out.splitlines()))
        assert [row["image"] for row in rows] == [f"{path}[{page}]" for page in range(40)]
        expected = detector.detect_batch(frames).score
        assert [row["score"] for row in rows] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="holds 40 pages"):
        detector.detect(path)


def test_a_stack_calibrates(network, tmp_path):
    path = save_pages(tmp_path / "stack.tif", stripes(60, 3)[0])
    assert calibrate(network, path, scorer="energy").images == 60


def test_a_cut_off_stack_is_never_passed_as_whole(detector, tmp_path):
    path = save_pages(tmp_path / "stack.tif")
    path.write_bytes(path.read_bytes()[:-300])
    assert any(isinstance(result, str) for _, result in detector.scan(path))


def test_a_phones_depth_map_is_not_a_page(detector, tmp_path):
    save_pages(tmp_path / "photo.jpg", FRAMES[:2], format="MPO")
    assert [name for name, _ in detector.scan(tmp_path)] == [str(tmp_path / "photo.jpg")]


def test_batches_of_grey_frames_are_read_and_other_layouts_refused(detector):
    grey = FRAMES[..., 0]
    expected = detector.detect_batch(np.repeat(grey[..., None], 3, axis=3)).score
    assert detector.detect_batch(grey).score == pytest.approx(expected, abs=1e-3)
    for one_input in (FRAMES[0].transpose(2, 0, 1), np.dstack([FRAMES[0], grey[0]])):
        with pytest.raises(InputError, match="one input"):
            detector.detect_batch(one_input)
