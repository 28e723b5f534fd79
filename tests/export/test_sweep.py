"""One model of every family exports from a state dict, matches its hooks and calibrates."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from scipy.special import softmax
from sklearn.datasets import load_sample_image

from calibrate import calibrate
from export import export
from runtime import Detector
from runtime.engine.network import Network
from tests.models import assert_matches_hooks, scrambled
from tests.pictures import CLASSES, blotches, save_folder, stripes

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
    module = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    result = export(module, tmp_path / "vit.onnx", mean=[0.5] * 3, std=[0.5] * 3)
    assert (result.latent_size, result.info.bn_layers) == (768, [])
    assert_calibrates(result.path, 224)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_hugging_face_name(tmp_path, name):
    result = export(name, tmp_path / "net.onnx")
    assert result.assumed == {} and result.info.classes[1].startswith("goldfish")
    # With even margins, which every library crops alike.
    photo = Image.fromarray(load_sample_image("china.jpg")[:400, :600])
    module = transformers.AutoModelForImageClassification.from_pretrained(name)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(photo, return_tensors="pt")
    network = Network(result.path)
    logits = network.features([network.recipe.prepare(photo)]).logits
    np.testing.assert_allclose(logits, module(**inputs).logits.detach(), atol=0.05)


TRAIN_WITH_ULTRALYTICS = """
import json, pathlib, shutil
from ultralytics import YOLO, settings
settings.update(sync=False)
options = {"imgsz": 64, "batch": 32, "workers": 0, "plots": False, "amp": False, "nbs": 32}
options["pretrained"] = False
model = YOLO("yolo11n-cls.yaml")
plain = {"auto_augment": None, "fliplr": 0, "erasing": 0, "scale": 0, "warmup_epochs": 0}
model.train(data="data", epochs=12, optimizer="Adam", lr0=1e-3, **options, **plain)
best = YOLO(shutil.copy(model.trainer.best, "best.pt"))
results = best.predict(sorted(map(str, pathlib.Path("data/val").rglob("*.png"))))
pathlib.Path("expected.json").write_text(json.dumps([r.probs.data.tolist() for r in results]))
YOLO("best.pt").export(format="onnx", simplify=False)
YOLO("best.pt").export(format="torchscript")
"""


@pytest.fixture(scope="module")
def ultralytics_run(tmp_path_factory):
    """Files that its own package writes, with its analytics and downloads off."""
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("needs ultralytics, which `make sweep` installs")
    folder = tmp_path_factory.mktemp("ultralytics")
    for split, count in (("train", 640), ("val", 120)):
        images, labels = stripes(count, count, side=60)
        images[labels % 2 == 1] //= 2  # an easy start for a network that learns from scratch
        save_folder(folder / "data" / split, images[:, :44], labels)
    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(folder)}
    command = [sys.executable, "-c", TRAIN_WITH_ULTRALYTICS]
    subprocess.run(command, cwd=folder, env=os.environ | quiet, check=True)
    return folder


@pytest.mark.parametrize("form", ["pt", "onnx", "torchscript"])
def test_ultralytics(ultralytics_run, tmp_path, monkeypatch, form):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    source, images = ultralytics_run / f"best.{form}", ultralytics_run / "data" / "val"
    open_image = Image.open
    result = export(source, tmp_path / "net.onnx", trust=form == "torchscript")
    assert (result.info.classes, result.assumed) == (sorted(CLASSES), {})
    assert Image.open is open_image
    network = Network(result.path)
    inputs = [network.recipe.prepare(file) for file in sorted(images.rglob("*.png"))]
    expected = json.loads((ultralytics_run / "expected.json").read_text())
    assert np.std(expected) > 0.1
    np.testing.assert_allclose(softmax(network.features(inputs).logits, 1), expected, atol=2e-3)
    assert calibrate(result.path, images, scorer="energy").images == 120
