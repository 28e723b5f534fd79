"""Export finds from data what nothing states, and calibration checks what was only assumed."""

import copy
import shlex
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from benchmarks.train import as_floats, train
from calibrate import calibrate
from export import export
from export.architectures.cifar import DenseNet
from export.input_spec import InputSpec
from export.preprocessing.presets import CIFAR, IMAGENET
from export.preprocessing.probe import Probe, Response
from export.preprocessing.sample import ImageSample
from export.preprocessing.search import search
from export.preprocessing.trials import Trials
from runtime import Detector, InputError
from runtime.engine.network import Network
from runtime.inputs.recipes import ImageRecipe
from tests.models import small_net
from tests.pictures import CLASSES, SIDE, blotches, save_folder, stripes

pytestmark = pytest.mark.filterwarnings("ignore")
# Larger than the network's input, so that their own size gives nothing away.
IMAGES, LABELS = stripes(160, seed=5, side=40)
COLOURS = {"mean": CIFAR.mean, "std": CIFAR.std}
HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}


def trained(model, recipe, images, labels, mean=CIFAR.mean, std=CIFAR.std):
    inputs = np.stack([recipe.prepare(image) for image in images])
    return train(model, as_floats(torch.from_numpy(inputs), mean, std), torch.tensor(labels), 6)


def dense():
    torch.manual_seed(0)
    return DenseNet(1, 6, (12, 16, 20), 4)


@pytest.fixture
def checkpoint(module, tmp_path):
    """A state dict that passes for a 32-pixel CIFAR model's, but was trained at 16."""
    torch.save(module.state_dict(), tmp_path / "my model.pt")
    return tmp_path / "my model.pt"


@pytest.fixture(scope="module")
def without_batch_norm():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 12, 5), nn.ReLU(), nn.Conv2d(12, 12, 3, 2), nn.Tanh()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 4))
    return trained(model, ImageRecipe(SIDE, SIDE), *stripes(2048, 1), **HALF)


def test_the_misfit_is_that_of_forward_hooks(tmp_path):
    module, misfits = small_net(), []

    def see(layer, inputs):
        x, variance = inputs[0].double(), layer.running_var + layer.eps
        shift = (x.mean((0, 2, 3)) - layer.running_mean) ** 2 / variance
        spread = (x.var((0, 2, 3), correction=0) / variance).log() ** 2 / 2
        misfits.append(np.median((shift + spread)[layer.weight != 0].detach()))

    probe = Probe(export(module, tmp_path / "n.onnx", size=16).path.read_bytes())
    floats = as_floats(torch.from_numpy(blotches(9, 0, 24)), CIFAR.mean, CIFAR.std)
    for layer in (module[1], module[4]):
        layer.register_forward_pre_hook(see)
    logits = module(floats).detach().numpy()
    response = probe.respond(floats.contiguous().numpy())
    assert response.misfit == pytest.approx(np.mean(misfits), rel=1e-3)
    np.testing.assert_allclose(response.logits, logits, atol=1e-4)


@pytest.mark.parametrize("labelled", [False, True])
def test_the_size_is_found(checkpoint, tmp_path, command, labelled):
    folder = save_folder(tmp_path / "images", IMAGES, LABELS if labelled else None)
    status, out, _ = command("export", checkpoint, "--data", folder)
    assert status == 0 and "16x16  (from the data: batch norm fits" in out
    assert "crop  (assumed: a guess, and the data cannot tell; set --resize)" in out
    assert calibrate(tmp_path / "my model.onnx", folder, scorer="energy").images == len(IMAGES)


def test_the_mean_std_and_channel_order_are_found(tmp_path):
    images, labels = stripes(2048, 1, side=40)
    model = trained(dense(), ImageRecipe(SIDE, SIDE), images[..., ::-1], labels, **HALF)
    result = export(model, tmp_path / "n.onnx", data=IMAGES)
    info = result.info
    assert (info.mean, info.std, info.model_bgr) == (HALF["mean"], HALF["std"], True)
    assert info.recipe.shape == (SIDE, SIDE, 3)
    assert {"mean", "std", "bgr", "size"} <= result.found.keys() - result.assumed.keys()


@pytest.mark.parametrize("resize", ["crop", "stretch", "letterbox"])
def test_the_resize_is_found(tmp_path, resize):
    def wide(count, seed):
        images, labels = stripes(count, seed, side=48)
        return images[:, :24], labels

    model = trained(dense(), ImageRecipe(SIDE, SIDE, resize=resize), *wide(1024, 1))
    result = export(model, tmp_path / "n.onnx", size=SIDE, data=wide(100, 2)[0], **COLOURS)
    assert result.info.recipe.resize == resize and "resize" in result.found


def test_what_the_user_gave_is_kept(checkpoint):
    result = export(checkpoint, size=32, data=IMAGES)
    assert result.info.recipe.height == 32 and "size" not in result.found | result.assumed


@pytest.mark.parametrize("labelled", [False, True])
def test_calibration_prints_the_command_that_mends_the_size(checkpoint, command, labelled):
    (checkpoint.parent / "names.txt").write_text("\n".join(CLASSES))
    network = export(checkpoint, classes=checkpoint.parent / "names.txt", bn_layers=5).path
    data = (IMAGES, LABELS) if labelled else IMAGES
    with pytest.raises(InputError, match="clearly better with --size 16 ") as refusal:
        calibrate(network, data)
    assert not network.with_suffix(".ood.npz").exists()
    python, _, package, *arguments = shlex.split(str(refusal.value).splitlines()[1])
    assert (python, command(package, *arguments)[0]) == ("python", 0)
    info = Network(network).info
    assert (info.recipe.height, info.classes, len(info.bn_layers)) == (SIDE, CLASSES, 5)
    standalone = calibrate(network, data, scorer="energy").standalone
    assert b"my model" in network.read_bytes() and b"my model" not in standalone.read_bytes()


def test_a_given_size_is_refused_only_where_the_images_clearly_contradict_it(module, tmp_path):
    network = export(module, tmp_path / "n.onnx", size=18, **COLOURS).path
    assert calibrate(network, IMAGES, scorer="energy").images == len(IMAGES)
    export(module, network, size=64, **COLOURS)
    with pytest.raises(InputError, match=r"export\(model, .*size=\(16, 16\)"):
        calibrate(network, IMAGES)


def test_batch_norm_that_remembers_other_images_does_not_choose_the_size(checkpoint, tmp_path):
    others = save_folder(tmp_path / "others", blotches(80, 0, 40))
    result = export(checkpoint, data=others)
    assert result.info.recipe.height == 32 and "size" in result.assumed
    with pytest.raises(InputError, match=r"only assumed.*\n.*--size SIZE"):
        calibrate(result.path, others)


def test_a_network_that_hides_its_batch_norms_points_to_export(checkpoint, tmp_path):
    folder, option = save_folder(tmp_path / "images", IMAGES), {"target": "cuda"}
    with pytest.raises(InputError, match=f"--data {folder}"):
        calibrate(export(checkpoint, **option).path, folder)
    assert export(checkpoint, data=folder, **option).info.recipe.height == SIDE


def test_a_gross_error_shows_in_a_graph_for_a_gpu(module, tmp_path):
    network = export(module, tmp_path / "n.onnx", size=SIDE, mean=0, std=1, target="cuda").path
    with pytest.raises(InputError, match=r"clearly better with --mean 0\.48"):
        calibrate(network, stripes(160, seed=5)[0])


def test_without_batch_norm_only_labels_check_the_colours(without_batch_norm, tmp_path):
    network = export(without_batch_norm, tmp_path / "n.onnx", size=SIDE).path
    with pytest.raises(InputError, match="only labels can check them"):
        calibrate(network, IMAGES)
    export(without_batch_norm, network, size=SIDE, **HALF)
    assert calibrate(network, IMAGES, scorer="energy").images == len(IMAGES)


def test_labels_find_the_colours_without_batch_norm(without_batch_norm, tmp_path):
    """The same model, with its normalisation folded into its first layer, takes plain bytes."""
    model = copy.deepcopy(without_batch_norm)
    with torch.no_grad():
        model[0].bias -= model[0].weight.sum((1, 2, 3))
        model[0].weight *= 2 / 255
    network = export(model, tmp_path / "n.onnx", size=SIDE).path
    with pytest.raises(InputError, match=r"--std 0.00392.* \(accuracy rises"):
        calibrate(network, (IMAGES, LABELS))
    info = export(model, network, size=SIDE, data=(IMAGES, LABELS)).info
    assert info.std == [1 / 255] * 3
    assert (
        np.mean(
            Network(network).features(stripes(400, 9)[0]).logits.argmax(1) == np.arange(400) % 4
        )
        > 0.8
    )


def test_without_batch_norm_the_size_must_be_given(without_batch_norm, tmp_path):
    network = export(without_batch_norm, tmp_path / "n.onnx", **HALF).path
    with pytest.raises(InputError, match=r"224x224, was only assumed.*no batch norm"):
        calibrate(network, (IMAGES[:60], LABELS[:60]), independent=True)


def test_a_size_that_the_layers_fix_is_no_guess(tmp_path):
    model = nn.Sequential(nn.Conv2d(1, 2, 5), nn.Flatten(), nn.Linear(2 * 24 * 24, 3))
    result = export(model, tmp_path / "n.onnx")
    assert result.info.recipe.shape == (28, 28, 1) and "size" in result.stated


def test_large_photos_and_blank_frames_do_not_mislead_the_search(checkpoint):
    large = [Image.fromarray(image).resize((760, 760)) for image in IMAGES[:48]]
    data = [*large, *np.zeros((48, 40, 40, 3), np.uint8)]
    assert export(checkpoint, data=iter(data)).info.recipe.height == SIDE


def test_class_folders_name_the_verdicts(module, tmp_path):
    network = export(module, tmp_path / "n.onnx", size=SIDE, **COLOURS).path
    names = sorted(CLASSES)
    folder = save_folder(tmp_path / "images", IMAGES, LABELS, names)
    result = calibrate(network, folder, scorer="energy")
    for path in (network, result.standalone):
        assert Detector(path).classes == names
        verdicts = Detector(path).detect_batch(IMAGES)
        assert list(verdicts.class_name) == [names[label] for label in verdicts.label]
    assert "upright" in result.report.read_text()
    # Folders that only the predictions match to classes may hold something else.
    calibrate(network, save_folder(tmp_path / "other", IMAGES, LABELS), scorer="energy")
    assert Detector(network).classes == list("0123")


def test_a_channel_order_that_is_not_taken_leaves_the_mean_as_it_was_given():
    """The search also tries BGR with the mean and std reversed, which here fits a little better."""
    start = InputSpec(ImageRecipe(SIDE, SIDE), list(IMAGENET.mean), list(IMAGENET.std))

    class Indifferent(Trials):
        def _respond(self, spec, rows, zoom=1.0):
            return Response(0.019 if spec.bgr and spec.mean != start.mean else 0.02, None)

    probe = SimpleNamespace(multiplications=0, has_batch_norm=True, sees_channels=True)
    sample = ImageSample.of(IMAGES, [None] * len(IMAGES), start.recipe)
    for doubt in (False, True):
        assert search(Indifferent(probe, sample, CLASSES), start, ["bgr"], doubt).spec == start


@pytest.mark.parametrize(("name", "values"), [("mean", [0.1, 0.2, 0.3]), ("std", [1.0] * 3)])
def test_a_mean_or_a_std_that_is_given_alone_is_kept(checkpoint, tmp_path, name, values):
    result = export(checkpoint, tmp_path / "n.onnx", size=SIDE, data=IMAGES, **{name: values})
    assert getattr(result.info, name) == values
    with pytest.raises(InputError, match="clearly better with --mean"):
        calibrate(result.path, IMAGES)
