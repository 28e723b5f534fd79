"""The GPU gives the CPU's verdicts. These tests need onnxruntime-gpu and an NVIDIA GPU."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import timm
from torch import nn

from calibrate import calibrate
from calibrate.methods import METHODS
from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector, InputError
from tests.pictures import SIDE, noise, stripes

pytestmark = pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs CUDA"
)

CALIBRATION = stripes(100, seed=5)
IMAGES = np.concatenate([stripes(140, seed=6)[0], noise(10)])
EXACT, TF32, HALF = 2e-3, 0.05, 0.2  # of the inliers' spread


def assert_agree(path, tolerance, images=IMAGES):
    expected, got = (Detector(path, device=d).detect_batch(images) for d in ("cpu", "cuda"))
    spread = expected.score[:140].std()
    np.testing.assert_allclose(got.score, expected.score, atol=tolerance * spread, rtol=tolerance)
    assert np.mean(np.abs(got.p_value - expected.p_value)) < tolerance
    assert np.mean(got.label == expected.label) > 0.98


@pytest.fixture(scope="module")
def for_cuda(module, tmp_path_factory):
    @functools.cache
    def network(**options):
        path = tmp_path_factory.mktemp("cuda") / "n.onnx"
        return export(
            module, path, size=SIDE, mean=CIFAR.mean, std=CIFAR.std, target="cuda", **options
        ).path

    return network


@pytest.mark.parametrize("scorer", METHODS)
def test_every_scorer(network, for_cuda, scorer):
    for path, tolerance in ((network, EXACT), (for_cuda(), TF32)):
        assert_agree(
            calibrate(path, CALIBRATION, scorer=scorer, device="cuda").standalone, tolerance
        )
        assert_agree(path, tolerance)


def test_a_transformer(tmp_path):
    module = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=4)
    network = export(module, tmp_path / "n.onnx", size=32, target="cuda").path
    result = calibrate(network, CALIBRATION[0], independent=True, keep_normalisation=True)
    assert_agree(result.standalone, HALF)


def test_int8_is_refused_with_a_remedy(module, tmp_path):
    network = export(module, tmp_path / "n.onnx", size=SIDE, precision="int8", data=IMAGES).path
    calibrate(network, CALIBRATION, scorer="energy", keep_normalisation=True)
    with pytest.raises(InputError, match="providers="):
        Detector(network, device="cuda")
    mixed = Detector(network, providers=["CUDAExecutionProvider"]).detect_batch(IMAGES)
    assert np.mean(mixed.label == Detector(network).detect_batch(IMAGES).label) > 0.9


def test_half_precision(for_cuda):
    assert_agree(calibrate(for_cuda(precision="fp16"), CALIBRATION).standalone, HALF)


@pytest.mark.parametrize(
    "options", [{"crop_fraction": 0.875}, {"resize": "letterbox", "interpolation": "bicubic"}]
)
def test_raw_frames(for_cuda, options):
    path = calibrate(for_cuda(**options), CALIBRATION, frame_size=(64, 48), frame_bgr=True)
    assert_agree(path.standalone, TF32, stripes(140, 8, side=64)[0][:, :48])


def test_frames_that_only_a_cpu_can_resize_are_refused(network):
    path = calibrate(network, CALIBRATION, scorer="energy", frame_size=(64, 48)).standalone
    with pytest.raises(InputError, match="--target cuda"):
        Detector(path, device="cuda")


@pytest.mark.parametrize("classes", [3, 1000])
def test_nan_is_never_accepted(tmp_path, classes):
    vectors = np.random.default_rng(0).normal(size=(100, 8)).astype(np.float32)
    network = export(nn.Linear(8, classes), tmp_path / "n.onnx", target="cuda").path
    detector = Detector(calibrate(network, vectors, independent=True).standalone, device="cuda")
    vectors[:3, 0] = np.nan, np.inf, -np.inf
    verdicts = detector.detect_batch(vectors)
    assert verdicts.is_ood[:3].all() and verdicts.is_ood.mean() < 0.2
    assert detector.detect(vectors[0]).is_ood


@pytest.mark.parametrize("version", ["1.29.0", onnxruntime.__version__])
def test_detectors_threads_and_batch_sizes_mix(calibrated, monkeypatch, version):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    expected = Detector(calibrated).detect_batch(IMAGES).score
    first = Detector(calibrated.with_suffix(".ood.onnx"), device="cuda")
    detectors = [first, Detector(calibrated, device="cuda"), pickle.loads(pickle.dumps(first))]

    def check(turn):
        rows = slice(turn % 70, turn % 70 + 1 + turn**2 % 71)
        got = detectors[turn % 3].detect_batch(IMAGES[rows]).score
        np.testing.assert_allclose(got, expected[rows], atol=EXACT * expected.std())

    with ThreadPoolExecutor(6) as pool:
        elsewhere = pool.map(check, range(300))
        for turn in range(100):
            check(turn)
        assert len(list(elsewhere)) == 300


def test_a_gpu_that_is_not_there_is_an_error(calibrated):
    with pytest.raises(InputError, match="cuda:99"):
        Detector(calibrated, device="cuda:99")
