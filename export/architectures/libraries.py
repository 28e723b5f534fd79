"""torchvision's and timm's classifiers, sized to a state dict."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torchvision
from torch import nn

from export.architectures.candidate import Candidate, State, Weightless
from export.architectures.changes import has_small_stem
from export.preprocessing.presets import CIFAR, Preset, crop_fraction

Size = tuple[int, int] | None

# timm's modules whose models are recognised without --arch. Of two that fit, the earlier is taken.
_TIMM_FAMILIES = (
    *("efficientnet", "mobilenetv3", "resnet", "convnext", "vision_transformer", "deit"),
    *("regnet", "ghostnet", "rexnet", "densenet", "mobilevit", "edgenext", "repvit"),
)
_IMAGENET_CLASSES = 1000


def torchvision_names() -> list[str]:
    """Return the names of torchvision's classifiers."""
    return list(torchvision.models.list_models(module=torchvision.models))


def torchvision_candidates(state: State, size: Size = None) -> Iterator[Candidate]:
    """Building all eighty takes seconds, so a family's first member speaks for its siblings."""
    families = defaultdict(list)
    for name in torchvision_names():
        families[torchvision.models.get_model_builder(name).__module__].append(name)
    given = _top_level(state)
    for names in families.values():
        own = _top_level_of(names[0])
        if len(own & given) >= max(len(own), len(given)) - 1 and own & given:
            yield from (torchvision_candidate(name, state) for name in names)


def torchvision_candidate(name: str, state: State, size: Size = None) -> Candidate:
    """Return torchvision's model `name`, with the weights' classes."""
    # torchvision's own DenseNet files still spell `norm1` as `norm.1`.
    old = r"(denselayer\d+\.(?:norm|conv))\.([12])"
    state = {re.sub(old, r"\1\2", key): tensor for key, tensor in state.items()}
    options: dict[str, Any] = {"num_classes": _class_count(state)}
    if name in ("googlenet", "inception_v3"):
        # transform_input is how torchvision loads the pretrained weights that most start from.
        auxiliary = any(key.lower().startswith("aux") for key in state)
        options |= {"aux_logits": auxiliary, "transform_input": True, "init_weights": False}
    presets = _torchvision_presets(name, options["num_classes"])
    if fixed := _vit_size(state.get("encoder.pos_embedding"), state.get("conv_proj.weight"), None):
        options["image_size"] = fixed[0]
        presets = (_by_position(fixed), *sorted(presets, key=lambda p: p.size != fixed))
    if has_small_stem(state):
        presets = (replace(CIFAR, resize="crop", crop_fraction=1.0), *presets)
    build = partial(torchvision.models.get_model, name, **options)
    return Candidate(f"torchvision {name}", build, state, presets)


def _torchvision_presets(name: str, classes: int) -> tuple[Preset, ...]:
    """The preprocessing of each of the model's pretrained weights, from the first."""
    presets = []
    for weights in torchvision.models.get_model_weights(name):
        steps = weights.transforms()
        side, scaled = steps.crop_size[0], steps.resize_size[0]
        geometry = (side, side), "crop", crop_fraction(side, scaled), steps.interpolation.value
        presets.append(Preset("torchvision's", tuple(steps.mean), tuple(steps.std), *geometry))
    if classes == _IMAGENET_CLASSES and len({preset.size for preset in presets}) == 1:
        presets.insert(0, Preset("torchvision", size=presets[0].size, stated=True))
    return tuple(presets)


def timm_candidates(state: State, size: Size = None) -> Iterator[Candidate]:
    """Yield the models of the common families, with the plainest name of each first."""
    import timm

    given = _top_level(state)
    for family in _TIMM_FAMILIES:
        names = sorted(timm.list_models(module=family), key=lambda name: (len(name), name))
        if len(_timm_top_level_of(names[0]) & given) > len(given) / 3:
            yield from (timm_candidate(name, state, size) for name in names)


def timm_candidate(name: str, state: State, size: Size = None) -> Candidate:
    """Return timm's model `name`, with the weights' classes and channels."""
    import timm

    kernels = [tensor for tensor in state.values() if tensor.ndim == 4]
    # Every colour model has a stem on three channels, though a safetensors file hides its place.
    channels = 3 if not kernels or any(kernel.shape[1] == 3 for kernel in kernels) else 1
    build = partial(timm.create_model, name, num_classes=_class_count(state), in_chans=channels)
    fixed = _vit_size(state.get("pos_embed"), state.get("patch_embed.proj.weight"), size)
    if fixed is None:
        return Candidate(f"timm {name}", build, state)
    build = partial(build, img_size=fixed[::-1])
    return Candidate(f"timm {name}", build, state, (_by_position(fixed),))


def _vit_size(positions: Any, patches: Any, given: Size) -> Size:
    """The input that a vision transformer's position embedding was made for."""
    if positions is None or patches is None or positions.ndim != 3 or patches.shape[-1] == 1:
        return None
    patch, tokens = patches.shape[-1], positions.shape[1]
    # The embedding has a row for each patch, and up to two for class tokens.
    if given and 0 <= tokens - (given[0] // patch) * (given[1] // patch) <= 2:
        return given
    return (math.isqrt(tokens) * patch,) * 2


def _by_position(size: Size) -> Preset:
    return Preset("its position embedding", size=size, stated=True)


def timm_presets(module: nn.Module) -> tuple[Preset, ...]:
    """Return the preprocessing that a timm module records, if it is one."""
    config: Mapping[str, Any] | None = getattr(module, "pretrained_cfg", None)
    if not config:
        return ()
    _, height, width = config["input_size"]
    resize = {"squash": "stretch", "border": "letterbox"}.get(config.get("crop_mode", ""), "crop")
    fraction = 1.0 if resize == "letterbox" else config["crop_pct"]
    geometry = (width, height), resize, fraction, config["interpolation"]
    return (Preset("timm's", tuple(config["mean"]), tuple(config["std"]), *geometry),)


def _class_count(state: State) -> int:
    layers = {k: t for k, t in state.items() if k.endswith("weight") and t.ndim > 1}
    heads = [k for k in layers if re.match(r"(fc|classifier|heads?)\b", k)] or list(layers)
    if not heads:
        return _IMAGENET_CLASSES
    # Sorted by number, because safetensors files lose the order of their keys.
    last = max(heads, key=lambda k: ("pre_logits" not in k, list(map(int, re.findall(r"\d+", k)))))
    return len(layers[last])


def _top_level(state: Mapping[str, object]) -> frozenset[str]:
    return frozenset(key.split(".")[0] for key in state if not key.lower().startswith("aux"))


@cache
def _top_level_of(name: str) -> frozenset[str]:
    with Weightless():
        return _top_level(torchvision_candidate(name, {}).build().state_dict())


@cache
def _timm_top_level_of(name: str) -> frozenset[str]:
    with Weightless():
        return _top_level(timm_candidate(name, {}).build().state_dict())
