"""The commands work with exactly the minimum versions that pyproject.toml declares.

They run from the wheel that .ci/old-environments has installed, and this environment checks what
they write.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from packaging.version import Version
from PIL import ExifTags, Image
from safetensors.torch import save_file
from torch import nn

from export.preprocessing.presets import CIFAR
from runtime.engine.network import Network
from tests.models import assert_matches_hooks, scrambled, small_net
from tests.pictures import SIDE, noise, save_folder, stripes
from tests.pins import minimum_versions
from tests.test_formats import EXPECTED, V1, assert_same, verdicts
from tests.tools import need

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="session")
def minimum():
    return need(os.environ.get("OODGATE_MINIMUM_PYTHON"), "the minimum versions")


@pytest.fixture(scope="session")
def edge():
    return need(os.environ.get("OODGATE_EDGE_PYTHON"), "Python 3.10 with onnxruntime 1.17")


def run(python, *arguments):
    # -I keeps the checkout off the import path.
    done = subprocess.run([python, "-I", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def exported(python, source, *options):
    path = source.with_name("net.onnx")
    run(python, "-m", "export", source, "-o", path, *options)
    return path


def save_onnx(module, path, opset):
    options = {"dynamo": False, "do_constant_folding": False, "opset_version": opset}
    torch.onnx.export(module.eval(), (torch.zeros(1, 3, SIDE, SIDE),), path, **options)
    return path


@pytest.mark.parametrize(("name", "extras"), [("minimum", ["cpu", "tools"]), ("edge", [])])
def test_the_installed_versions_are_the_declared_ones(request, name, extras):
    python, declared = request.getfixturevalue(name), minimum_versions(*extras)
    assert run(python, "--version").startswith(f"Python {declared.pop('python')}.")
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    installed = dict(zip(declared, run(python, "-c", code, *declared).split(), strict=True))
    assert {key: Version(Version(text).public) for key, text in installed.items()} == {
        key: Version(text) for key, text in declared.items()
    }


def test_the_minimum_onnxruntime_works_with_numpy_2(minimum, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(minimum).parents[1] / "numpy2"))
    code = "import numpy; print(numpy.__version__)"
    assert subprocess.check_output([minimum, "-c", code]).startswith(b"2.")
    assert_same(verdicts(minimum, "fused.ood.onnx", "images.npz"), EXPECTED[V1]["fused"])


def test_a_torchvision_state_dict(minimum, tmp_path):
    module = scrambled(torchvision.models.shufflenet_v2_x0_5(num_classes=2))
    torch.save(module.state_dict(), path := tmp_path / "theirs.pt")
    assert_matches_hooks(exported(minimum, path, "--size", 32), module)


def test_a_timm_state_dict_in_safetensors(minimum, tmp_path):
    module = scrambled(timm.create_model("test_efficientnet", num_classes=6), (160, 160))
    save_file(module.state_dict(), path := tmp_path / "theirs.safetensors")
    assert_matches_hooks(exported(minimum, path, "--arch", "test_efficientnet"), module)


def test_an_exported_program(minimum, tmp_path):
    """Only this route goes through onnxscript's operator library."""
    torch.save(module := small_net(), tmp_path / "module.pt")
    # An old torch need not read a new one's .pt2 files, so it writes its own.
    code = (
        "import sys, torch; module = torch.load(sys.argv[1], weights_only=False); "
        "torch.export.save(torch.export.export(module, (torch.zeros(2, 3, 16, 16),)), sys.argv[2])"
    )
    run(minimum, "-c", code, tmp_path / "module.pt", path := tmp_path / "theirs.pt2")
    assert_matches_hooks(exported(minimum, path, "--trust"), module)


@pytest.mark.parametrize(
    ("operator", "opset", "layer"), [("Gelu", 20, nn.GELU()), ("AveragePool", 19, nn.AvgPool2d(2))]
)
def test_onnx_sources_of_newer_opsets(minimum, tmp_path, operator, opset, layer):
    module = small_net()
    module[2] = layer
    path = save_onnx(module, tmp_path / "theirs.onnx", opset)
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    assert_matches_hooks(exported(minimum, path), module)


def test_int8(minimum, module, calibrated, tmp_path):
    images = stripes(64, seed=2)[0]
    options = ["--precision", "int8", "--data", save_folder(tmp_path / "data", images)]
    options += ["--mean", *CIFAR.mean, "--std", *CIFAR.std]
    path = exported(minimum, save_onnx(module, tmp_path / "theirs.onnx", 18), *options)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    got, expected = (Network(p).features(images).logits.argmax(1) for p in (path, calibrated))
    assert np.mean(got == expected) > 0.9


def test_from_a_checkpoint_to_verdicts(minimum, edge, module, tmp_path):
    torch.save(module.state_dict(), source := tmp_path / "theirs.pt")
    network = exported(minimum, source, "--size", SIDE, "--mean", *CIFAR.mean, "--std", *CIFAR.std)
    side = 2 * SIDE
    np.savez(data := tmp_path / "data.npz", images=stripes(200, 1, side)[0])
    run(minimum, "-m", "calibrate", network, data, "--frame-size", f"{side}x{side}")
    assert "data:image/svg" in network.with_suffix(".ood.html").read_text()

    frames = np.concatenate([stripes(12, 2, side)[0], noise(4, side=side)])
    folder = save_folder(tmp_path / "frames", frames)
    for path in (network, network.with_suffix(".ood.onnx")):
        expected = verdicts(sys.executable, path, folder)
        flagged = [row["is_ood"] for row in expected]
        assert sum(flagged[:12]) <= 3 and all(flagged[12:])
        assert_same(verdicts(minimum, path, folder), expected)
        assert_same(verdicts(edge, path, folder), expected)


@pytest.mark.parametrize("name", ["minimum", "edge"])
def test_a_tiff_is_turned_once(request, name, tmp_path):
    python, pixels = request.getfixturevalue(name), stripes(2, seed=3)[0][1]
    for orientation, turns in {1: 0, 3: 2, 6: 1, 8: 3}.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(np.rot90(pixels, turns)).save(tmp_path / f"{orientation}.tif", exif=exif)
    upright, *turned = verdicts(python, "fused.ood.onnx", tmp_path)
    assert_same(turned, [upright] * 3)
