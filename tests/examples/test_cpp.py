import os
import shutil
import subprocess

import numpy as np
import pytest

from runtime import Detector
from tests.pictures import noise, stripes
from tests.tools import ROOT, need


def test_cpp_gives_pythons_verdicts(calibrated, tmp_path):
    need(shutil.which("cmake") and os.environ.get("CMAKE_PREFIX_PATH"), "CMake and onnxruntime-cpp")
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", tmp_path], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    frames = np.concatenate([stripes(60, 2)[0], noise(5)])
    frames.tofile(tmp_path / "frames.raw")
    for rate in ([], ["0.3"]):
        arguments = [
            tmp_path / "detect",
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
