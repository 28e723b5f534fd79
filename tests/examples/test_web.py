import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from calibrate import calibrate
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector
from tests.browser import PHONE, chromium, fits_the_width
from tests.pictures import noise, save_folder, stripes
from tests.tools import ROOT, need

WEB = ROOT / "examples/web"


@pytest.fixture(scope="module")
def site():
    need((WEB / "node_modules").exists(), "the example's npm packages")
    handler = partial(SimpleHTTPRequestHandler, directory=WEB)
    with chromium() as browser, ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield browser.new_context(viewport=PHONE), f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(site):
    context, address = site
    page = context.new_page()
    page.set_default_timeout(120_000)
    page.goto(address)
    yield page
    page.close()


@pytest.fixture
def standalone(calibrated):
    return calibrated.with_suffix(".ood.onnx")


def give(page, *files, rows):
    """Choose the files, and return the page's rows once there are `rows` and none is waiting."""
    page.set_input_files("input", files)
    page.wait_for_function(f"document.querySelectorAll('li:not(.waiting)').length == {rows}")
    return [row.locator("p").all_text_contents() for row in page.locator("li").all()]


def assert_as_python(rows, expected):
    verdict, name, figures, _ = zip(*rows, strict=True)
    p_value, score = np.array([re.findall(r"-?[\d.]+\d", text) for text in figures], float).T
    assert score == pytest.approx(expected.score, abs=5e-3)
    assert p_value == pytest.approx(expected.p_value, abs=2 / 201)
    assert list(verdict) == [f"Flagged: {v.reason}" if v.is_ood else "Accepted" for v in expected]
    assert list(name) == expected.class_name.tolist()


def alert(page, text):
    page.locator("[role=alert]", has_text=text).wait_for()


@pytest.mark.parametrize(
    "options",
    [
        {"crop_fraction": 0.8, "interpolation": "bicubic"},
        {"resize": "letterbox"},
        {"resize": "stretch", "crop_fraction": 1.15, "interpolation": "opencv"},
    ],
)
def test_the_page_gives_pythons_verdicts(page, module, tmp_path, options):
    network = export(
        module, tmp_path / "n.onnx", size=16, mean=CIFAR.mean, std=CIFAR.std, **options
    ).path
    standalone = calibrate(network, stripes(200, 1), keep_normalisation=True).standalone
    larger = stripes(6, 3, side=50)[0]
    images = [*stripes(12, 2)[0], *noise(2), *larger[:3, :37], *larger[3:, :, :41]]
    files = sorted(save_folder(tmp_path / "images", images).iterdir())
    rows = give(page, standalone, *files, rows=len(files))
    assert_as_python(rows, Detector(network).detect_batch(files))


def test_every_exif_orientation_gives_pythons_verdict(page, standalone, tmp_path):
    picture, files = Image.fromarray(stripes(2, 3, side=24)[0][1, :20]), []
    for suffix in ("webp", "png"):
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif[0x0112] = orientation
            files.append(tmp_path / f"{orientation}.{suffix}")
            picture.save(files[-1], exif=exif, lossless=True)
    expected = Detector(standalone).detect_batch(files)
    assert len(set(expected.score.round(2))) == 8
    assert_as_python(give(page, standalone, *files, rows=len(files)), expected)


def test_files_in_any_order_and_again(page, calibrated, standalone, tmp_path):
    files = sorted(save_folder(tmp_path / "images", [*stripes(1, 2)[0], *noise(1)]).iterdir())
    expected = Detector(standalone).detect_batch(files)
    page.set_input_files("input", files)
    page.get_by_text("Waiting for a detector.").nth(1).wait_for()
    assert_as_python(give(page, standalone, rows=2), expected)
    page.set_input_files("input", calibrated)
    alert(page, "not a standalone image detector")
    assert page.get_by_role("status").text_content() == "Using net.ood.onnx."
    assert_as_python(give(page, *files, rows=4)[:2], expected)
    # Playwright sends a change even for the same files, which a browser does only if they are gone.
    assert page.input_value("input") == ""


def test_bad_files_say_what_to_do_and_all_is_in_view(page, standalone, tmp_path):
    content = standalone.read_bytes()
    for name, damaged in {
        "cut.ood.onnx": content[: len(content) // 2],
        "text.onnx": b"These are my notes.",
        "flipped.ood.onnx": content[:5000] + bytes([content[5000] ^ 1]) + content[5001:],
    }.items():
        (tmp_path / name).write_bytes(damaged)
        page.set_input_files("input", tmp_path / name)
        alert(page, f"{name}: This file is cut off or damaged")
    (tmp_path / "notes.txt").write_text("These are my notes.")
    Image.fromarray(noise(1)[0]).save(photo := tmp_path / f"{'long_name_' * 12}.png")
    rows = give(page, standalone, tmp_path / "notes.txt", photo, rows=2)
    assert "Choose a JPEG, PNG or WebP" in rows[0][0] and rows[1][0] == "Flagged: noisy"
    assert page.get_by_role("alert").text_content() == "" and fits_the_width(page)
    for part in ("li.error .verdict", "li.flagged .class"):
        box = page.locator(part).bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"] and box["y"] < PHONE["height"]


def test_the_download_is_announced_and_may_be_tried_again(page, standalone):
    held = []
    page.route("**/*.wasm", lambda route: held.append(route))
    with page.expect_request("**/*.wasm"):
        page.set_input_files("input", standalone)
    assert "Downloading onnxruntime" in page.get_by_role("status").text_content()
    held[0].abort()
    alert(page, "Check the connection")
    page.unroute("**/*.wasm")
    page.set_input_files("input", standalone)
    page.get_by_text("Using net.ood.onnx.").wait_for()


def test_opened_as_a_file_it_says_how_to_serve_it(page):
    page.goto((WEB / "index.html").as_uri())
    alert(page, "python -m http.server")
    assert page.is_disabled("input") and fits_the_width(page)
