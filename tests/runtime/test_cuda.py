"""The GPU gives the CPU's verdicts. These tests need onnxruntime-gpu and an NVIDIA GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from calibrate import calibrate
from calibrate.methods import METHODS
from export import export
from export.options import CIFAR
from runtime import Detector, InputError
from tests.pictures import SIDE, noise, stripes

pytestmark = pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs CUDA"
)

CALIBRATION = stripes(100, seed=5)
IMAGES = np.concatenate([stripes(140, seed=6)[0], noise(10)])


def assert_agree(path, tolerance=2e-3):
    expected, got = (Detector(path, device=d).detect_batch(IMAGES) for d in ("cpu", "cuda"))
    spread = expected.score[:140].std()
    np.testing.assert_allclose(got.score, expected.score, atol=tolerance * spread, rtol=tolerance)
    assert np.mean(got.is_ood == expected.is_ood) > 0.98
    assert np.mean(got.label == expected.label) > 0.98


@pytest.mark.parametrize("scorer", METHODS)
def test_every_scorer(network, scorer):
    assert_agree(calibrate(network, CALIBRATION, scorer=scorer, device="cuda").standalone)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("fp16", 0.2)])
def test_the_cuda_target(module, tmp_path, precision, tolerance):
    options = {"size": SIDE, "mean": CIFAR.mean, "std": CIFAR.std, "precision": precision}
    network = export(module, tmp_path / "n.onnx", target="cuda", **options).path
    assert_agree(calibrate(network, CALIBRATION).standalone, tolerance)
    assert_agree(network, tolerance)


@pytest.mark.parametrize("version", ["1.29.0", onnxruntime.__version__])
def test_detectors_threads_and_batch_sizes_mix(calibrated, monkeypatch, version):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    expected = Detector(calibrated).detect_batch(IMAGES).score
    first = Detector(calibrated.with_suffix(".ood.onnx"), device="cuda")
    detectors = [first, Detector(calibrated, device="cuda"), pickle.loads(pickle.dumps(first))]

    def check(turn):
        rows = slice(turn % 70, turn % 70 + 1 + turn**2 % 71)
        got = detectors[turn % 3].detect_batch(IMAGES[rows]).score
        np.testing.assert_allclose(got, expected[rows], atol=2e-3 * expected.std())

    with ThreadPoolExecutor(6) as pool:
        elsewhere = pool.map(check, range(300))
        for turn in range(100):
            check(turn)
        assert len(list(elsewhere)) == 300


def test_a_gpu_that_is_not_there_is_an_error(calibrated):
    with pytest.raises(InputError, match="cuda:99"):
        Detector(calibrated, device="cuda:99")
