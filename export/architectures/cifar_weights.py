"""Read a CIFAR network's depth, width and class count off its weights."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from export.architectures.candidate import Candidate, State
from export.architectures.cifar import DenseNet, ResNet, WideResNet
from export.preprocessing.presets import CIFAR, IMAGENET

# Key names of the widely copied implementations, as (theirs, ours).
_RENAMES = (
    (r"^linear\.", "fc."),
    (r"^(bn|batch_norm)\.", "bn1."),
    (r"^dense(\d)\.", r"block\1.layer."),
    (r"\.nblockLayer\.", ".layer."),
    (r"\.batch_norm(\d)\.", r".bn\1."),
    (r"\.(convShortcut|conv_inp|downsample)\.", ".shortcut."),
)


def cifar_candidates(original: State) -> Iterator[Candidate]:
    """Yield the CIFAR architectures whose key names these weights have."""
    state = {}
    for key, tensor in original.items():
        for theirs, ours in _RENAMES:
            key = re.sub(theirs, ours, key)
        state[key] = tensor
    # That is a torchvision ResNet, whatever its stem.
    if "layer4.0.downsample.0.weight" in original:
        return
    # Some DenseNets put new channels first, which the weights do not show; they use these names.
    if "dense1.0.bn1.weight" in original and "linear.weight" in original:
        return
    for read in (_densenet, _wide_resnet, _resnet):
        with suppress(KeyError, IndexError):
            yield read(state)


def _count(state: State, prefix: str) -> int:
    return sum(bool(re.fullmatch(rf"{prefix}\.\d+\.conv1\.weight", key)) for key in state)


def _widths(state: State, *layers: str) -> list[int]:
    return [state[f"{layer}.weight"].shape[0] for layer in layers]


def _ends(state: State) -> tuple[int, int]:
    return state["fc.weight"].shape[0], state["conv1.weight"].shape[1]


def _densenet(state: State) -> Candidate:
    layers = _count(state, "block1.layer")
    growth, *widths = _widths(
        state, "block1.layer.0.conv2", "conv1", "trans1.conv1", "trans2.conv1"
    )
    build = partial(DenseNet, layers, growth, widths, *_ends(state))
    return Candidate(f"DenseNet-BC-{6 * layers + 4}-{growth}", build, state, (CIFAR,))


def _wide_resnet(state: State) -> Candidate:
    layers = _count(state, "block1.layer")
    widths = _widths(state, "conv1", *(f"block{i}.layer.0.conv1" for i in (1, 2, 3)))
    build = partial(WideResNet, layers, widths, *_ends(state))
    return Candidate(f"WRN-{6 * layers + 4}-{widths[1] / 16:g}", build, state, (CIFAR,))


def _resnet(state: State) -> Candidate:
    stages = ["layer1", "layer2", "layer3"]
    if "layer4.0.conv1.weight" in state:
        stages.append("layer4")
    layers = [_count(state, stage) for stage in stages]
    widths = _widths(state, "conv1", *(f"{stage}.0.conv1" for stage in stages))
    project = any(".shortcut." in key for key in state)
    build = partial(ResNet, layers, widths, *_ends(state), project)
    # The usual training script for zero-padding shortcuts normalises as for ImageNet.
    presets = (CIFAR,) if project else (IMAGENET, CIFAR)
    return Candidate(f"CIFAR ResNet-{2 * sum(layers) + 2}", build, state, presets)
