"""The rewritten graph computes what forward hooks see."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm.layers
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from export import export
from export.architectures.cifar import DenseNet
from runtime import InputError
from runtime.engine.network import Network
from tests.models import assert_matches_hooks, by_hooks, scrambled, small_net, without_record
from tests.pictures import blotches, stripes


class Wrapped(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.body, self.finish, self.auxiliary = small_net(), finish, nn.Linear(10, 5)

    def forward(self, x):
        features = self.body[:-1](x)
        return self.finish(self.body[-1](features), features, self.auxiliary(features))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.Linear(3, 2)

    def forward(self, x):
        return self.fc(self.norm(self.conv(self.norm(self.conv(x)).relu())).mean((2, 3)))


@settings(max_examples=8)
@given(st.integers(1, 7), st.integers(1, 13), st.integers(3, 20), st.sampled_from(["x86", "cuda"]))
def test_any_densenet_matches_hooks(tmp_path_factory, layers, growth, width, target):
    module = scrambled(DenseNet(layers, growth, (width, width + 3, width + 1), 3))
    path = tmp_path_factory.mktemp("densenet") / "net.onnx"
    assert_matches_hooks(export(module, path, size=12, target=target).path, module)


@pytest.mark.parametrize("target", ["x86", "arm", "cuda"])
def test_depthwise_and_squeeze_excite_layers_match_hooks(tmp_path, target):
    module = scrambled(torchvision.models.mobilenet_v3_small(num_classes=4), (64, 64))
    assert_matches_hooks(export(module, tmp_path / "n.onnx", size=64, target=target).path, module)


@pytest.mark.parametrize(
    ("size", "widths", "settings", "rewritten"),
    [
        ((24, 24), (64, 64), {}, True),
        ((29, 22), (125, 40), {"bias": False}, True),
        ((13, 14), (256, 256), {}, True),
        ((7, 7), (512, 512), {}, True),
        ((24, 24), (16, 16), {}, False),
        ((24, 24), (64, 64), {"padding": 0}, False),
        ((48, 48), (64, 64), {"stride": 2}, False),
        ((24, 24), (64, 64), {"dilation": 2}, False),
        ((24, 24), (128, 128), {"groups": 2}, False),
    ],
)
def test_winograd_convolutions_match_hooks(tmp_path, size, widths, settings, rewritten):
    first, second = widths
    wide = nn.Conv2d(first, second, 3, **{"padding": 1} | settings)
    layers = [nn.Conv2d(3, first, 1), nn.ReLU(), wide, nn.BatchNorm2d(second), nn.ReLU()]
    # Pooling to a grid keeps positions apart, so that a misplaced tile changes the logits.
    head = [nn.AvgPool2d(3), nn.Flatten(), nn.LazyLinear(3)]
    module = scrambled(nn.Sequential(*layers, *head), size[::-1])
    path = export(module, tmp_path / "n.onnx", size=size, winograd=True).path
    assert_matches_hooks(path, module)
    assert (b"winograd/" in path.read_bytes()) == rewritten


def test_winograd_leaves_a_model_without_wide_convolutions_as_it_is(tmp_path):
    module = scrambled(torchvision.models.mobilenet_v3_small(num_classes=4), (64, 64))
    plain, asked = (
        export(module, tmp_path / f"{w}.onnx", size=64, winograd=w) for w in (False, True)
    )
    assert without_record(plain.path) == without_record(asked.path)


@pytest.mark.parametrize(("target", "shapes"), [("x86", 1), ("cuda", 0)])
def test_a_transformer_asks_for_no_shape_but_its_batch(tmp_path, target, shapes):
    module = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=4)
    nodes = onnx.load(export(module, tmp_path / "n.onnx", size=32, target=target).path).graph.node
    kinds = [node.op_type for node in nodes]
    assert kinds.count("Shape") == shapes and "Where" not in kinds


def test_cuda_averages_a_large_map_in_two_steps(tmp_path):
    module = small_net()
    path = export(module, tmp_path / "n.onnx", size=(80, 60), target="cuda").path
    assert_matches_hooks(path, module)


def test_file_is_standard_and_says_nothing_of_this_machine(calibrated):
    model = onnx.load(calibrated)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (
        8,
        [("", 18)],
    )
    assert [o.name for o in model.graph.output] == [
        *("logits", "latent", "bn_mean", "bn_std", "early", "deep", "levels", "picture")
    ]
    assert [(i.name, i.type.tensor_type.elem_type) for i in model.graph.input] == [("image", 2)]
    assert all(entry.key.startswith("ood.") for entry in model.metadata_props)
    assert b".py" not in calibrated.read_bytes()
    assert Network(calibrated).info.target == "x86"


@pytest.mark.parametrize("target", ["x86", "cuda"])
def test_dead_channels_and_large_offsets_keep_their_statistics(tmp_path, target):
    module = small_net()
    with torch.no_grad():
        module[0].weight[0], module[1].running_var[0], module[1].running_mean[0] = 0, 0, 5
        module[0].bias[0] = 5
        module[1].weight[1], module[1].bias[1] = 1e-7, 3
    assert_matches_hooks(export(module, tmp_path / "n.onnx", size=16, target=target).path, module)


@pytest.mark.parametrize(("gamma", "products"), [(-0.5, 0), (1e-11, 0), (-1e-20, 1), (0, 1)])
def test_cuda_moves_gamma_into_the_convolution_where_it_can(tmp_path, gamma, products):
    module = small_net()
    with torch.no_grad():
        module[1].weight.fill_(0.7), module[4].weight.fill_(-0.7)
        module[1].weight[1], module[1].bias[1] = gamma, 3
    path = export(module, tmp_path / "n.onnx", size=16, target="cuda").path
    assert_matches_hooks(path, module)
    assert sum(n.name.startswith("affine/Mul") for n in onnx.load(path).graph.node) == products
    assert Network(path).info.target == "cuda"


def frozen():
    module = small_net()
    replacement = torchvision.ops.FrozenBatchNorm2d(6)
    replacement.load_state_dict(module[1].state_dict())
    module[1] = replacement
    return module


def fused_activation(freeze):
    module = small_net()
    module[1] = timm.layers.BatchNormAct2d(6, act_layer=nn.SiLU)
    scrambled(module)
    return timm.layers.norm_act.freeze_batch_norm_2d(module) if freeze else module


def norm_in_head():
    return scrambled(nn.Sequential(*small_net()[:-1], nn.BatchNorm1d(10), nn.Linear(10, 3)))


@pytest.mark.parametrize(
    "build",
    [
        frozen,
        lambda: fused_activation(freeze=False),
        lambda: fused_activation(freeze=True),
        norm_in_head,
        lambda: scrambled(Twice()),
    ],
    ids=["frozen", "timm", "timm frozen", "in the head", "called twice"],
)
def test_every_kind_of_batch_norm_matches_hooks(tmp_path, build):
    module = build()
    result = export(module, tmp_path / "n.onnx", size=16)
    assert len(set(result.info.bn_layers)) == 2
    assert_matches_hooks(result.path, module)


def test_grey_and_non_square_inputs(tmp_path):
    module = small_net(channels=1)
    result = export(module, tmp_path / "n.onnx", size=(24, 12), mean=0.4, std=np.array([0.3]))
    assert result.info.recipe.shape == (12, 24, 1)
    assert_matches_hooks(result.path, module)


@pytest.mark.parametrize(
    "finish",
    [
        lambda logits, features, auxiliary: (logits, auxiliary),
        lambda logits, features, auxiliary: (features, logits),
        lambda logits, features, auxiliary: {"auxiliary": auxiliary, "logits": logits},
        lambda logits, features, auxiliary: {"aux": auxiliary, "out": logits},
        lambda logits, features, auxiliary: logits.softmax(1),
        lambda logits, features, auxiliary: logits.log_softmax(1),
    ],
)
def test_logits_are_found_among_other_outputs(tmp_path, finish):
    module = Wrapped(finish)
    assert_matches_hooks(export(module, tmp_path / "n.onnx", size=16).path, module.body)


def test_heads_of_different_widths_need_a_choice(tmp_path):
    module = Wrapped(
        lambda logits, features, auxiliary: (nn.functional.normalize(features), logits)
    )
    with pytest.raises(InputError, match=r"--logits 0 \(10 values\) or --logits 1 \(5 values\)"):
        export(module, tmp_path / "n.onnx", size=16)
    assert_matches_hooks(export(module, tmp_path / "n.onnx", size=16, logits=1).path, module.body)


def test_a_single_logit_becomes_two_classes_with_its_sigmoid(tmp_path):
    module, images = small_net(classes=1), blotches(3, 0)
    network = Network(
        export(nn.Sequential(module, nn.Sigmoid()), tmp_path / "n.onnx", size=16).path
    )
    logit = by_hooks(module, images, network.info.mean, network.info.std)["logits"][:, 0]
    softmax = torch.from_numpy(network.features(images).logits).softmax(1)
    np.testing.assert_allclose(softmax[:, 1], 1 / (1 + np.exp(-logit)), atol=1e-5)


@pytest.mark.parametrize("target", ["x86", "cuda"])
def test_a_model_trained_on_bgr_takes_its_pixels_mean_and_std_as_rgb(tmp_path, target):
    module, images = small_net(), blotches(3, 0)
    mean, std = [0.9, 0.5, 0.1], [0.2, 0.3, 0.4]
    options = {"size": 16, "bgr": True, "mean": mean, "std": std, "target": target}
    network = Network(export(module, tmp_path / "n.onnx", **options).path)
    expected = by_hooks(module, images[..., ::-1], mean[::-1], std[::-1])["logits"]
    np.testing.assert_allclose(network.features(images).logits, expected, atol=1e-4)
    assert (network.info.mean, network.info.std) == (mean, std)
    stored = {tensor.name: tensor for tensor in onnx.load(network.path).graph.initializer}
    shift = onnx.numpy_helper.to_array(stored[network.info.normalisation[1]])
    np.testing.assert_allclose(shift.ravel(), -np.divide(mean, std), rtol=1e-6)


@pytest.mark.parametrize(("deepest", "columns"), [(False, [1, 4, 7]), (True, [6, 7, 8])])
def test_fewer_layers_are_columns_of_all_layers(module, calibrated, tmp_path, deepest, columns):
    full, images = Network(calibrated), blotches(2, 0)
    options = {"size": 16, "mean": full.info.mean, "std": full.info.std, "bn_deepest": deepest}
    few = Network(export(module, tmp_path / "n.onnx", bn_layers=3, **options).path)
    assert few.info.bn_layers == [full.info.bn_layers[i] for i in columns]
    expected = full.features(images)["bn_std"][:, columns]
    np.testing.assert_allclose(few.features(images)["bn_std"], expected, atol=1e-4)


@pytest.mark.parametrize("target", ["x86", "cuda"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.005), ("int8", 0.06)])
def test_reduced_precision_keeps_predictions_and_statistics(
    module, tmp_path, precision, tolerance, target
):
    data = stripes(200, seed=3)
    options = {"precision": precision, "data": data, "target": target, "bn_layers": 99}
    result = export(module, tmp_path / "n.onnx", size=16, **options)
    model, network = onnx.load(result.path), Network(result.path)
    onnx.checker.check_model(model, full_check=True)
    stored = onnx.TensorProto.FLOAT16 if precision == "fp16" else onnx.TensorProto.INT8
    assert stored in {tensor.data_type for tensor in model.graph.initializer}
    expected = by_hooks(module, data[0], network.info.mean, network.info.std)
    features = network.features(data[0])
    np.testing.assert_allclose(features["bn_std"], expected["bn_std"], atol=tolerance)
    accuracy = np.mean(features.logits.argmax(1) == data[1])
    assert result.precision_change.accuracy_after == pytest.approx(accuracy)
    assert accuracy > result.precision_change.accuracy_before - 0.03


def test_the_callers_module_is_left_alone(tmp_path):
    module = small_net().train().double()
    export(module, tmp_path / "n.onnx", size=16)
    assert module.training and module[0].weight.dtype == torch.float64


AFFINE_GRID = """
import sys, torch
from export import export
from tests.models import small_net
class Warp(torch.nn.Module):
    def forward(self, x):
        theta = torch.eye(2, 3) + x.mean((1, 2, 3)).view(-1, 1, 1) / 10
        grid = torch.nn.functional.affine_grid(theta, x.shape, align_corners=False)
        return torch.nn.functional.grid_sample(x, grid, align_corners=False)
export(torch.nn.Sequential(Warp(), small_net()), sys.argv[1], size=16)
"""


def test_a_model_that_the_tracer_cannot_convert_exports_quietly(tmp_path):
    arguments = [sys.executable, "-c", AFFINE_GRID, tmp_path / "n.onnx"]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def convolution_widths(path):
    graph = onnx.load(path).graph
    kernels = {tensor.name: tensor.dims for tensor in graph.initializer}
    return [kernels[node.input[1]][0] for node in graph.node if node.op_type == "Conv"]


@pytest.mark.parametrize(("target", "widths"), [("x86", [16, 16]), ("arm", [6, 10])])
def test_x86_pads_channels_to_whole_blocks(tmp_path, target, widths):
    module = small_net()
    path = export(module, tmp_path / "n.onnx", size=16, target=target).path
    assert convolution_widths(path)[:2] == widths
    assert_matches_hooks(path, module)


@pytest.mark.parametrize(("target", "enlarged"), [("x86", 1), ("arm", 0)])
def test_x86_enlarges_a_gate_to_its_feature_map(tmp_path, target, enlarged):
    module = small_net()
    module.insert(3, torchvision.ops.SqueezeExcitation(6, 2))
    path = export(module, tmp_path / "n.onnx", size=16, target=target).path
    nodes = onnx.load(path).graph.node
    resized = {node.output[0] for node in nodes if node.op_type == "Resize"}
    assert (
        sum(node.op_type == "Mul" and bool(resized & {*node.input}) for node in nodes) == enlarged
    )
    assert_matches_hooks(path, module)
