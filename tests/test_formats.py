"""Files of released format versions keep their verdicts, in this and in the oldest runtime.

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
from tests.tools import ROOT, need

V1, V2 = ROOT / "tests/fixtures/v1", ROOT / "tests/fixtures/v2"
EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in (V1, V2)}
each_version = pytest.mark.parametrize("folder", [V1, V2], ids=["v1", "v2"])


@pytest.fixture(params=["this", "oldest"])
def python(request):
    if request.param == "this":
        return sys.executable
    return need(os.environ.get("OODGATE_EDGE_PYTHON"), "Python 3.10 with onnxruntime 1.17")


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


@pytest.mark.parametrize("scorer", METHODS)
def test_new_standalone_files_run_in_the_oldest_runtime(network, scorer):
    oldest = need(os.environ.get("OODGATE_EDGE_PYTHON"), "Python 3.10 with onnxruntime 1.17")
    path = calibrate(network, stripes(100, 1), scorer=scorer).standalone
    assert_same(verdicts(oldest, path, "images.npz"), verdicts(sys.executable, path, "images.npz"))
