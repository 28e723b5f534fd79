"""`early`, `deep` and `levels` against forward hooks."""

import warnings
from itertools import pairwise

import numpy as np
import pytest
import timm
import torch
from torch import nn

from export import export
from runtime.engine.network import Network
from tests.models import scrambled
from tests.pictures import blotches

IMAGES = blotches(5, 3, 32)
PLAIN = {"size": 32, "mean": 0.5, "std": 0.5}


def by_hooks(module, early, deep, channels_last=False):
    """The three outputs, if the taps read the inputs of these layers."""
    seen = {}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, x: seen.update({layer: x[0].double()}))
        for layer in (*early, *deep)
    ]
    with torch.no_grad():
        module.eval()(torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1)
    for hook in hooks:
        hook.remove()
    outputs, levels = {}, []
    for name, layers in {"early": early, "deep": deep}.items():
        maps = [seen[layer].movedim(-1 if channels_last else 1, 1).flatten(2) for layer in layers]
        vectors = [x.mean(2) for x in maps]
        vectors += [(x.var(2, correction=0) + 0.001 * x.mean(2) ** 2).sqrt() for x in maps]
        outputs[name] = torch.cat([v / v.norm(dim=1, keepdim=True) for v in vectors], 1)
        levels += [v.norm(dim=1).log() for v in vectors]
    return outputs | {"levels": torch.stack(levels, 1)}


def assert_gives(path, expected):
    features = Network(path).features(IMAGES)
    for name, wanted in expected.items():
        np.testing.assert_allclose(features[name], wanted, atol=1e-4, err_msg=name)


def convolutions():
    """Widths that x86 pads, and the layers whose inputs are widest near each depth."""
    torch.manual_seed(0)
    widths = [3, 6, 7, 21, 6, 6, 13, 6, 6, 6, 6, 27, 6, 6, 6, 10]
    blocks = [
        nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.Sigmoid())
        for a, b in pairwise(widths)
    ]
    pool = nn.AdaptiveAvgPool2d(1)
    module = scrambled(nn.Sequential(*blocks, pool, nn.Flatten(), nn.Linear(10, 4)))
    for block in blocks:  # a constant channel's deviation would be all rounding
        nn.init.ones_(block[1].weight)
    return module, [blocks[3], blocks[6]], [blocks[11], pool]


@pytest.mark.parametrize(
    "options", [{"target": t} for t in ("x86", "arm", "cuda")] + [{"bn_layers": 0}]
)
def test_the_widest_tensors_near_four_depths_are_read(tmp_path, options):
    module, early, deep = convolutions()
    result = export(module, tmp_path / "n.onnx", **PLAIN, **options)
    assert_gives(result.path, by_hooks(module, early, deep))
    assert result.tap_size == 2 * (21 + 13 + 27 + 10)


def save(module, path, opset):
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "opset_version": opset}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, torch.zeros(1, 3, 32, 32), path, dynamo=False, **options)
    return path


def test_a_file_with_folded_batch_norm_gets_them_too(tmp_path):
    module, early, deep = convolutions()
    result = export(save(module, tmp_path / "folded.onnx", 17), mean=0.5, std=0.5)
    assert not result.info.bn_layers
    assert_gives(result.path, by_hooks(module, early, deep))


@pytest.mark.parametrize("opset", [None, 14])
def test_a_transformers_residual_stream_is_read(tmp_path, opset):
    """Before opset 17, a layer norm is spelled out in other operators."""
    torch.manual_seed(0)
    options = {"img_size": 32, "patch_size": 8, "depth": 5, "embed_dim": 24, "num_classes": 4}
    module = timm.create_model("vit_tiny_patch16_224", **options).eval()
    source = save(module, tmp_path / "vit.onnx", opset) if opset else module
    path = export(source, tmp_path / "n.onnx", **PLAIN).path
    norms = [layer for layer in module.modules() if isinstance(layer, nn.LayerNorm)]
    early, deep = [norms[1], norms[3]], [norms[7], norms[10]]
    assert_gives(path, by_hooks(module, early, deep, channels_last=True))


class TokensFirst(nn.Module):
    """Its layer norm sees [tokens, batch, channels], where the first axis is not the batch."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Conv2d(3, 8, 16, 16), nn.LayerNorm(8), nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.norm(self.embed(x).flatten(2).permute(2, 0, 1)).mean(0))


@pytest.mark.parametrize(
    "module", [TokensFirst(), nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4))]
)
def test_a_model_without_a_tensor_to_read_goes_without(tmp_path, module):
    result = export(module, tmp_path / "n.onnx", **PLAIN)
    assert result.tap_size == 0 and Network(result.path).feature_names == [
        "logits",
        "latent",
        "picture",
    ]


def test_a_dead_tensor_gives_finite_values(tmp_path):
    module, _, _ = convolutions()
    module[2][2] = nn.ReLU()
    nn.init.constant_(module[2][1].bias, -100)
    features = Network(export(module, tmp_path / "n.onnx", bn_layers=0, **PLAIN).path).features(
        IMAGES
    )
    assert features.finite().all() and not features["early"][:, :21].any()


def test_a_vits_weights_give_the_size_it_was_built_for(tmp_path):
    module = timm.create_model("vit_tiny_patch16_224", img_size=32, num_classes=4).eval()
    torch.save(module.state_dict(), tmp_path / "vit.pt")
    path = export(tmp_path / "vit.pt", arch="vit_tiny_patch16_224", **PLAIN).path
    with torch.no_grad():
        logits = module(torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1)
    assert_gives(path, {"logits": logits})
