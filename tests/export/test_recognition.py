"""State dicts of timm's families, and of library models that fine-tuning changed."""

from collections import OrderedDict

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from calibrate import calibrate
from export import export
from export.architectures.recognise import recognise
from export.sources.checkpoint import state_of
from runtime import InputError
from runtime.engine.network import Network
from tests.models import assert_matches_hooks, scrambled
from tests.pictures import stripes

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_same_function(candidate, module, side=32):
    x = torch.randn(2, 3, side, side)
    with torch.no_grad():
        torch.testing.assert_close(candidate.load().eval()(x), module.eval()(x))


@pytest.mark.parametrize(
    ("name", "siblings"),
    [
        ("mobilenetv2_050", None),
        ("mobilenetv3_small_100", ["tf_mobilenetv3_small_100"]),
        ("efficientnet_lite0", ["tf_efficientnet_lite0"]),
        ("resnet10t", None),
        ("convnext_atto", None),
    ],
)
def test_timm_families(name, siblings):
    module = scrambled(timm.create_model(name, num_classes=3))
    candidate = recognise(dict(sorted(state_of(module).items())), None)
    assert candidate.name == f"timm {name}"
    assert candidate.guesses == ({"arch": [name, *siblings]} if siblings else {})
    assert_same_function(candidate, module)


@pytest.mark.parametrize(("height", "width"), [(48, 48), (32, 64)])
def test_a_vit_at_any_size(tmp_path, height, width):
    module = timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=(height, width))
    torch.save(module.state_dict(), tmp_path / "vit.pt")
    result = export(tmp_path / "vit.pt", size=None if height == width else (width, height))
    assert result.info.architecture == "timm vit_tiny_patch16_224"
    assert result.info.recipe.shape == (height, width, 3) and "size" not in result.assumed
    assert_matches_hooks(result.path, module)


HEADS = {
    "dropout": lambda w: nn.Sequential(nn.Dropout(), nn.Linear(w, 3)),
    "two layers": lambda w: nn.Sequential(
        nn.Linear(w, 20), nn.ReLU(), nn.Dropout(), nn.Linear(20, 3)
    ),
    "named": lambda w: nn.Sequential(
        OrderedDict(fc1=nn.Linear(w, 20), relu=nn.ReLU(), output=nn.Linear(20, 3))
    ),
    "batch norm": lambda w: nn.Sequential(
        nn.Linear(w, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Linear(20, 3)
    ),
}


@pytest.mark.parametrize("head", HEADS)
def test_replaced_heads(head):
    module = torchvision.models.resnet18()
    module.fc = HEADS[head](512)
    for arch in (None, "resnet18"):
        candidate = recognise(state_of(scrambled(module)), arch)
        assert ("head" in candidate.guesses) == (head != "dropout")
        assert_same_function(candidate, module)


def test_replaced_heads_of_other_shapes():
    plain = torchvision.models.mobilenet_v2()
    plain.classifier = nn.Linear(1280, 3)
    deep = timm.create_model("mobilenetv2_050")
    deep.classifier = HEADS["two layers"](1280)
    for module in (plain, deep):
        assert_same_function(recognise(state_of(scrambled(module)), None), module)


def small_resnet(maxpool):
    torch.manual_seed(0)
    module = torchvision.models.resnet18(num_classes=4)
    module.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    module.maxpool = module.maxpool if maxpool else nn.Identity()
    return module


def test_the_cifar_stem_is_checked_against_data(tmp_path):
    module, images = small_resnet(maxpool=True), stripes(64, 0, 32)[0]
    for layer in module.modules():
        layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    save_file(module.state_dict(), tmp_path / "net.safetensors")
    given = {"mean": 0, "std": 1, "size": 32}
    result = export(tmp_path / "net.safetensors", **given)
    assert result.info.architecture == "torchvision resnet18+no-maxpool"
    with pytest.raises(InputError, match=r"fit resnet18\+no-maxpool and resnet18\+maxpool"):
        calibrate(result.path, images)
    result = export(tmp_path / "net.safetensors", data=images, **given)
    assert result.info.architecture == "torchvision resnet18+maxpool"
    assert_matches_hooks(result.path, module)


def test_a_heads_activation_is_checked_against_labels(tmp_path):
    torch.manual_seed(0)
    module, images = timm.create_model("mobilenetv2_035"), stripes(120, 0, 32)[0]
    module.classifier = nn.Sequential(nn.Linear(1280, 8), nn.Tanh(), nn.Linear(8, 4), nn.Softmax(1))
    floats = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        for layer in module.modules():
            layer.momentum = 1.0
        module.train()(floats)
        latent = module.eval().forward_head(module.forward_features(floats), pre_logits=True)
        module.classifier[0].weight *= 30
        module.classifier[0].bias[:] = -module.classifier[0].weight @ latent.mean(0)
        module.classifier[2].weight *= 30
        labels = module(floats).argmax(1).numpy()
    torch.save(module.state_dict(), tmp_path / "net.pt")
    given = {"mean": 0, "std": 1, "size": 32}
    network = export(tmp_path / "net.pt", **given).path
    with pytest.raises(InputError, match=r"only labels can tell.*\n.*--arch mobilenetv2_035\+relu"):
        calibrate(network, images)
    result = export(tmp_path / "net.pt", data=(images, labels), **given)
    assert result.info.architecture == "timm mobilenetv2_035+tanh"
    assert np.mean(Network(network).features(images).logits.argmax(1) == labels) > 0.98


def test_choices_that_do_not_apply_are_refused():
    state = state_of(small_resnet(maxpool=False))
    with pytest.raises(InputError, match=r"unknown \+swish"):
        recognise(state, "resnet18+swish")
    with pytest.raises(InputError, match=r"no new stem or head that \+gelu"):
        recognise(state, "resnet18+gelu")


def test_torchvision_weights_that_differ_leave_their_preprocessing_assumed(tmp_path):
    torch.save(torchvision.models.mobilenet_v2().state_dict(), tmp_path / "net.pt")
    result = export(tmp_path / "net.pt")
    assert {"resize", "interpolation", "mean", "std"} <= result.assumed.keys()


def test_a_head_stays_open_beside_a_sibling_architecture(tmp_path):
    module = timm.create_model("mobilenetv3_small_075")
    module.classifier = HEADS["two layers"](1024)
    state = state_of(scrambled(module))
    assert recognise(state, None).guesses["arch"][0] == "mobilenetv3_small_075"
    with pytest.raises(InputError, match="two activations"):
        recognise(state, "mobilenetv3_small_075+relu+tanh")
    torch.save(state, tmp_path / "net.pt")
    images = stripes(48, 0, 32)[0]
    network = export(tmp_path / "net.pt", mean=0.5, std=0.25, size=32, data=images).path
    with pytest.raises(InputError, match="only labels can tell"):
        calibrate(network, images, independent=True)
