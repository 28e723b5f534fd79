"""An option that cannot apply is refused, never ignored."""

import numpy as np
import pytest
import torch
from torch import nn

from export import export
from export.preprocessing.presets import CIFAR
from export.reduced import best_seconds
from runtime import InputError
from tests import torchscript
from tests.models import small_net
from tests.pictures import stripes

pytestmark = pytest.mark.filterwarnings("ignore")
VECTORS = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)


def on_vectors():
    return nn.Linear(4, 3)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (small_net, {"bn_deepest": True}, "--bn-deepest needs --bn-layers"),
        (small_net, {"resize": "letterbox", "crop_fraction": 0.9}, "--crop-fraction does not"),
        (lambda: small_net(channels=1), {"bgr": True}, "grey.*Leave out --bgr"),
        (on_vectors, {"bgr": True}, "not images. Leave out --bgr"),
        (on_vectors, {"resize": "crop"}, "not images. Leave out --resize"),
        (on_vectors, {"interpolation": "nearest"}, "not images. Leave out --interpolation"),
        (on_vectors, {"crop_fraction": 0.9}, "not images. Leave out --crop-fraction"),
        (on_vectors, {"bn_layers": 2}, "no batch norm to tap. Leave out --bn-layers"),
        (on_vectors, {"precision": "fp16"}, "Leave out --precision"),
        (on_vectors, {"precision": "int8", "data": VECTORS}, "Leave out --precision"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(tmp_path, build, options, message):
    with pytest.raises(InputError, match=message):
        export(build(), tmp_path / "n.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "value"), [("arch", "resnet18"), ("weights", "plain")])
@pytest.mark.parametrize("kind", ["live module", "ONNX", "TorchScript", "pt2", "timm"])
def test_only_checkpoints_take_arch_and_weights(tmp_path, monkeypatch, kind, name, value):
    module, example, model = small_net(), (torch.zeros(2, 3, 8, 8),), tmp_path / "theirs.pt2"
    if kind == "ONNX":
        torch.onnx.export(module, example, model, dynamo=False)
    elif kind == "TorchScript":
        torchscript.script(module).save(model)
    elif kind == "pt2":
        torch.export.save(torch.export.export(module, example), model)
    elif kind == "timm":
        model = "resnet18"
        monkeypatch.setattr("export.sources.torch_file.download_timm", lambda name: module)
    else:
        model = module
    with pytest.raises(InputError, match=f"{kind}.*Leave out --{name}"):
        export(model, tmp_path / "n.onnx", trust=True, **{name: value})


def test_the_command_refuses_them_too(tmp_path, command):
    torch.save(on_vectors(), tmp_path / "net.pt")
    assert "--bn-layers" in command("export", tmp_path / "net.pt", "--bn-deepest")[2]
    assert "Leave out --resize" in command("export", tmp_path / "net.pt", "--resize", "crop")[2]
    assert command("export", tmp_path / "net.pt")[0] == 0


def test_int8_that_is_slower_is_refused_unless_it_is_for_another_processor(
    module, tmp_path, monkeypatch
):
    def fixed_times(models, example, device):
        assert min(best_seconds(models, example, device)) > 0
        return [0.002, 0.003]

    monkeypatch.setattr("export.reduced.best_seconds", fixed_times)
    monkeypatch.setattr("export.reduced._ON_X86", True)
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "data": stripes(100, 1)[0]}
    with pytest.raises(InputError, match=r"slower on this processor, 3\.0 ms against 2\.0"):
        export(module, tmp_path / "n.onnx", precision="int8", **options)
    assert not list(tmp_path.iterdir())
    for_arm = export(module, tmp_path / "n.onnx", precision="int8", target="arm", **options)
    assert for_arm.info.precision == "int8" and for_arm.info.bn_layers == []


def test_int8_from_a_handful_of_images_is_refused(module, tmp_path):
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "precision": "int8"}
    with pytest.raises(InputError, match="at least 32 inputs, from every class, and has 4"):
        export(module, tmp_path / "n.onnx", data=stripes(4, 1)[0], **options)


def test_int8_that_drowns_the_taps_is_refused_though_the_predictions_stay(tmp_path):
    """One range for a whole tensor leaves nothing of the channels beside a large, constant one."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
    for layer in (model[0], model[2], model[4], model[-1]):
        layer.bias.data[0] = 300
    options = {"size": 16, "mean": CIFAR.mean, "std": CIFAR.std, "precision": "int8"}
    options["data"] = stripes(100, 1)[0]
    with pytest.raises(InputError, match=r"miss more outliers\. Try --target openvino"):
        export(model, tmp_path / "n.onnx", **options)
    change = export(model, tmp_path / "n.onnx", target="openvino", **options).precision_change
    assert 0 < change.tap_noise < 0.3
