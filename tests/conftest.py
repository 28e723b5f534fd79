import importlib
import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import settings

from benchmarks.train import as_floats, train
from calibrate import calibrate
from export import export
from export.architectures.cifar import DenseNet
from export.preprocessing.presets import CIFAR
from tests.pictures import CLASSES, SIDE, stripes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_timings():
    """Export times an int8 network, and no test may depend on the clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("export.reduced.best_seconds", lambda *_: [1, 1])
        yield


@pytest.fixture(scope="session")
def module():
    """Tests must pass with room for any seed. OODGATE_TEST_SEED tries another."""
    seed = int(os.environ.get("OODGATE_TEST_SEED", 0))
    torch.manual_seed(seed)
    images, labels = stripes(2048, seed=100 + seed)
    # As in real training, or a dimmed image would rightly be unfamiliar.
    gains = np.random.default_rng(seed).uniform(0.45, 1.4, (len(images), 1, 1, 1))
    images = np.clip(images * gains, 0, 255).astype(np.uint8)
    inputs = as_floats(torch.from_numpy(images), CIFAR.mean, CIFAR.std)
    return train(DenseNet(1, 6, (12, 16, 20), 4), inputs, torch.from_numpy(labels), epochs=8)


@pytest.fixture(scope="session")
def calibrated(module, tmp_path_factory):
    """The path of a network with its calibration beside it. Tests must not change them."""
    path = tmp_path_factory.mktemp("calibrated") / "net.onnx"
    export(module, path, size=SIDE, mean=CIFAR.mean, std=CIFAR.std, classes=CLASSES)
    calibrate(path, stripes(400, seed=1))
    return path


@pytest.fixture
def network(calibrated, tmp_path):
    """A copy of that network, not calibrated."""
    return shutil.copy(calibrated, tmp_path / "net.onnx")


@pytest.fixture
def command(capsys):
    """Runs `python -m NAME ...` in this process, and returns (status, stdout, stderr)."""

    def run(name, *arguments):
        capsys.readouterr()
        status = importlib.import_module(f"{name}.__main__").main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run
