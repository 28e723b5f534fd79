"""int8 with a range for each channel stays close to float32, in both engines."""

import numpy as np
import onnx
import pytest
import timm
import torch
from torch import nn

from export import export
from export.preprocessing.presets import CIFAR
from runtime.engine.backend import Device
from runtime.engine.network import Network
from tests.pictures import SIDE, noise, stripes

IMAGES = np.concatenate([stripes(60, seed=6)[0], noise(10)])


def with_head(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))


def channels_of_very_different_sizes():
    layers, sizes = [nn.Conv2d(3, 16, 1)], torch.logspace(-1, 2, 16)
    sizes[:9] = 0.3
    for _ in range(3):
        depthwise, pointwise = nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 16, 1)
        depthwise.weight.data *= 3 * sizes[:, None, None, None]
        pointwise.weight.data *= 3 / sizes[:, None, None]
        layers += [depthwise, nn.Hardswish(), pointwise]
    return with_head(*layers)


def padded_far_from_zero():
    """One input is signed and one rectified, and most positions lie at a border."""
    first = nn.Conv2d(3, 16, 3, stride=2, padding=1)
    first.bias.data += 2
    second, third = (nn.Conv2d(16, 16, 3, stride=2, padding=1) for _ in range(2))
    return with_head(first, second, nn.ReLU(), third)


def hidden_linear_layers():
    hidden = [nn.Linear(3 * SIDE * SIDE, 32), nn.ReLU(), nn.Linear(32, 16, bias=False), nn.Tanh()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, 4))


def transformer():
    shape = {"img_size": SIDE, "patch_size": 4, "depth": 2, "embed_dim": 48, "qkv_bias": False}
    return timm.create_model("vit_tiny_patch16_224", num_classes=4, global_pool="avg", **shape)


@pytest.mark.parametrize(
    ("build", "target", "layers"),
    [
        (channels_of_very_different_sizes, "openvino", 3),
        (padded_far_from_zero, "openvino", 2),
        (hidden_linear_layers, "openvino", 2),
        (transformer, "x86", 8),
    ],
)
def test_the_latent_hardly_moves(tmp_path, monkeypatch, build, target, layers):
    monkeypatch.setattr("export.rewrite.refuse_lost_speed", lambda *_: None)
    torch.manual_seed(0)
    module = build().eval()
    options = {"size": SIDE, "mean": CIFAR.mean, "std": CIFAR.std, "target": target, "data": IMAGES}
    exact = Network(export(module, tmp_path / "f.onnx", **options).path).run(IMAGES)["latent"]
    path = export(module, tmp_path / "q.onnx", precision="int8", **options).path
    assert [node.op_type for node in onnx.load(path).graph.node].count("QuantizeLinear") == layers
    for device in ("cpu", "openvino"):
        errors = Network(path, Device(device)).run(IMAGES)["latent"] - exact
        assert 0 < errors.std() < 0.05 * (exact - exact.mean(axis=0)).std()
