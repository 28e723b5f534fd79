import os
import shutil
import subprocess

import numpy as np
import pytest

from calibrate import calibrate
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector, Monitor
from tests.pictures import SIDE, noise, stripes, with_outliers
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
        rows = (line.split("\t") for line in lines)
        verdict, p_value, score, _, name, reason, _ = zip(*rows, strict=True)
        expected = Detector(calibrated, false_alarm_rate=float(*rate or [0.05])).detect_batch(
            frames
        )
        assert list(map(float, score)) == pytest.approx(expected.score, abs=2e-3)
        assert list(map(float, p_value)) == pytest.approx(expected.p_value, abs=2 / 401)
        assert [word == "OOD" for word in verdict] == expected.is_ood.tolist()
        assert list(name) == expected.class_name.tolist()
        assert list(reason) == expected.reason.tolist()


def test_cpp_gives_the_monitors_outlier_alarm(detect, calibrated, tmp_path):
    frames = np.repeat(with_outliers(stripes(500, 2)[0], start=50, stop=170), 2, axis=0)
    frames.tofile(tmp_path / "frames.raw")
    standalone = calibrated.with_suffix(".ood.onnx")
    lines = subprocess.check_output([detect, standalone, tmp_path / "frames.raw"], text=True)
    monitor = Monitor(Detector(standalone))
    expected = ["on" if monitor.update(frame).alarm else "off" for frame in frames]
    assert [line.split("\t")[-1] for line in lines.splitlines()[1:]] == expected
    assert "on" in expected and expected[-1] == "off"


def test_cpp_opens_a_file_of_version_1(detect, tmp_path):
    folder = ROOT / "tests/fixtures/v1"
    np.load(folder / "images.npz")["images"].tofile(tmp_path / "frames.raw")
    lines = subprocess.check_output([detect, folder / "fused.ood.onnx", tmp_path / "frames.raw"])
    expected = [
        v.reason for _, v in Detector(folder / "fused.ood.onnx").scan(folder / "images.npz")
    ]
    assert [line.split("\t")[5] for line in lines.decode().splitlines()[1:]] == expected
    assert set(expected) == {"", "unfamiliar"}


def test_cpp_refuses_a_calibration_of_another_arithmetic(detect, module, tmp_path, monkeypatch):
    options = {"size": SIDE, "mean": CIFAR.mean, "std": CIFAR.std, "target": "openvino"}
    network = export(module, tmp_path / "n.onnx", **options).path
    monkeypatch.setattr("runtime.engine.open_vino._half_type", lambda core: "f32")
    standalone = calibrate(network, stripes(60, 1), scorer="energy", device="openvino").standalone
    stripes(2, 2)[0].tofile(tmp_path / "frames.raw")
    done = subprocess.run([detect, standalone, tmp_path / "frames.raw"], capture_output=True)
    assert done.returncode == 1 and b"--device cpu" in done.stderr and not done.stdout
