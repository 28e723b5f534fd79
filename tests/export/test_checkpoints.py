"""PyTorch files as people save them."""

import argparse
import collections
import os
import pathlib
import pickle
import re
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from export import export
from export.architectures.cifar import DenseNet, ResNet, WideResNet
from runtime import InputError
from tests import torchscript
from tests.models import assert_matches_hooks, scrambled, small_net, without_record

OWN_CODE = """
from torch import nn
class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.out = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Linear(4, 3)
    def forward(self, x):
        return self.out(self.norm(self.conv(x)).tanh().mean((2, 3)))
"""


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(0)
    weights = scrambled(ResNet([1, 1, 1], [4, 4, 8, 12], 3)).state_dict()
    return {key: tensor.half().to(tensor.dtype) for key, tensor in weights.items()}


@pytest.fixture(scope="module")
def clean(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "net.pt"
    torch.save(state, path)
    return without_record(export(path).path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.pt"


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(OWN_CODE)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        module = scrambled(__import__("my_models").Mine())
    yield module
    del sys.modules["my_models"]


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


class Settings(dict):
    pass


SAVED_AS = {
    **{
        key: lambda s, key=key: {key: s, "epoch": 3}
        for key in ("state_dict", "model", "net", "model_state_dict")
    },
    "lightning": lambda s: {
        "state_dict": prefixed("model.", s)
        | {"criterion.weight": torch.ones(3), "class_weights": torch.ones(3)},
        "hyper_parameters": Settings(rate=0.1, root=pathlib.Path("data")),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3, 3)}}}],
    },
    "stacked prefixes": lambda s: prefixed("_orig_mod.module.model.", s),
    "other order": lambda s: prefixed("model.module._orig_mod.", s),
    "no counters": lambda s: {k: t for k, t in s.items() if "tracked" not in k},
    "half": lambda s: {k: t.half() if t.is_floating_point() else t for k, t in s.items()},
    "extras": lambda s: {
        "model": s,
        "best": np.float64(0.9),
        "curve": np.arange(3),
        "args": argparse.Namespace(rate=0.1),
        "log": collections.defaultdict(list, loss=[1.0]),
    },
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_wrapping_changes_nothing(state, clean, path, form):
    torch.save(SAVED_AS[form](state), path)
    assert without_record(export(path).path) == clean


def test_a_legacy_checkpoint_needs_trust(state, clean, path):
    torch.save(SAVED_AS["extras"](state), path, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"before version 1\.6.*--trust"):
        export(path)
    assert without_record(export(path, trust=True).path) == clean


@pytest.mark.parametrize("trust", [False, True])
def test_another_pickle_is_refused_unread(path, trust):
    path.write_bytes(pickle.dumps({"weights": [1.0]}))
    with pytest.raises(InputError, match=r"not one that torch\.save wrote"):
        export(path, trust=trust)


def test_safetensors_and_cuda_files_change_nothing(state, clean, path, monkeypatch):
    save_file(state, path)
    assert without_record(export(path).path) == clean
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(state, path)
    assert b"cuda:0" in path.read_bytes()
    assert without_record(export(path).path) == clean


@pytest.mark.parametrize("start", [b"PK", b"\x80\x42"])
def test_a_safetensors_header_of_any_length_is_read(state, clean, path, start):
    save_file(state, path)
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].ljust(int.from_bytes(start, "little"))
    path.write_bytes(start.ljust(8, b"\0") + header + content[end:])
    assert without_record(export(path).path) == clean


def test_a_checkpoint_may_be_named_like_safetensors(state, clean, path):
    torch.save(state, path.with_suffix(".safetensors"))
    assert without_record(export(path.with_suffix(".safetensors")).path) == clean


def test_it_says_whether_it_took_the_ema_weights(state, clean, path):
    torch.save({"model": state | {"fc.bias": torch.ones(3)}, "model_ema": state}, path)
    result = export(path)
    assert without_record(result.path) == clean
    assert "Took the EMA weights" in result.notes[0]
    result = export(path, weights="plain")
    assert without_record(result.path) != clean
    assert "Took the plain weights" in result.notes[0]


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("DenseNet-BC-16-5", lambda: DenseNet(2, 5, (10, 10, 10), 7)),
        ("WRN-16-2", lambda: WideResNet(2, (16, 32, 64, 128), 100)),
        ("CIFAR ResNet-14", lambda: ResNet([2, 2, 2], (16, 16, 32, 64), 10)),
        ("CIFAR ResNet-10", lambda: ResNet([1] * 4, (8, 8, 16, 32, 64), 2, project=True)),
        ("torchvision resnet18", lambda: torchvision.models.resnet18(num_classes=3)),
        (
            "torchvision shufflenet_v2_x0_5",
            lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=2),
        ),
    ],
)
def test_architectures_are_recognised(path, name, build):
    module = scrambled(build())
    torch.save(module.state_dict(), path)
    result = export(path, size=32)
    assert result.info.architecture == name
    assert_matches_hooks(result.path, module)


def test_several_fitting_architectures_are_listed(path, command):
    module = scrambled(timm.create_model("tf_mobilenetv3_small_075", num_classes=2))
    torch.save(module.state_dict(), path)
    out = command("export", path, "--size", 32)[1]
    assert "(assumed: its weights also fit tf_mobilenetv3_small_075; set --arch)" in out
    result = export(path, size=32, arch="tf_mobilenetv3_small_075")
    assert "arch" not in result.assumed
    assert_matches_hooks(result.path, module)


def test_a_timm_name_gives_the_architecture_and_its_preprocessing(path):
    module = scrambled(timm.create_model("test_efficientnet", num_classes=6), (160, 160))
    torch.save(module.state_dict(), path)
    result, config = export(path, arch="test_efficientnet"), module.pretrained_cfg
    assert (len(result.info.classes), result.info.mean) == (6, list(config["mean"]))
    recipe = result.info.recipe
    assert (recipe.height, recipe.crop_fraction) == (config["input_size"][1], config["crop_pct"])
    assert_matches_hooks(result.path, module)


def test_loading_is_strict(path, mine):
    weights = mine.state_dict()
    torch.save(weights, path)
    with pytest.raises(InputError, match=r"fit no known architecture.*--arch"):
        export(path)
    weights["spare.weight"] = weights.pop("out.bias")
    torch.save(weights, path)
    with pytest.raises(InputError, match=re.escape("1 missing (out.bias); 1 extra (spare.weight)")):
        export(path, arch="my_models:Mine")


@pytest.mark.parametrize(
    "build",
    [
        small_net,
        lambda: scrambled(torchvision.models.shufflenet_v2_x0_5(num_classes=2)),
        lambda: scrambled(timm.create_model("test_efficientnet", num_classes=2)),
    ],
)
def test_whole_library_modules_load_without_trust(path, build):
    module = build()
    torch.save(module.train(), path)
    assert_matches_hooks(export(path, size=32).path, module)


def test_the_users_own_class_needs_arch_or_trust(path, mine):
    torch.save(mine, path)
    with pytest.raises(InputError, match=r"my_models\.Mine.*--arch.*--trust"):
        export(path)
    assert_matches_hooks(export(path, arch="my_models:Mine", size=8).path, mine)
    assert_matches_hooks(export(path, trust=True, size=8).path, mine)


@pytest.mark.parametrize("call", [os.mkdir, os.makedirs])
def test_no_code_runs_without_trust(state, path, tmp_path, call):
    class Payload:
        def __reduce__(self):
            return call, (str(tmp_path / "ran"),)

    torch.save({"model": state, "payload": Payload()}, path)
    with pytest.raises(InputError, match="--trust"):
        export(path)
    assert not (tmp_path / "ran").exists()
    export(path, trust=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["script", "trace", "pt2", "dynamic pt2"])
def test_torchscript_and_exported_programs(path, form):
    module, example = small_net(), torch.zeros(2, 3, 16, 16)
    if form.endswith("pt2"):
        shapes = ({0: torch.export.Dim("batch")},) if form != "pt2" else None
        path = path.with_suffix(".pt2")
        torch.export.save(torch.export.export(module, (example,), dynamic_shapes=shapes), path)
    elif form == "script":
        torchscript.script(module).save(path)
    else:
        torchscript.trace(module, example).save(path)
    result = export(path, size=16, trust=True)
    assert_matches_hooks(result.path, module)
    assert b".py" not in result.path.read_bytes()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["weights.pth", "net.pt2", "net.PT2", "net.safetensors"])
@pytest.mark.parametrize("form", ["TorchScript", "torch.export"])
def test_programs_are_not_loaded_without_trust(tmp_path, monkeypatch, command, form, name):
    with (tmp_path / name).open("wb") as file:
        if form == "TorchScript":
            torchscript.serialization.save(torchscript.script(small_net()), file)
        else:
            torch.export.save(torch.export.export(small_net(), (torch.zeros(2, 3, 8, 8),)), file)
    for library in (torch, torchscript.serialization, torch.export):
        monkeypatch.setattr(library, "load", lambda *_, **__: pytest.fail("It was loaded."))
    with pytest.raises(InputError, match=f"{name}: it is a {form}.*--trust"):
        export(tmp_path / name)
    status, _, error = command("export", tmp_path / name)
    assert status == 1 and "--trust" in error


@pytest.mark.filterwarnings("ignore")
def test_torchscript_that_passes_for_a_checkpoint_is_not_loaded(path, monkeypatch):
    torchscript.script(small_net()).save(path)
    monkeypatch.setattr("export.sources.load.source_kind", lambda path: "checkpoint")
    monkeypatch.setattr(
        torchscript.serialization, "load", lambda *_, **__: pytest.fail("It was loaded.")
    )
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(InputError, match="add --trust"):
        export(path)


def test_unusable_files_are_refused_with_their_cause(state, path, command):
    def refused(cause):
        before = path.read_bytes() if path.exists() else None
        status, _, error = command("export", path)
        assert (status, error.count("\n")) == (1, 1)
        assert cause in error and str(path) in error
        assert [p.read_bytes() for p in path.parent.iterdir()] == [before] * (before is not None)

    refused("does not exist")
    for content, cause in {
        b"": "is empty",
        b"version https://git-lfs.github.com/spec/v1\n": "Git LFS",
        b"<html>404</html>": "not a checkpoint",
    }.items():
        path.write_bytes(content)
        refused(cause)
    torch.save(state, path)
    path.write_bytes(path.read_bytes()[:5000])
    refused("truncated")
    for saved, cause in (
        (state | {"fc.bias": torch.full((3,), torch.nan)}, "fc.bias holds NaN"),
        (torch.ones(3), "no model weights"),
        ({"rpn.head.weight": torch.ones(2, 2)}, "detector or segmenter"),
        (nn.Sequential(nn.Conv2d(3, 5, 1)), "detector or segmenter"),
    ):
        torch.save(saved, path)
        refused(cause)
    os.truncate(path, 2**33 + 1)
    assert "the limit is 8 GiB" in command("export", path)[2]


def test_inputs_and_strangers_files_are_never_overwritten(state, path):
    torch.save(state, path)
    with pytest.raises(InputError, match="is an input"):
        export(path, path)
    path.with_suffix(".onnx").write_bytes(b"the user's own export")
    with pytest.raises(InputError, match="not an oodgate network"):
        export(path)


def test_the_command_prints_what_it_found_and_assumed(state, path, command):
    torch.save(state, path)
    status, out, _ = command("export", path, "--std", 0.25, 0.25, 0.25)
    assert status == 0
    assert "CIFAR ResNet-8\nclasses       3: 0, 1, 2" in out
    assert "32x32  (assumed: CIFAR's; set --size)" in out
    assert re.search(r"mean +0.485 0.456 0.406  \(assumed", out)
    assert re.search(r"std +0.25 0.25 0.25\n", out)
