"""Repeat what fine-tuning scripts do to a library's model: replace its head, or its stem.

The weights show the new layers' shapes, but not an activation, a stride or a pooling. Those are
named after the architecture, as in `resnet18+gelu` or `resnet18+maxpool`.
"""

import re
from collections.abc import Collection

from torch import nn

from export.architectures.candidate import State

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "linear": nn.Identity,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "leaky-relu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
}
# For a ResNet's 3x3 stem: its stride, and whether max pooling follows.
STEMS = {"no-maxpool": (1, False), "maxpool": (1, True), "stride2": (2, True)}
# What data is asked about. The later activations behave much like one of these.
_TRIED_ACTIVATIONS = ("relu", "linear", "gelu", "tanh")


def apply_changes(module: nn.Module, state: State, named: Collection[str]) -> dict[str, list[str]]:
    """Change `module` to fit `state`, and return the choices for each part that they leave open.

    The first of each is the one taken, unless `named` holds another.
    """
    choices: dict[str, list[str]] = {}
    if _replace_stem(module, state, next((n for n in named if n in STEMS), "no-maxpool")):
        choices["arch"] = list(STEMS)
    activation = next((name for name in named if name in ACTIVATIONS), "relu")
    if _replace_head(module, state, ACTIVATIONS[activation]):
        choices["head"] = list(_TRIED_ACTIVATIONS)
    return choices


def has_small_stem(state: State) -> bool:
    """Return whether this is an ImageNet ResNet with the 3x3 stem that is usual on CIFAR."""
    stem = state.get("conv1.weight")
    return "layer4.0.conv1.weight" in state and stem is not None and stem.shape[2:] == (3, 3)


def _replace_stem(module: nn.Module, state: State, choice: str) -> bool:
    """Return whether the new stem leaves a choice."""
    convolutions = ((k, m) for k, m in module.named_modules() if isinstance(m, nn.Conv2d))
    key, stem = next(convolutions, ("", None))
    given = state.get(f"{key}.weight")
    if stem is None or given is None:
        return False
    if has_small_stem(state) and stem.kernel_size == (7, 7):
        stride, pooled = STEMS[choice]
        bias = f"{key}.bias" in state
        module.conv1 = nn.Conv2d(given.shape[1], len(given), 3, stride, padding=1, bias=bias)
        if not pooled:
            module.maxpool = nn.Identity()
        return True
    if given.shape[1:2] == (1,):  # fine-tuned for grey images
        stem.in_channels, stem.weight = 1, nn.Parameter(stem.weight[:, :1].clone())
    return False


def _replace_head(module: nn.Module, state: State, activation: type[nn.Module]) -> bool:
    """Return whether the new head has an activation, which is a choice."""
    own = {k: t.shape for k, t in module.state_dict().items() if "num_batches" not in k}
    given = {key: tensor.shape for key, tensor in state.items()}
    changed = {key for key, _ in own.items() ^ given.items()}
    linears = [(n, m) for n, m in module.named_modules() if isinstance(m, nn.Linear)]
    if not changed or not linears:
        return False
    # Either the last layer was replaced, or the block that holds it.
    last = linears[-1][0]
    for place in filter(None, (last, last.rpartition(".")[0])):
        if not all(key.startswith(f"{place}.") for key in changed):
            continue
        part = {k.removeprefix(place): t for k, t in state.items() if k.startswith(f"{place}.")}
        head = _Head(part, activation)
        width = next(m for n, m in linears if f"{n}.".startswith(f"{place}.")).in_features
        if head.takes(width):
            parent, _, name = place.rpartition(".")
            setattr(module.get_submodule(parent), name, head.module)
            return head.has_activation
    return False


class _Head:
    """Linear layers and batch norms under the names that `state` has, and activations between."""

    def __init__(self, state: State, activation: type[nn.Module]) -> None:
        names = list(dict.fromkeys(key.rpartition(".")[0].lstrip(".") for key in state))
        numbered = all(name.isdecimal() for name in names)
        if numbered:  # a safetensors file loses the order
            names.sort(key=int)
        self._layers = [_layer(state, f".{name}." if name else ".") for name in names]
        self.has_activation = False
        self.module: nn.Module | None = nn.Sequential()
        if names == [""]:
            self.module = self._layers[0]
            return
        linear_before = False
        for index, (name, layer) in enumerate(zip(names, self._layers, strict=True)):
            # In a numbered Sequential, a layer without weights leaves a gap.
            gap = (
                int(name) > int(names[index - 1]) + 1 if numbered else isinstance(layer, nn.Linear)
            )
            if linear_before and gap:
                self.module.add_module(f"activation_{index}", activation())
                self.has_activation, linear_before = True, False
            self.module.add_module(re.sub(r"\.", "_", name), layer)
            linear_before = linear_before or isinstance(layer, nn.Linear)

    def takes(self, width: int) -> bool:
        """Whether the layers follow from one another, and end in a linear one."""
        for layer in self._layers:
            if layer is None or layer.weight.shape[-1] != width:
                return False
            width = len(layer.weight)
        return bool(self._layers) and isinstance(self._layers[-1], nn.Linear)


def _layer(state: State, prefix: str) -> nn.Linear | nn.BatchNorm1d | None:
    weight = state.get(f"{prefix}weight")
    if weight is not None and weight.ndim == 2:
        return nn.Linear(weight.shape[1], len(weight), bias=f"{prefix}bias" in state)
    if weight is not None and f"{prefix}running_mean" in state:
        return nn.BatchNorm1d(len(weight))
    return None
