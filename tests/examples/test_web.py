import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from calibrate import calibrate
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector
from tests.pictures import noise, save_folder, stripes
from tests.tools import ROOT, need

WEB = ROOT / "examples/web"


def in_browser(model, files, screenshot=None):
    """The page's rows, after the model and the files are given to it."""
    chromium = need(shutil.which("chromium"), "Chromium")
    need(find_spec("playwright") and (WEB / "node_modules").exists(), "Playwright and npm packages")
    from playwright.sync_api import sync_playwright

    handler = partial(SimpleHTTPRequestHandler, directory=WEB)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.set_input_files("input", [model, *files])
        page.locator("tbody tr").nth(len(files) - 1).wait_for(timeout=120_000)
        rows = [row.locator("td").all_text_contents()[2:] for row in page.locator("tbody tr").all()]
        if screenshot:
            page.screenshot(path=screenshot)
        server.shutdown()
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {"crop_fraction": 0.8, "interpolation": "bicubic"},
        {"resize": "letterbox"},
        {"resize": "stretch", "crop_fraction": 1.15, "interpolation": "opencv"},
    ],
)
def test_the_page_gives_pythons_verdicts(module, tmp_path, options):
    network = export(
        module, tmp_path / "n.onnx", size=16, mean=CIFAR.mean, std=CIFAR.std, **options
    ).path
    standalone = calibrate(network, stripes(200, 1)).standalone
    larger = stripes(6, 3, side=50)[0]
    images = [*stripes(12, 2)[0], *noise(2), *larger[:3, :37], *larger[3:, :, :41]]
    files = sorted(save_folder(tmp_path / "images", images).iterdir())
    verdict, p_value, score, name = zip(*in_browser(standalone, files), strict=True)
    expected = Detector(network).detect_batch(files)
    assert list(map(float, score)) == pytest.approx(expected.score, abs=5e-3)
    assert list(map(float, p_value)) == pytest.approx(expected.p_value, abs=2 / 201)
    assert [word == "OOD" for word in verdict] == expected.is_ood.tolist()
    assert list(name) == expected.class_name.tolist()
