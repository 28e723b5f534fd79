"""torchvision's and timm's classifiers, sized to a state dict."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import torchvision
from torch import nn

from export.architectures.candidate import Candidate, State, Weightless
from export.options import Preset


def torchvision_names() -> list[str]:
    """Return the names of torchvision's classifiers."""
    return list(torchvision.models.list_models(module=torchvision.models))


def torchvision_candidates(state: State) -> Iterator[Candidate]:
    """Building all eighty takes seconds, so a family's first member speaks for its siblings."""
    families = defaultdict(list)
    for name in torchvision_names():
        families[torchvision.models.get_model_builder(name).__module__].append(name)
    given = _top_level(state)
    for names in families.values():
        own = _top_level_of(names[0])
        if len(own & given) >= max(len(own), len(given)) - 1 and own & given:
            yield from (torchvision_candidate(name, state) for name in names)


def torchvision_candidate(name: str, state: State) -> Candidate:
    """Return torchvision's model `name`, with the weights' classes and channels."""
    # torchvision's own DenseNet files still spell `norm1` as `norm.1`.
    old = r"(denselayer\d+\.(?:norm|conv))\.([12])"
    state = {re.sub(old, r"\1\2", key): tensor for key, tensor in state.items()}
    options: dict[str, Any] = {"num_classes": _class_count(state)}
    if name in ("googlenet", "inception_v3"):
        # transform_input is how torchvision loads the pretrained weights that most start from.
        auxiliary = any(key.lower().startswith("aux") for key in state)
        options |= {"aux_logits": auxiliary, "transform_input": True, "init_weights": False}
    build = partial(_build_torchvision, name, options, state)
    return Candidate(f"torchvision {name}", build, state, torchvision_preset(name))


def torchvision_preset(name: str) -> Preset:
    """Return the preprocessing of the model's first pretrained weights."""
    steps = next(iter(torchvision.models.get_model_weights(name))).transforms()
    side, scaled = steps.crop_size[0], steps.resize_size[0]
    # Rounded down, so that side / fraction truncates to the same resize as torchvision's.
    fraction = min(1.0, int(1e6 * side / scaled) / 1e6)
    mean, std, method = tuple(steps.mean), tuple(steps.std), steps.interpolation.value
    return Preset("torchvision's", mean, std, (side, side), fraction, method)


def timm_candidate(name: str, state: State) -> Candidate:
    """Return timm's model `name`, with the weights' classes and channels."""
    import timm

    stem = next((tensor for tensor in state.values() if tensor.ndim == 4), None)
    channels = 1 if stem is not None and stem.shape[1] == 1 else 3
    build = partial(timm.create_model, name, num_classes=_class_count(state), in_chans=channels)
    if side := _vit_side(state):
        build = partial(build, img_size=side)
    return Candidate(f"timm {name}", build, state)


def _vit_side(state: State) -> int | None:
    """The side of the square input that a vision transformer's position embedding was made for."""
    positions, patches = state.get("pos_embed"), state.get("patch_embed.proj.weight")
    if positions is None or patches is None or positions.ndim != 3:
        return None
    # The class token, and any like it, are too few to change the root.
    return math.isqrt(positions.shape[1]) * patches.shape[-1] if patches.shape[-1] > 1 else None


def timm_preset(module: nn.Module) -> Preset | None:
    """Return the preprocessing that a timm module records, if it is one."""
    config: Mapping[str, Any] | None = getattr(module, "pretrained_cfg", None)
    if not config:
        return None
    _, height, width = config["input_size"]
    mean, std, fraction = tuple(config["mean"]), tuple(config["std"]), min(1, config["crop_pct"])
    return Preset("timm's", mean, std, (width, height), fraction, config["interpolation"])


def _build_torchvision(name: str, options: dict[str, Any], state: State) -> nn.Module:
    module: nn.Module = torchvision.models.get_model(name, **options)
    key, stem = next(((k, m) for k, m in module.named_modules() if isinstance(m, nn.Conv2d)))
    given = state.get(f"{key}.weight")
    if given is not None and given.shape[1:2] == (1,):  # fine-tuned for grey images
        stem.in_channels, stem.weight = 1, nn.Parameter(stem.weight[:, :1].clone())
    return module


def _class_count(state: State) -> int:
    layers = {k: t for k, t in state.items() if k.endswith("weight") and t.ndim > 1}
    heads = [k for k in layers if re.match(r"(fc|classifier|heads?)\b", k)] or list(layers)
    if not heads:
        return 1000
    # Sorted by number, because safetensors files lose the order of their keys.
    last = max(heads, key=lambda k: ("pre_logits" not in k, list(map(int, re.findall(r"\d+", k)))))
    return len(layers[last])


def _top_level(state: Mapping[str, object]) -> frozenset[str]:
    return frozenset(key.split(".")[0] for key in state if not key.lower().startswith("aux"))


@cache
def _top_level_of(name: str) -> frozenset[str]:
    with Weightless():
        return _top_level(torchvision_candidate(name, {}).build().state_dict())
