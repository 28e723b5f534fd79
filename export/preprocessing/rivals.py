"""The other values that each setting might have had in training."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from export.input_spec import InputSpec
from export.preprocessing.presets import NORMALISATIONS
from export.preprocessing.sample import ImageSample
from runtime.inputs.recipes import ImageRecipe

# The longer side. The usual ones are tried first, and then the others next to the best.
USUAL_SIDES = (16, 32, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512)
OTHER_SIDES = (28, 48, 80, 100, 112, 150, 180, 200, 240, 260, 288, 299, 300, 380)
# Aspect ratios that differ by less than this give much the same pixels under any resize.
_SAME_SHAPE = 0.1
# OpenCV's resize differs from the bilinear filter only where it shrinks an image.
_SHRUNK = 1.4
# As a share of the size, and as the logarithm of a ratio of stds.
_FAR_SMALLER, _OTHER_CONTRAST = 0.75, 0.5


def recipe_of(spec: InputSpec) -> ImageRecipe:
    """Return the recipe of a network that takes images."""
    if not isinstance(spec.recipe, ImageRecipe):
        raise TypeError("the network takes no images")
    return spec.recipe


def with_recipe(spec: InputSpec, **changes: Any) -> InputSpec:
    """Return the settings with these fields of the recipe changed."""
    return replace(spec, recipe=replace(recipe_of(spec), **changes))


def at_side(spec: InputSpec, side: int) -> InputSpec:
    """Return the settings with this longer side, and the same aspect ratio."""
    recipe = recipe_of(spec)
    scale = side / max(recipe.width, recipe.height)
    width, height = (max(1, round(own * scale)) for own in (recipe.width, recipe.height))
    return with_recipe(spec, width=width, height=height)


def usual_normalisations(spec: InputSpec) -> list[InputSpec]:
    """Return the settings under each common convention, with the most common first."""
    rivals = [_normalised(spec, preset.mean, preset.std) for preset in NORMALISATIONS]
    if spec.bgr:
        # Images from cv2.imread often got ImageNet's values in the order that they are printed.
        rivals.append(_normalised(spec, rivals[0].mean[::-1], rivals[0].std[::-1]))
    return rivals


def _normalisations(spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    """Many scripts use the statistics of their own images."""
    return [*usual_normalisations(spec), _normalised(spec, *sample.mean_and_std)]


def _normalised(spec: InputSpec, mean: Any, std: Any) -> InputSpec:
    if len(spec.mean) == 1:
        mean, std = ([round(float(np.mean(values)), 6)] for values in (mean, std))
    return replace(spec, mean=list(mean), std=list(std))


def _channel_orders(spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    if len(spec.mean) == 1:
        return []
    swapped = replace(spec, bgr=not spec.bgr)
    return [swapped, replace(swapped, mean=spec.mean[::-1], std=spec.std[::-1])]


def _resizes(spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    recipe = recipe_of(spec)
    shapes = [
        np.log(w * recipe.height / (h * recipe.width)) for w, h in (x.size for x in sample.images)
    ]
    if np.median(np.abs(shapes)) < _SAME_SHAPE:
        return []
    others = (resize for resize in ("crop", "stretch", "letterbox") if resize != recipe.resize)
    return [with_recipe(spec, resize=resize, crop_fraction=1.0) for resize in others]


def _interpolations(spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    recipe = recipe_of(spec)
    if sample.sizes == {(recipe.width, recipe.height)}:
        return []
    names = ["bilinear", "bicubic"]
    if np.median([min(image.size) for image in sample.images]) > _SHRUNK * min(recipe.shape[:2]):
        names.append("opencv")
    return [with_recipe(spec, interpolation=name) for name in names]


def _own_size(spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    """Images of one size may well have been used as they are, or at least in their shape."""
    (width, height), *others = sample.sizes
    if others:
        return []
    scales = [1.0] if max(width, height) <= USUAL_SIDES[-1] else []
    if abs(np.log(width / height)) > _SAME_SHAPE:
        scales.append(min(recipe_of(spec).shape[:2]) / min(width, height))
    return [with_recipe(spec, width=round(width * s), height=round(height * s)) for s in scales]


_RIVALS: dict[str, Callable[[InputSpec, ImageSample], list[InputSpec]]] = {
    "size": _own_size,
    "normalisation": _normalisations,
    "bgr": _channel_orders,
    "resize": _resizes,
    "interpolation": _interpolations,
}


def rivals_of(setting: str, spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    """Return `spec` with each other value of this setting that these images could tell apart."""
    return [rival for rival in _RIVALS[setting](spec, sample) if rival != spec]


def plain_rivals(setting: str, spec: InputSpec, sample: ImageSample) -> list[InputSpec]:
    """Return the rivals whose difference matters, unlike that of ImageNet's std and CIFAR's."""
    if setting == "size":
        side = max(recipe_of(spec).shape[:2])
        smaller = [other for other in USUAL_SIDES if other < _FAR_SMALLER * side]
        return [at_side(spec, max(smaller, default=side // 2))]
    rivals = rivals_of(setting, spec, sample)
    if setting == "normalisation":
        return [r for r in rivals if abs(np.log(r.std[0] / spec.std[0])) > _OTHER_CONTRAST]
    return rivals[:1] if setting == "bgr" else rivals


def options_of(setting: str, spec: InputSpec) -> dict[str, Any]:
    """Return the export options that state this setting of `spec`."""
    recipe = recipe_of(spec)
    fraction = None if recipe.resize == "letterbox" else recipe.crop_fraction
    options: dict[str, dict[str, Any]] = {
        "size": {"size": (recipe.width, recipe.height)},
        "normalisation": {"mean": spec.mean, "std": spec.std},
        "bgr": {"bgr": spec.bgr},
        "resize": {"resize": recipe.resize, "crop_fraction": fraction},
        "interpolation": {"interpolation": recipe.interpolation},
    }
    return options[setting]


def taking(setting: str, spec: InputSpec, source: InputSpec) -> InputSpec:
    """Return `spec` with this one setting as `source` has it."""
    recipe = recipe_of(source)
    if setting == "size":
        return with_recipe(spec, width=recipe.width, height=recipe.height)
    if setting == "resize":
        return with_recipe(spec, resize=recipe.resize, crop_fraction=recipe.crop_fraction)
    if setting == "interpolation":
        return with_recipe(spec, interpolation=recipe.interpolation)
    return replace(spec, **options_of(setting, source))
