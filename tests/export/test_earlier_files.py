"""Exporting under an old name leaves nothing stale, and loses nothing."""

import errno
import shutil

import pytest
import torch

from export import export
from export.preprocessing.presets import CIFAR
from runtime import Detector
from tests.pictures import CLASSES, stripes

SAME = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "classes": CLASSES}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(calibrated, tmp_path):
    return shutil.copytree(calibrated.parent, tmp_path / "work")


def test_the_earlier_detector_moves_aside_and_still_works(module, calibrated, folder, command):
    torch.save(module.state_dict(), folder / "net.pt")
    status, out, _ = command("export", folder / "net.pt", "--size", 16)
    assert status == 0 and f"to {folder / 'net.replaced-1'}" in out
    assert {path.name for path in folder.iterdir()} == {"net.pt", "net.onnx", "net.replaced-1"}
    assert contents(folder / "net.replaced-1") == contents(calibrated.parent)
    image = stripes(1, 0)[0][0]
    moved = Detector(folder / "net.replaced-1/net.onnx")
    assert moved.detect(image) == Detector(calibrated).detect(image)

    shutil.copy(calibrated.with_suffix(".ood.onnx"), folder)
    assert "net.replaced-2" in export(folder / "net.pt", size=20).notes[-1]


def test_the_same_network_keeps_its_calibration(module, calibrated, folder):
    assert export(module, folder / "net.onnx", **SAME).notes == []
    assert contents(folder) == contents(calibrated.parent)


def test_a_failed_write_puts_the_earlier_files_back(module, calibrated, folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        export(module, folder / "net.onnx", size=20)
    assert contents(folder) == contents(calibrated.parent)
