"""Read the architecture, preprocessing and class names that a training script saved."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from export.preprocessing.presets import Preset
from export.sources.unpickle import Discarded
from runtime.inputs.recipes import INTERPOLATIONS, MAX_SIDE

# Where scripts keep their settings, beside the weights.
_SECTIONS = (
    *("args", "config", "cfg", "hyper_parameters", "hparams", "train_args", "opt", "params"),
    *("meta", "metadata", "data_config", "preprocessing", "normalize"),
)
_ARCH_KEYS = ("arch", "architecture", "model_name", "backbone", "model")
_SIZE_KEYS = ("img_size", "image_size", "imgsz", "input_size", "resolution")
_CLASS_KEYS = ("class_to_idx", "idx_to_class", "id2label", "classes", "class_names", "names")
_MEAN_KEYS = ("mean", "image_mean", "img_mean", "norm_mean", "normalize_mean")
_ORIGIN = "the checkpoint"
# A larger one is on the scale of 0 to 255.
_LARGEST_STD = 5


def stated_arch(saved: Any) -> str | None:
    """Return the architecture's name. It is never `module:callable`, which would run code."""
    names = (value for value in _values(saved, _ARCH_KEYS) if isinstance(value, str))
    return next((name for name in names if re.fullmatch(r"(timm/)?\w[\w.]*", name)), None)


def stated_presets(saved: Any) -> tuple[Preset, ...]:
    """Return each setting that the checkpoint holds in a usable form."""
    settings: dict[str, Any] = {}
    settings["size"] = next(filter(None, map(_size, _values(saved, _SIZE_KEYS))), None)
    for classes in _values(saved, _CLASS_KEYS):
        # Under `classes`, some scripts keep the count.
        listed = isinstance(classes, list | tuple | Mapping | np.ndarray) and len(classes) > 0
        if listed and not _is_unread(classes):
            settings.setdefault("classes", classes)
    for name in _values(saved, ("interpolation",)):
        if isinstance(name, str) and name in INTERPOLATIONS:
            settings.setdefault("interpolation", name)
    for fraction in _values(saved, ("crop_pct",)):
        if isinstance(fraction, float) and fraction > 0:
            settings = {"resize": "crop", "crop_fraction": fraction} | settings
    return Preset(_ORIGIN, stated=True, **settings), *_normalisations(saved)


def unread_note(saved: Any) -> list[str]:
    """Return a note if settings were saved as NumPy's objects, which the safe loader leaves out."""
    keys = (*_SIZE_KEYS, *_CLASS_KEYS, *_MEAN_KEYS)
    unread = [key for key in keys if any(map(_is_unread, _values(saved, (key,))))]
    if not unread:
        return []
    return [
        f"The checkpoint holds {' and '.join(unread)} as NumPy values, which --trust would read."
    ]


def _is_unread(value: Any) -> bool:
    parts = [*value, *value.values()] if isinstance(value, Mapping) else [value]
    parts += value if isinstance(value, list | tuple) else []
    return any(isinstance(part, Discarded) for part in parts)


def _normalisations(saved: Any) -> Iterator[Preset]:
    for section in _sections(saved):
        for key in _MEAN_KEYS:
            mean, std = (
                _numbers(section.get(key)),
                _numbers(section.get(key.replace("mean", "std"))),
            )
            if len(mean) not in (1, 3) or len(std) != len(mean) or min(std) <= 0:
                continue
            scale = 255 if max(mean) > 1 or max(std) > _LARGEST_STD else 1
            yield Preset(
                _ORIGIN,
                tuple(value / scale for value in mean),
                tuple(value / scale for value in std),
                # One number each may as well be the mean and spread of an accuracy.
                stated=len(mean) == 3 or mean == std,
            )


def _sections(saved: Any, depth: int = 2) -> Iterator[Mapping[Any, Any]]:
    """A Namespace, or its stand-in, keeps its values as attributes."""
    items = dict(saved) if isinstance(saved, Mapping) else {}
    section = getattr(saved, "__dict__", {}) | items
    yield section
    for key in _SECTIONS if depth else ():
        if key in section:
            yield from _sections(section[key], depth - 1)


def _values(saved: Any, keys: tuple[str, ...]) -> Iterator[Any]:
    return (section[key] for key in keys for section in _sections(saved) if key in section)


def _numbers(value: Any) -> list[float]:
    """The numbers in a number, a list or a tensor. Anything else has none."""
    with suppress(TypeError, ValueError, RuntimeError):
        array = np.ravel(np.asarray(value))
        if array.dtype.kind in "iuf" and np.isfinite(array).all():
            # A float32 tensor would turn 0.485 into 0.48500001430511475.
            return [float(f"{number:.7g}") for number in array]
    return []


def _size(value: Any) -> tuple[int, int] | None:
    """PyTorch writes a size as a side, (height, width) or (channels, height, width)."""
    sides = [int(side) for side in _numbers(value)]
    if len(sides) == 3:
        sides = sides[1:] if sides[0] in (1, 3) else sides[:2]
    if len(sides) in (1, 2) and all(0 < side <= MAX_SIDE for side in sides):
        return sides[-1], sides[0]
    return None
