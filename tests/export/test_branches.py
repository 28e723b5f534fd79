"""A model whose Python code depends on its input's values is refused."""

import pytest
import torch
from torch import nn

from export import export
from runtime import InputError
from tests import torchscript
from tests.models import assert_matches_hooks, small_net

pytestmark = pytest.mark.filterwarnings("ignore")


class Before(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.body = step, small_net()

    def forward(self, x):
        return self.body(self.step(x))


class Brighten(nn.Module):
    def forward(self, x):
        if x.mean() < -1.2:
            x = x + 1
        return x


class Halve(nn.Module):
    def forward(self, x):
        while x.abs().max() > 50:
            x = x / 2
        return x


class Flatten(nn.Module):
    def forward(self, x):
        if x.dim() == 5:
            x = x.flatten(0, 1)
        return x


def through_a_buffer(x):
    buffer = torch.zeros(2)
    buffer[:1].copy_(x.max())
    return -x if buffer.sum() > 50 else x


def caught(x):
    try:
        return -x if x.max() > 50 else x
    except Exception:
        return x


READS = {
    "if": Brighten(),
    "while": Halve(),
    "item": lambda x: x / max(x.max().item(), 50),
    "tolist": lambda x: -x if max(x.flatten().tolist()) > 50 else x,
    "numpy": lambda x: -x if x.detach().numpy().max() > 50 else x,
    "equal": lambda x: x if torch.equal(x, x.clamp(max=50)) else -x,
    "count": lambda x: -x if len(x[x > 50]) else x,
    "shape of a selection": lambda x: -x if (x > 50).nonzero().shape[0] else x,
    "new tensor": lambda x: x * 2 if torch.tensor([x.mean()]) < -1.2 else x,
    "new tensor by keyword": lambda x: x - torch.as_tensor(data=[[x.mean()]]),
    "typed tensor": lambda x: x * 2 if torch.FloatTensor([x.mean()]) < -1.2 else x,
    "filled tensor": lambda x: x * 2 if torch.full((1,), x.mean()) < -1.2 else x,
    "text": lambda x: x * 2 if float(f"{x.mean():.3f}") < -1.2 else x,
    "buffer": through_a_buffer,
    "caught": caught,
}


@pytest.mark.parametrize("read", READS)
def test_reading_the_inputs_values_is_refused_with_the_line(tmp_path, read):
    with pytest.raises(InputError, match=r"input's values.*test_branches\.py, line \d+.*where"):
        export(Before(READS[read]), tmp_path / "n.onnx", size=16)


@pytest.mark.parametrize("step", [Brighten, Halve])
@pytest.mark.parametrize("scripted", [False, True])
def test_the_command_refuses_branches_in_files(tmp_path, command, step, scripted):
    if scripted:
        torchscript.script(Before(step())).save(tmp_path / "net.pt")
    else:
        torch.save(Before(step()), tmp_path / "net.pt")
    status, _, error = command("export", tmp_path / "net.pt", "--trust", "--size", 16)
    assert status == 1 and "net.pt" in error and "torch.where" in error


HARMLESS = {
    "shape": lambda x: x if x.shape[-1] == 16 and len(x) > 0 else -x,
    "constant": lambda x: x * torch.ones(3).to(x).sum().item() / 3,
    "like": lambda x: x if torch.ones_like(x).all() and not x.new_zeros(1) else -x,
    "tensor of a shape": lambda x: torch.as_tensor(x) * torch.tensor([x.shape[-1]]) / 16,
    "where": lambda x: torch.where(x.mean((1, 2, 3), keepdim=True) < -1.2, x + 1, x),
}


@pytest.mark.parametrize("step", HARMLESS)
def test_shapes_constants_and_tensor_choices_export(tmp_path, step):
    module = Before(HARMLESS[step])
    assert_matches_hooks(export(module, tmp_path / "n.onnx", size=16).path, module)


def test_a_scripted_branch_on_shapes_exports(tmp_path):
    module = Before(Flatten())
    path = export(torchscript.script(module), tmp_path / "n.onnx", size=16).path
    assert_matches_hooks(path, module)
