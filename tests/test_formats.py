"""Files of released format versions keep their verdicts, in this and in the edge install.

The files in fixtures/ stand for those that users have stored. Never write them again.
"""

import json
import os
import subprocess
import sys

import pytest

from calibrate import calibrate
from calibrate.methods import METHODS
from tests.pictures import stripes
from tests.tools import ROOT, edge_python, need

V1, V2 = ROOT / "tests/fixtures/v1", ROOT / "tests/fixtures/v2"
EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in (V1, V2)}
each_version = pytest.mark.parametrize("folder", [V1, V2], ids=["v1", "v2"])


# It stands for a C++ app, and so runs the file without oodgate.
IN_PLAIN_ONNXRUNTIME = """
import json, sys, numpy, onnxruntime
assert onnxruntime.__version__ == "1.17.0"
fields, images = ["label", "is_ood", "score", "p_value"], numpy.load(sys.argv[2])["images"]
columns = onnxruntime.InferenceSession(sys.argv[1]).run(fields, {"image": images})
print(json.dumps([dict(zip(fields, map(float, row))) for row in zip(*columns)]))
"""


@pytest.fixture(params=["this", "edge"])
def python(request):
    return sys.executable if request.param == "this" else edge_python()


def in_oldest_onnxruntime(path, folder=V1):
    python = need(os.environ.get("OODGATE_OLD_PYTHON"), "onnxruntime 1.17")
    command = [python, "-c", IN_PLAIN_ONNXRUNTIME, path, "images.npz"]
    return json.loads(subprocess.check_output(command, cwd=folder))


def verdicts(python, *arguments, folder=V1):
    command = [python, "-m", "runtime", *arguments, "--format", "jsonl"]
    return list(map(json.loads, subprocess.check_output(command, cwd=folder).splitlines()))


def assert_same(got, expected):
    for field, tolerance in {"label": 0, "is_ood": 0, "score": 2e-3, "p_value": 0.02}.items():
        wanted = pytest.approx([float(row[field]) for row in expected], rel=1e-4, abs=tolerance)
        assert [float(row[field]) for row in got] == wanted


@each_version
@pytest.mark.parametrize("scorer", METHODS)
def test_stored_calibrations(python, folder, scorer):
    arguments = ("net.onnx", "images.npz", "--calibration", f"{scorer}.ood.npz")
    assert_same(verdicts(python, *arguments, folder=folder), EXPECTED[folder][scorer])


@each_version
def test_stored_standalone(python, folder):
    got = verdicts(python, "fused.ood.onnx", "images.npz", folder=folder)
    assert_same(got, EXPECTED[folder]["fused"])


@pytest.mark.parametrize("name", ["net.onnx", "net.ood.onnx"])
def test_stored_reasons_and_alarms(python, name):
    folder = V2 / "taught"
    expected = json.loads((folder / "expected.json").read_text())
    got = verdicts(python, name, "images.npz", folder=folder)
    assert_same(got, expected["verdicts"])
    assert [row["reason"] for row in got] == [row["reason"] for row in expected["verdicts"]]
    alarms = verdicts(python, name, "images.npz", "--monitor", folder=folder)
    assert [[row["event"], row["reason"]] for row in alarms] == expected["alarms"]


def test_stored_site_threshold(python):
    arguments = ("fused.ood.onnx", "images.npz", "--calibration", "site.npz")
    assert_same(verdicts(python, *arguments, folder=V2), EXPECTED[V2]["site"])


@each_version
def test_stored_standalone_files_run_in_the_oldest_onnxruntime(folder):
    assert_same(in_oldest_onnxruntime("fused.ood.onnx", folder), EXPECTED[folder]["fused"])


@pytest.mark.parametrize("scorer", METHODS)
def test_new_standalone_files_run_in_the_oldest_onnxruntime(network, scorer):
    path = calibrate(network, stripes(100, 1), scorer=scorer).standalone
    assert_same(in_oldest_onnxruntime(path), verdicts(sys.executable, path, "images.npz"))
