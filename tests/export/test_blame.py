"""A failed export says truly whether the model or oodgate is at fault."""

import numpy as np
import onnx_ir as ir
import pytest
import torch
from torch import nn

from export import export
from export.graph import Builder
from export.passes.batch_norm import fold_batch_norm
from runtime.errors import InputError, InternalError
from tests.models import small_net

pytestmark = pytest.mark.filterwarnings("ignore")


def crash(model, tapped, **_):
    raise KeyError("lost")


def wrong_values(model, tapped, **_):
    fold_batch_norm(model, tapped)
    Builder(model.graph, "bug").set_input(tapped[0].node, 2, np.ones(6))


def invalid_graph(model, tapped, **_):
    tapped[0].node.attributes["no_such_attribute"] = ir.AttrInt64("no_such_attribute", 1)


@pytest.mark.parametrize(
    ("bug", "detail"),
    [(crash, "lost"), (wrong_values, "self-check failed"), (invalid_graph, "cannot be opened")],
)
@pytest.mark.parametrize("fixed_batch", [False, True])
def test_a_fault_in_a_pass_is_ours(tmp_path, monkeypatch, bug, detail, fixed_batch):
    source = small_net()
    if fixed_batch:
        options = {"dynamo": False, "do_constant_folding": False}
        torch.onnx.export(source, (torch.zeros(1, 3, 16, 16),), tmp_path / "t.onnx", **options)
        source = tmp_path / "t.onnx"
    monkeypatch.setattr("export.targets.fold_batch_norm", bug)
    with pytest.raises(InternalError, match="fault in oodgate, not in the model") as caught:
        export(source, tmp_path / "n.onnx", size=16)
    assert detail in str(caught.value.__cause__)
    assert not (tmp_path / "n.onnx").exists()


def test_the_command_says_how_to_get_the_traceback(tmp_path, monkeypatch, command):
    torch.save(small_net(), tmp_path / "net.pt")
    monkeypatch.setattr("export.targets.fold_batch_norm", crash)
    monkeypatch.delenv("OODGATE_DEBUG", raising=False)
    status, _, error = command("export", tmp_path / "net.pt", "--size", 16)
    assert status == 1 and "please report it. Set OODGATE_DEBUG=1" in error


class Step(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return self.step(x)


@pytest.mark.parametrize("step", [lambda x: x + torch.randn_like(x), lambda x: x - x.mean(0)])
def test_a_random_or_batch_dependent_model_is_the_users(tmp_path, step):
    with pytest.raises(InputError, match="random, depends on the batch"):
        export(nn.Sequential(Step(step), small_net()), tmp_path / "n.onnx", size=16)


def test_a_batch_size_that_cannot_be_freed_is_named(tmp_path):
    module = nn.Sequential(Step(lambda x: torch.stack([x[0], x[1]])), small_net())
    torch.onnx.export(module, (torch.zeros(2, 3, 16, 16),), tmp_path / "t.onnx", dynamo=False)
    with pytest.raises(InputError, match="batch size is fixed at 2"):
        export(tmp_path / "t.onnx")


def test_the_self_check_sees_dark_frames(tmp_path):
    def brighten_unless_traced(x):
        dark = x.mean((1, 2, 3), keepdim=True) < -1.2
        return x if torch.jit.is_tracing() else x + dark

    with pytest.raises(InputError, match="self-check failed"):
        export(
            nn.Sequential(Step(brighten_unless_traced), small_net()), tmp_path / "n.onnx", size=16
        )


def test_a_damaged_name_in_an_onnx_file_is_the_users(tmp_path):
    path = tmp_path / "t.onnx"
    torch.onnx.export(small_net(), (torch.zeros(1, 3, 16, 16),), path, dynamo=False)
    path.write_bytes(path.read_bytes().replace(b"pytorch", b"pyt\xffrch"))
    with pytest.raises(InputError, match="damaged"):
        export(path)
