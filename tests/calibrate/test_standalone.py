"""The standalone file, run by onnxruntime alone, gives Detector's verdicts."""

import numpy as np
import onnx
import onnxruntime
import pytest

from calibrate import calibrate, write_standalone
from calibrate.methods import METHODS
from export import export
from export.options import CIFAR
from runtime import Detector, InputError
from runtime.calibration_file import load_calibration
from runtime.network import Network
from tests.pictures import noise, stripes

CALIBRATION = stripes(100, seed=5)
IMAGES = np.concatenate([stripes(200, seed=6)[0], noise(10)])


def run(path, images):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return dict(
        zip(
            (o.name for o in session.get_outputs()),
            session.run(None, {"image": images}),
            strict=True,
        )
    )


@pytest.mark.parametrize("scorer", METHODS)
def test_parity(network, scorer):
    result = calibrate(network, CALIBRATION, scorer=scorer)
    model = onnx.load(result.standalone)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    got, expected = run(result.standalone, IMAGES), Detector(network).detect_batch(IMAGES)
    spread = load_calibration(result.calibration, Network(network)).threshold.scores.std()
    np.testing.assert_allclose(got["score"], expected.score, atol=1e-3 * spread, rtol=1e-5)
    np.testing.assert_allclose(got["p_value"], expected.p_value, atol=2 / 101)
    np.testing.assert_allclose(got["confidence"], expected.confidence, atol=1e-5)
    np.testing.assert_array_equal(got["label"], expected.label)
    np.testing.assert_array_equal(got["is_ood"], got["p_value"].astype(float) <= 0.05)
    tapped = any(node.name.startswith("ood/taps") for node in model.graph.node)
    assert tapped == ("bn_std" in got) == scorer.startswith(("fused", "bn-"))


@pytest.mark.parametrize("scorer", ["fused", "msp", "knn", "bn-logistic"])
def test_nan_is_never_accepted(network, scorer):
    model = onnx.load(calibrate(network, CALIBRATION, scorer=scorer).standalone)
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "ood.head.bias")
    bias.CopyFrom(onnx.numpy_helper.from_array(np.float32([0, np.nan, 0, 0]), bias.name))
    assert run(model.SerializeToString(), IMAGES[:20])["is_ood"].all()


@pytest.mark.parametrize(
    ("options", "size", "bgr"),
    [
        ({"crop_fraction": 0.875}, (64, 48), False),
        ({"interpolation": "bicubic"}, (37, 90), True),
        ({"resize": "letterbox"}, (64, 48), False),
        ({"resize": "stretch", "interpolation": "bicubic"}, (12, 40), False),
        ({"resize": "stretch", "interpolation": "nearest"}, (64, 48), False),
        ({}, None, True),
    ],
)
@pytest.mark.parametrize("target", ["x86", "cuda"])
def test_raw_frames_score_as_files_do(module, tmp_path, options, size, bgr, target):
    options = options | {"target": target}
    network = export(
        module, tmp_path / "n.onnx", size=16, mean=CIFAR.mean, std=CIFAR.std, **options
    ).path
    path = calibrate(
        network, CALIBRATION, scorer="energy", frame_size=size, frame_bgr=bgr
    ).standalone
    width, height = size or (16, 16)
    frames = stripes(20, 8, side=max(width, height))[0][:, :height, :width]
    raw = run(path, np.ascontiguousarray(frames[..., ::-1] if bgr else frames))["score"]
    np.testing.assert_allclose(raw, Detector(network).detect_batch(frames).score, atol=0.08)
    np.testing.assert_allclose(Detector(path).detect_batch(frames).score, raw, atol=1e-4)
    with pytest.raises(InputError, match=f"takes {width}x{height} frames"):
        Detector(path).detect(noise(1, side=20)[0])


def test_a_cuda_network_calibrated_on_a_cpu_gets_a_note(module, network, tmp_path):
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "target": "cuda"}
    for path, noted in (
        (export(module, tmp_path / "c.onnx", **options).path, True),
        (network, False),
    ):
        notes = calibrate(path, CALIBRATION, scorer="energy").notes
        assert any("--device cuda" in note for note in notes) == noted


def test_a_file_that_disagrees_is_not_written(network, monkeypatch):
    monkeypatch.setattr("calibrate.graph_ops.GraphOps.log_sum_exp", lambda self, x: self.max(x))
    with pytest.raises(InputError, match="differ from NumPy's"):
        calibrate(network, CALIBRATION, scorer="energy")
    assert list(network.parent.iterdir()) == [network]


def test_a_saved_calibration_compiles(calibrated, tmp_path):
    detector = Detector(calibrated, false_alarm_rate=0.3)
    detector.save(tmp_path / "site.npz")
    write_standalone(calibrated, tmp_path / "site.npz", tmp_path / "site.onnx")
    flags = run(tmp_path / "site.onnx", IMAGES)["is_ood"]
    assert np.mean(flags == detector.detect_batch(IMAGES).is_ood) > 0.99 and flags.mean() > 0.2
