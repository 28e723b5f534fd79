"""One model of every family exports from a state dict, matches its hooks and calibrates."""

import pytest
import timm
import torch
import torchvision

from calibrate import calibrate
from export import export
from runtime import Detector
from tests.models import assert_matches_hooks, scrambled
from tests.pictures import blotches

pytestmark = pytest.mark.sweep

TORCHVISION = [
    *("alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s"),
    *("googlenet", "inception_v3", "maxvit_t", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small"),
    *("regnet_y_400mf", "resnet18", "resnext50_32x4d", "wide_resnet50_2", "shufflenet_v2_x0_5"),
    *("squeezenet1_1", "swin_t", "swin_v2_t", "vgg11_bn", "vit_b_32"),
]
TIMM = [
    *("convnextv2_atto", "deit_tiny_distilled_patch16_224", "ghostnet_100", "hrnet_w18_small"),
    *("levit_128s", "mixer_s32_224", "mobilevit_xxs", "repvgg_a0", "resnest14d"),
    *("tf_efficientnet_lite0", "vit_tiny_patch16_224"),
]
# Their last linear layer to run is not the one that the latent is read from, or they have none.
OTHER_LATENT = {"squeezenet1_1", "deit_tiny_distilled_patch16_224", "levit_128s"}


def check(module, side, tmp_path, name, **options):
    torch.save(scrambled(module, (side, side)).state_dict(), tmp_path / "net.pt")
    result = export(tmp_path / "net.pt", **options)
    assert result.info.architecture.split()[-1] == name
    assert_matches_hooks(result.path, module, skip=["latent"] * (name in OTHER_LATENT))
    assert_calibrates(result.path, side)


def assert_calibrates(path, side):
    images = blotches(10, 0, side)
    options = {"false_alarm_rate": 0.25, "independent": True, "keep_normalisation": True}
    assert calibrate(path, images, **options).images == 10
    ours, standalone = (
        Detector(p).detect(images[0]) for p in (path, path.with_suffix(".ood.onnx"))
    )
    assert standalone.score == pytest.approx(ours.score, abs=0.05)


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(tmp_path, name):
    torch.manual_seed(0)
    pretrained_form = {"transform_input": True, "init_weights": False}
    options = pretrained_form if name in ("googlenet", "inception_v3") else {}
    module = torchvision.models.get_model(name, num_classes=7, **options)
    if name == "vit_b_32":  # its head starts at zero
        torch.nn.init.normal_(module.heads.head.weight, std=0.1)
    check(module, 299 if name == "inception_v3" else 224, tmp_path, name)


@pytest.mark.parametrize("name", TIMM)
def test_timm(tmp_path, name):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=7)
    torch.nn.init.normal_(
        [m for m in module.modules() if isinstance(m, torch.nn.Linear)][-1].weight, std=0.1
    )
    check(module, module.pretrained_cfg["input_size"][1], tmp_path, name, arch=name)


def test_hugging_face_vit(tmp_path):
    transformers = pytest.importorskip("transformers")
    module = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    result = export(module, tmp_path / "vit.onnx", mean=[0.5] * 3, std=[0.5] * 3)
    assert (result.latent_size, result.info.bn_layers) == (768, [])
    assert_calibrates(result.path, 224)
