"""What a model's own file says about its preprocessing and classes is used."""

import argparse
import json
import zipfile

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn

from export import export
from export.architectures.cifar import ResNet
from export.preprocessing.measure import measure_preprocessing
from runtime import InputError
from runtime.engine.network import Network
from tests import torchscript
from tests.models import assert_matches_hooks, scrambled, small_net
from tests.pictures import blotches

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = ["cat", "dog", "hen"]
PHOTO = Image.fromarray(blotches(1, 0, 12)[0]).resize((150, 100), Image.Resampling.NEAREST)
ULTRALYTICS = {"task": "classify", "names": dict(enumerate(NAMES)), "imgsz": [16, 16]}


def logits_of(path):
    network = Network(path)
    return network.features([network.recipe.prepare(PHOTO)]).logits


@pytest.mark.parametrize("form", ["onnx", "torchscript"])
@pytest.mark.parametrize("task", ["classify", "detect"])
def test_ultralytics_metadata(tmp_path, form, task):
    module, example, path = small_net(3), torch.zeros(1, 3, 16, 16), tmp_path / f"best.{form}"
    metadata = ULTRALYTICS | {"task": task}
    if form == "onnx":
        torch.onnx.export(module, (example,), path, dynamo=False, do_constant_folding=False)
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, path)
    else:
        torchscript.trace(module, example).save(
            path, _extra_files={"config.txt": json.dumps(metadata)}
        )
    if task == "detect":
        with pytest.raises(InputError, match="Ultralytics detector"):
            export(path, trust=True)
        return
    result = export(path, trust=True)
    info = result.info
    assert (info.mean, info.std, info.classes) == ([0] * 3, [1] * 3, NAMES)
    assert (info.recipe.height, info.recipe.crop_fraction, result.assumed) == (16, 1, {})


SETTINGS = {"img_size": 24, "mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}


@pytest.mark.parametrize(
    "beside",
    [
        SETTINGS | {"classes": NAMES},
        SETTINGS | {"class_to_idx": {"hen": 2, "cat": 0, "dog": 1}, "classes": 3},
        {"args": argparse.Namespace(**SETTINGS, input_size=None), "class_names": NAMES},
        {"hyper_parameters": SETTINGS | {"idx_to_class": dict(enumerate(NAMES))}},
        {
            "input_size": (3, 24, 24),
            "mean": torch.tensor([25.5, 51, 76.5]),
            "std": [102, 127.5, 153],
            "names": NAMES,
        },
    ],
)
def test_a_checkpoints_settings(tmp_path, beside):
    module = scrambled(timm.create_model("test_efficientnet", num_classes=3))
    saved = {"state_dict": module.state_dict(), "arch": "test_efficientnet", **beside}
    torch.save(saved, tmp_path / "net.pt")
    result = export(tmp_path / "net.pt")
    info = result.info
    assert info.mean + info.std == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    assert (info.recipe.height, info.classes) == (24, NAMES)
    assert set(result.stated) == {"size", "mean", "std", "classes"}
    assert "names, test_efficientnet" in result.notes[0]
    assert export(tmp_path / "net.pt", size=32, classes=list("abc")).info.recipe.height == 32


def test_other_things_under_those_keys_state_nothing(tmp_path):
    state = scrambled(ResNet([1, 1, 1], [4, 4, 8, 12], 3)).state_dict()
    saved = {"model": state, "arch": "os:abort", "mean": 0.93, "std": 0.01, "img_size": None}
    torch.save(saved, tmp_path / "net.pt")
    result = export(tmp_path / "net.pt")
    assert result.stated == {} and {"size", "mean", "std"} <= result.assumed.keys()


class Scaled(nn.Module):
    def __init__(self, scale, shift):
        super().__init__()
        self.scale, self.shift, self.body = scale, shift, small_net()

    def forward(self, x):
        return self.body((x * self.scale + self.shift).permute(0, 3, 1, 2).contiguous())


@pytest.mark.parametrize(
    ("scale", "shift", "std"),
    [(1 / 255, 0, 1 / 255), (1 / 127.5, -1, 1 / 255), (1, -120, 1 / 255), (4.4, -2, 1)],
)
def test_normalisation_inside_the_graph_is_not_repeated(tmp_path, scale, shift, std):
    module, images = Scaled(scale, shift).eval(), blotches(3, 0)
    torch.onnx.export(module, (torch.zeros(1, 16, 16, 3),), tmp_path / "k.onnx", dynamo=False)
    result = export(tmp_path / "k.onnx")
    assert result.stated["std"] == "the graph's own normalisation"
    expected = module(torch.from_numpy(images / 255 / std).float()).detach()
    np.testing.assert_allclose(Network(result.path).features(images).logits, expected, 1e-3, 1e-3)


PROCESSORS = {
    "stretch": lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
    "crop_pct": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}),
    "stretch and crop": lambda: transformers.DeiTImageProcessor(
        size={"height": 40, "width": 40}, crop_size={"height": 32, "width": 32}
    ),
    "bgr": lambda: transformers.MobileViTImageProcessor(
        size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32}
    ),
}


def hugging_face_resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(NAMES)))
    return scrambled(transformers.ResNetForImageClassification(config))


@pytest.mark.parametrize("kind", PROCESSORS)
def test_a_hugging_face_folder(tmp_path, kind):
    module, processor = hugging_face_resnet(), PROCESSORS[kind]()
    for part in (module, processor):
        part.save_pretrained(tmp_path / "mine")
    result = export(tmp_path / "mine")
    assert (result.path, result.info.classes, result.assumed) == (tmp_path / "mine.onnx", NAMES, {})
    inputs = processor(PHOTO, return_tensors="pt")
    info, ours = result.info, result.info.recipe.prepare(PHOTO)
    theirs = (
        inputs["pixel_values"][0].numpy().transpose(1, 2, 0)[..., :: -1 if kind == "bgr" else 1]
    )
    assert np.abs((theirs * info.std + info.mean) * 255 - ours).max() < 2.01
    np.testing.assert_allclose(logits_of(result.path), module(**inputs).logits.detach(), atol=0.02)


def test_a_live_hugging_face_module_keeps_its_names(tmp_path):
    assert export(hugging_face_resnet(), tmp_path / "n.onnx", size=32).info.classes == NAMES


def test_a_hugging_face_backbone_is_not_given_a_random_head(tmp_path):
    hugging_face_resnet().resnet.save_pretrained(tmp_path / "backbone")
    with pytest.raises(InputError, match="no weights for classifier"):
        export(tmp_path / "backbone")


def test_a_resize_that_no_option_repeats_is_only_assumed():
    def from_the_corner(image):
        return np.asarray(image.resize((48, 48)))[:32, :32].transpose(2, 0, 1) / 255

    colours, geometry = measure_preprocessing(from_the_corner, "")
    assert (colours.stated, colours.std, geometry.stated) == (True, (1, 1, 1), False)


@pytest.mark.parametrize(("mode", "fraction"), [("squash", 1), ("squash", 0.9), ("center", 1.15)])
def test_a_timm_folder_gives_timms_pixels(tmp_path, mode, fraction):
    module = scrambled(timm.create_model("test_efficientnet", num_classes=3))
    module.pretrained_cfg |= {"crop_mode": mode, "crop_pct": fraction, "input_size": (3, 64, 64)}
    config = {"label_names": NAMES}
    timm.models.save_for_hf(module, tmp_path / "mine", config, safe_serialization=True)
    result = export(tmp_path / "mine")
    assert (result.info.classes, result.assumed) == (NAMES, {})
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=module))
    theirs = transform(PHOTO).numpy().transpose(1, 2, 0) * result.info.std + result.info.mean
    np.testing.assert_allclose(result.info.recipe.prepare(PHOTO), 255 * theirs, atol=0.01)
    assert_matches_hooks(result.path, module)


def test_keras_and_tflite_files_name_their_conversion(tmp_path):
    (tmp_path / "m.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(99))
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        for name in ("config.json", "model.weights.h5"):
            archive.writestr(name, "{}")
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "saved_model.pb").write_bytes(b"\x08")
    for name, words in {
        "m.h5": "Keras model.*format='onnx'",
        "m.keras": "Keras model.*format='onnx'",
        "m.tflite": "TFLite model.*tf2onnx.convert --tflite .*m.tflite",
        "saved": "TensorFlow model.*--saved-model",
    }.items():
        with pytest.raises(InputError, match=words):
            export(tmp_path / name)


def test_a_mistyped_path_is_not_looked_up_online(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in ("runs/secret", "absent/model.pt", "a/b/c"):
        with pytest.raises(InputError, match="does not exist"):
            export(name)


def test_numpy_values_in_a_checkpoint_need_trust(tmp_path):
    state = scrambled(ResNet([1, 1, 1], [4, 4, 8, 12], 3)).state_dict()
    for names in (np.array(NAMES), list(np.array(NAMES))):
        saved = {"model": state, "classes": names, "mean": [0] * 3, "std": [255] * 3}
        torch.save(saved, tmp_path / "net.pt")
        result = export(tmp_path / "net.pt")
        assert (result.info.classes, result.info.std) == (list("012"), [1] * 3)
        assert "--trust would read" in result.notes[0]
        assert export(tmp_path / "net.pt", trust=True).info.classes == NAMES


def test_a_fine_tuned_timm_folder_may_keep_a_stale_configuration(tmp_path):
    module = scrambled(timm.create_model("test_efficientnet", num_classes=3))
    timm.models.save_for_hf(module, tmp_path / "mine", safe_serialization=True)
    assert {"size", "mean", "resize"} <= export(tmp_path / "mine").assumed.keys()


def test_a_processor_without_one_size_states_none():
    (preset,) = measure_preprocessing(lambda image: np.asarray(image).transpose(2, 0, 1) / 255, "")
    assert (preset.size, preset.std) == (None, (1, 1, 1))


def test_a_uint8_input_takes_bytes(tmp_path):
    module, images = Scaled(1 / 64, -2).eval(), blotches(3, 0)
    torch.onnx.export(module, (torch.from_numpy(images),), tmp_path / "k.onnx", dynamo=False)
    logits = Network(export(tmp_path / "k.onnx").path).features(images).logits
    np.testing.assert_allclose(logits, module(torch.from_numpy(images)).detach(), 1e-3, 1e-3)
