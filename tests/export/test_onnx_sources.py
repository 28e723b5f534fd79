"""Other people's ONNX files."""

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from onnx import helper, numpy_helper
from scipy.special import softmax
from torch import nn

from export import export
from runtime import InputError
from runtime.engine.backend import Model
from runtime.engine.network import Network
from runtime.engine.session import Session
from tests.models import assert_matches_hooks, small_net
from tests.pictures import blotches

pytestmark = pytest.mark.filterwarnings("ignore")


class Viewed(nn.Module):
    """The batch size ends up as a constant in the graph."""

    def __init__(self, batch):
        super().__init__()
        self.body, self.batch = small_net(), batch

    def forward(self, x):
        return self.body[-1](self.body[:7](x).view(self.batch, -1))


def save(module, path, batch=1, **options):
    options = {"dynamo": False, "do_constant_folding": False} | options
    torch.onnx.export(module.eval(), (torch.zeros(batch, 3, 16, 16),), path, **options)
    return path


@pytest.mark.parametrize(("opset", "batch"), [(9, 1), (13, 4), (20, 1)])
def test_any_opset_and_fixed_batch(tmp_path, opset, batch):
    module = Viewed(batch)
    options = {"opset_version": opset, "keep_initializers_as_inputs": opset == 9}
    result = export(save(module, tmp_path / "theirs.onnx", batch, **options))
    assert result.path.name == "theirs-network.onnx"
    assert_matches_hooks(result.path, module.body)


@pytest.mark.parametrize(("opset", "layer"), [(20, nn.GELU()), (19, nn.AvgPool2d(2))])
def test_operators_newer_than_the_opset_are_spelled_out(tmp_path, opset, layer):
    module = small_net()
    module[2] = layer
    path = save(module, tmp_path / "t.onnx", opset_version=opset)
    assert_matches_hooks(export(path).path, module)


def test_folded_batch_norm_and_external_data(tmp_path, command):
    module = small_net()
    path = save(module, tmp_path / "theirs.onnx", dynamo=True, external_data=True, verbose=False)
    assert "no batch-norm statistics" in command("export", path, "-o", tmp_path / "n.onnx")[1]
    assert_matches_hooks(tmp_path / "n.onnx", module, skip=("bn_mean", "bn_std"))
    (tmp_path / "theirs.onnx.data").unlink()
    with pytest.raises(InputError, match=r"theirs\.onnx\.data, which is missing"):
        export(path)


def test_a_convolution_head_gives_a_pooled_latent(tmp_path):
    body = small_net()
    head = nn.Conv2d(10, 5, 1)
    head.weight.data, head.bias.data = body[-1].weight.data[..., None, None], body[-1].bias.data
    for layers in ([*body[:7], head], [*body[:6], head, body[6]]):
        result = export(save(nn.Sequential(*layers), tmp_path / "theirs.onnx"))
        assert result.info.head
        assert_matches_hooks(result.path, body)


def test_keras_style_graph(tmp_path):
    random = np.random.default_rng(0)
    weight, bias = (random.normal(0, 0.1, s).astype(np.float32) for s in ((768, 4), 4))
    graph = helper.make_graph(
        [
            helper.make_node("Reshape", ["x", "shape"], ["flat"]),
            helper.make_node("MatMul", ["flat", "weight"], ["product"]),
            helper.make_node("Add", ["bias", "product"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["y"]),
        ],
        "keras",
        [helper.make_tensor_value_info("x", 1, ["n", 16, 16, 3])],
        [helper.make_tensor_value_info("y", 1, ["n", 4])],
        list(
            map(
                numpy_helper.from_array,
                (weight, bias, np.array([-1, 768])),
                ("weight", "bias", "shape"),
                strict=True,
            )
        ),
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "k.onnx"
    )
    images = blotches(3, 0)
    result = export(tmp_path / "k.onnx")
    logits = Network(result.path).features(images).logits
    np.testing.assert_allclose(logits, images.reshape(3, -1) / 255 @ weight + bias, atol=1e-4)
    theirs = Session(Model((tmp_path / "k.onnx").read_bytes())).run(
        (images / 255).astype(np.float32)
    )
    np.testing.assert_allclose(softmax(logits, axis=1), theirs["y"], atol=1e-4)
    assert result.notes == ["Took the final softmax off, to get logits."]
    assert "Softmax" not in {node.op_type for node in onnx.load(result.path).graph.node}


def test_an_exported_network_is_not_exported_again(calibrated, tmp_path):
    with pytest.raises(InputError, match="already exported"):
        export(calibrated, tmp_path / "again.onnx")


def test_sizes_of_minus_one_are_free(tmp_path):
    module, axes = small_net(), {"x": {0: "n", 2: "h", 3: "w"}}
    model = onnx.load(save(module, tmp_path / "t.onnx", input_names=["x"], dynamic_axes=axes))
    for value in (*model.graph.input, *model.graph.output):
        for size in value.type.tensor_type.shape.dim:
            size.dim_value = size.dim_value or -1
    onnx.save(model, tmp_path / "t.onnx")
    result = export(tmp_path / "t.onnx", size=(24, 12))
    assert result.info.recipe.shape == (12, 24, 3)
    assert_matches_hooks(result.path, module)
    assert "size" in export(tmp_path / "t.onnx").assumed


class Cast(nn.Module):
    def __init__(self, body, inner):
        super().__init__()
        self.body, self.inner = body.to(inner), inner

    def forward(self, x):
        return self.body(x.to(self.inner)).to(x.dtype)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (torch.half, torch.half),
        (torch.float, torch.half),
        (torch.double, torch.float),
        (torch.double, torch.double),
    ],
)
def test_other_floating_point_types(tmp_path, outer, inner):
    module, example = Cast(small_net(), inner).eval(), (torch.zeros(1, 3, 16, 16, dtype=outer),)
    torch.onnx.export(module, example, tmp_path / "t.onnx", dynamo=False, do_constant_folding=False)
    assert_matches_hooks(export(tmp_path / "t.onnx").path, module.body.float())


def test_a_zip_map_is_taken_off(tmp_path):
    module = small_net()
    model = onnx.load(save(nn.Sequential(module, nn.Softmax(1)), tmp_path / "t.onnx"))
    names = list("vwxyz")
    scores = model.graph.output.pop().name
    model.graph.node.append(
        helper.make_node("ZipMap", [scores], ["y"], domain="ai.onnx.ml", classlabels_strings=names)
    )
    row = helper.make_map_type_proto(onnx.TensorProto.STRING, helper.make_tensor_type_proto(1, []))
    model.graph.output.append(helper.make_value_info("y", helper.make_sequence_type_proto(row)))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, tmp_path / "t.onnx")
    result = export(tmp_path / "t.onnx")
    assert result.info.classes == names
    assert_matches_hooks(result.path, module)


def timm_vit():
    return timm.create_model("test_vit", img_size=16, patch_size=4, depth=2, num_classes=3)


def torchvision_vit():
    module = torchvision.models.VisionTransformer(16, 4, 2, 2, 8, 16, num_classes=3)
    nn.init.normal_(module.heads.head.weight)
    return module


@pytest.mark.parametrize("build", [timm_vit, torchvision_vit])
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_vit_at_a_fixed_batch_size(tmp_path, build, batch, dynamo):
    module = build()
    options = {"dynamo": dynamo, "do_constant_folding": True, "verbose": False}
    path = save(module, tmp_path / "t.onnx", batch, **options)
    assert_matches_hooks(export(path).path, module)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_fixed_batch_with_a_permuted_input(tmp_path, batch, dynamo):
    class Permuted(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = small_net()

        def forward(self, x):
            return self.body(x.permute(0, 3, 1, 2))

    module, example = Permuted().eval(), (torch.zeros(batch, 16, 16, 3),)
    torch.onnx.export(module, example, tmp_path / "t.onnx", dynamo=dynamo, verbose=False)
    assert_matches_hooks(export(tmp_path / "t.onnx").path, module.body, ("bn_mean", "bn_std"))
