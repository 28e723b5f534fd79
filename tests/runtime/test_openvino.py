"""OpenVINO gives onnxruntime's verdicts, and no calibration is used in another arithmetic."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from calibrate import calibrate, evaluate, write_standalone
from calibrate.methods import METHODS
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector, InputError
from runtime.engine import open_vino
from runtime.engine.backend import Device
from runtime.engine.network import Network
from tests.pictures import SIDE, noise, stripes
from tests.tools import ROOT, in_new_home

CALIBRATION = stripes(100, seed=5)
IMAGES = np.concatenate([stripes(60, seed=6)[0], noise(10)])
QUICK = {"keep_normalisation": True, "device": "openvino"}


@pytest.fixture(autouse=True)
def without_bf16(monkeypatch):
    monkeypatch.setattr(open_vino, "_half_type", lambda core: None)


def pretend_bf16(monkeypatch):
    """The model is cut in two as for bf16, but both parts run in float32, as any processor can."""
    monkeypatch.setattr(open_vino, "_half_type", lambda core: "f32")


@pytest.fixture
def for_bf16(module, tmp_path):
    options = {"size": SIDE, "mean": CIFAR.mean, "std": CIFAR.std, "target": "openvino"}
    return export(module, tmp_path / "bf16.onnx", **options).path


def assert_agree(got, expected):
    spread = expected.score[:60].std()
    np.testing.assert_allclose(got.score, expected.score, atol=2e-3 * spread, rtol=2e-3)
    np.testing.assert_allclose(got.p_value, expected.p_value, atol=0.011)
    assert got.label.tolist() == expected.label.tolist()


@pytest.mark.parametrize("scorer", METHODS)
def test_every_scorer(network, scorer):
    standalone = calibrate(network, CALIBRATION, scorer=scorer, **QUICK).standalone
    expected = Detector(network).detect_batch(IMAGES)
    for path in (network, standalone):
        assert_agree(Detector(path, device="openvino").detect_batch(IMAGES), expected)


def test_frames_that_it_would_resize_differently_are_refused(network):
    with pytest.raises(InputError, match="Leave out --frame-size"):
        calibrate(network, CALIBRATION, frame_size=(64, 48), **QUICK)
    path = calibrate(network, CALIBRATION, scorer="energy", frame_size=(64, 48)).standalone
    with pytest.raises(InputError, match="without --frame-size"):
        Detector(path, device="openvino")


def test_nan_is_never_accepted_and_large_logits_do_not_overflow(tmp_path):
    torch.manual_seed(0)
    vectors = 300 * np.random.default_rng(0).normal(size=(100, 8)).astype(np.float32)
    network = export(nn.Linear(8, 3), tmp_path / "n.onnx").path
    path = calibrate(network, vectors, independent=True).standalone
    vectors[:3, 0] = np.nan, np.inf, -np.inf
    verdicts = Detector(path, device="openvino").detect_batch(vectors)
    assert verdicts.is_ood[:3].all()
    np.testing.assert_allclose(
        verdicts.score[3:], Detector(path).detect_batch(vectors).score[3:], atol=0.01
    )


def test_threads_and_pickles_share_a_detector(calibrated):
    detector = Detector(calibrated.with_suffix(".ood.onnx"), device="openvino", threads=1)
    expected = detector.detect_batch(IMAGES).score.tolist()
    with ThreadPoolExecutor(4) as pool:
        assert [verdict.score for verdict in pool.map(detector.detect, IMAGES)] == expected
    assert pickle.loads(pickle.dumps(detector)).detect_batch(IMAGES).score.tolist() == expected


def test_a_fork_fails_at_once_with_the_remedy(calibrated):
    detector, context = Detector(calibrated, device="openvino"), multiprocessing.get_context("fork")

    def child():
        with pytest.raises(InputError, match="spawn"):
            detector.detect(IMAGES[0])

    process = context.Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_tapped_batch_norms_rule_out_bf16(network, monkeypatch):
    pretend_bf16(monkeypatch)
    assert Network(network, Device("openvino")).backend.arithmetic == ""


def test_a_calibration_keeps_its_arithmetic(for_bf16, monkeypatch):
    network = for_bf16
    on_cpu = calibrate(network, CALIBRATION, keep_normalisation=True).standalone
    pretend_bf16(monkeypatch)
    for path in (network, on_cpu):
        in_float32 = Detector(path, device="openvino")._network
        assert in_float32.backend.arithmetic == in_float32.one_thread.backend.arithmetic == ""

    paths = network, calibrate(network, CALIBRATION, **QUICK).standalone
    assert_agree(*(Detector(path, device="openvino").detect_batch(IMAGES) for path in paths))
    with pytest.raises(InputError, match="Leave out --frame-size"):
        write_standalone(network, network.with_suffix(".ood.npz"), paths[1], frame_size=(64, 48))
    pickled = pickle.dumps(Detector(network, device="openvino"))
    monkeypatch.setattr(open_vino, "_half_type", lambda core: None)
    refusal = "calibrated in OpenVINO's bf16, and would run in fp32"
    for device in ("cpu", "openvino"):
        for path in paths:
            with pytest.raises(InputError, match=refusal):
                Detector(path, device=device)
        with pytest.raises(InputError, match=refusal):
            evaluate(network, check=IMAGES, device=device)
    with pytest.raises(InputError, match=refusal):
        pickle.loads(pickled)


def test_only_the_classifiers_body_runs_in_bf16(for_bf16, monkeypatch):
    network = for_bf16
    pretend_bf16(monkeypatch)
    path = calibrate(network, CALIBRATION, **QUICK).standalone
    got, expected = (Network(network, Device(name)).run(IMAGES) for name in ("openvino", "cpu"))
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-3, atol=1e-3)
    (body, _), (rest, rest_type) = Detector(path, device="openvino")._network.backend._stages
    in_body, in_rest = ([op.get_friendly_name() for op in g.get_ops()] for g in (body, rest))
    ours = ("ood/channels", "ood/picture", "ood/score", "logits")
    assert rest_type == "f32" and all(any(n.startswith(s) for n in in_rest) for s in ours)
    # The classifier's own pooling may have taken the name of the tap that it was merged with.
    assert sum(name.startswith(ours) for name in in_body) <= 1
    means = [op for op in rest.get_ops() if op.get_type_name() == "ReduceMean"]
    pools = [node for node in onnx.load(path).graph.node if node.op_type == "GlobalAveragePool"]
    assert len(means) >= sum(node.name.startswith(ours) for node in pools)
    assert sum(op.get_type_name() == "Convolution" for op in rest.get_ops()) == 1  # the picture's


@pytest.mark.parametrize("scorer", ["fused", "energy"])
def test_real_bf16_changes_the_body_alone(for_bf16, monkeypatch, scorer):
    network = for_bf16
    monkeypatch.undo()
    if not open_vino._half_type(open_vino.openvino_core()[0]):
        pytest.skip("needs a processor with bf16")
    got, exact = (Network(network, Device(name)).run(IMAGES) for name in ("openvino", "cpu"))
    np.testing.assert_allclose(got["picture"], exact["picture"], rtol=1e-3, atol=1e-3)
    assert 1e-4 < np.abs(got["latent"] - exact["latent"]).max() / exact["latent"].max() < 0.05
    paths = network, calibrate(network, CALIBRATION, scorer=scorer, **QUICK).standalone
    assert_agree(*(Detector(path, device="openvino").detect_batch(IMAGES) for path in paths))


@pytest.mark.parametrize(
    ("channels", "options"), [(3, {}), (3, {"bgr": True}), (1, {"mean": [0.4], "std": [0.2]})]
)
def test_the_image_keeps_its_channels_last(channels, options, tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(channels, 8, 3, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    options = {"size": (24, 16), "mean": CIFAR.mean, "std": CIFAR.std} | options
    path = export(nn.Sequential(*layers, nn.Linear(8, 3)), tmp_path / "n.onnx", **options).path
    ours, exact = (Network(path, Device(name)) for name in ("openvino", "cpu"))
    images = np.random.default_rng(0).integers(0, 256, (2, *ours.recipe.shape), np.uint8)
    for name, expected in exact.run(images).items():
        np.testing.assert_allclose(ours.run(images)[name], expected, rtol=1e-3, atol=1e-3)
    ((whole, _),) = ours.backend._stages
    transposes = [op for op in whole.get_ops() if op.get_type_name() == "Transpose"]
    assert [op.get_element_type().get_type_name() for op in transposes] == ["f32", "f32"]


def test_int8_needs_the_engine_that_calibrated_it(module, tmp_path):
    options = {"size": SIDE, "mean": CIFAR.mean, "std": CIFAR.std, "precision": "int8"}
    network = export(module, tmp_path / "n.onnx", data=CALIBRATION[0], **options).path
    for device, other in (("openvino", "cpu"), ("cpu", "openvino")):
        path = calibrate(network, CALIBRATION, keep_normalisation=True, device=device).standalone
        flags = Detector(path, device=device).detect_batch(IMAGES).is_ood
        assert flags[60:].all() and flags[:60].mean() < 0.25
        with pytest.raises(
            InputError, match=f"calibrate again on this machine with --device {other}"
        ):
            Detector(path, device=other)


def test_no_telemetry_is_loaded(calibrated, tmp_path):
    program = (
        "import sys, numpy, runtime;"
        "runtime.Detector(sys.argv[1], device='openvino').detect(numpy.zeros((9, 9), 'uint8'));"
        "print([name for name in sys.modules if name.startswith('openvino_telemetry')])"
    )
    arguments = [sys.executable, "-c", program, calibrated]
    assert subprocess.check_output(arguments, env=in_new_home(tmp_path), cwd=ROOT).strip() == b"[]"
    assert list((tmp_path / "home").iterdir()) == []


def test_bgr_frames_of_the_networks_size_need_no_resize(network):
    path = calibrate(network, CALIBRATION, frame_bgr=True, **QUICK).standalone
    expected = Detector(network).detect_batch(IMAGES)
    assert_agree(Detector(path, device="openvino").detect_batch(IMAGES), expected)
