import os
import shutil
import subprocess

import numpy as np
import pytest

from calibrate import calibrate
from runtime import Detector
from tests.pictures import noise, stripes
from tests.tools import ROOT, in_new_home, need


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    need(shutil.which("cmake") and os.environ.get("CMAKE_PREFIX_PATH"), "CMake and onnxruntime-cpp")
    folder = tmp_path_factory.mktemp("cpp")
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", folder], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "detect"


def test_cpp_names_the_files_channel_order_and_sends_no_telemetry(detect, network, tmp_path):
    standalone = calibrate(network, stripes(60, 1), scorer="energy", frame_bgr=True).standalone
    stripes(2, 2)[0].tofile(tmp_path / "frames.raw")
    arguments = [detect, standalone, tmp_path / "frames.raw"]
    done = subprocess.run(arguments, capture_output=True, text=True, env=in_new_home(tmp_path))
    assert done.returncode == 0 and "-s 16x16 -pix_fmt bgr24" in done.stderr
    assert list((tmp_path / "home").iterdir()) == []


def test_cpp_gives_pythons_verdicts(detect, calibrated, tmp_path):
    frames = np.concatenate([stripes(60, 2)[0], noise(5)])
    frames.tofile(tmp_path / "frames.raw")
    for rate in ([], ["0.3"]):
        arguments = [
            detect,
            calibrated.with_suffix(".ood.onnx"),
            tmp_path / "frames.raw",
        ]
        lines = subprocess.check_output([*arguments, *rate], text=True).splitlines()[1:]
        verdict, p_value, score, _, name = zip(*(line.split("\t") for line in lines), strict=True)
        expected = Detector(calibrated, false_alarm_rate=float(*rate or [0.05])).detect_batch(
            frames
        )
        assert list(map(float, score)) == pytest.approx(expected.score, abs=2e-3)
        assert list(map(float, p_value)) == pytest.approx(expected.p_value, abs=2 / 401)
        assert [word == "OOD" for word in verdict] == expected.is_ood.tolist()
        assert list(name) == expected.class_name.tolist()
