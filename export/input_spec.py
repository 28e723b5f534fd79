"""Settle what the network takes, from the graph, the user's options and the usual values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from export.graph import sizes
from export.options import CIFAR, IMAGENET, UNIT, Options, Preset
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.recipes import ImageRecipe, Recipe, VectorRecipe

_IMAGE_OPTIONS = (
    *("mean", "std", "bgr", "size"),
    *("resize", "crop_fraction", "interpolation", "bit_depth"),
)


@dataclass(frozen=True)
class InputSpec:
    """What the network takes, and how that becomes what the source model took."""

    recipe: Recipe
    mean: list[float]
    std: list[float]
    channels_last: bool = False
    bgr: bool = False
    # Where the values that the user did not give came from, by option name.
    assumed: tuple[tuple[str, str], ...] = ()

    @property
    def takes_images(self) -> bool:
        return isinstance(self.recipe, ImageRecipe)

    def for_source(self, batch: Array) -> Array:
        """A batch of the network's inputs, as the source model takes them."""
        if isinstance(self.recipe, VectorRecipe):
            return batch
        floats = (batch / 255 - self.mean) / self.std
        if self.bgr:
            floats = floats[..., ::-1]
        ordered = floats if self.channels_last else floats.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(ordered, np.float32)


def settle_input(
    value: ir.Value, preset: Preset | None, options: Options, traced: bool
) -> InputSpec:
    """Also fixes any free size of `value`."""
    if value.dtype != ir.DataType.FLOAT:
        raise InputError(f"its input is {value.dtype}. Only float32 inputs are supported.")
    shape = sizes(value)[1:]
    channels_last = len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3)
    if len(shape) != 3 or shape[2 if channels_last else 0] not in (1, 3):
        if not shape or None in shape:
            raise InputError(f"its input has shape {value.shape}. Fix every size but the batch.")
        options.refuse(_IMAGE_OPTIONS, f"it takes arrays of shape {shape}, not images")
        return InputSpec(VectorRecipe(tuple(size or 0 for size in shape)), [], [])

    axes = (0, 1, 2) if channels_last else (1, 2, 0)
    own_height, own_width, channels = (shape[axis] for axis in axes)
    width, height = options.width_height or (own_width or 224, own_height or 224)
    if (own_width or width, own_height or height) != (width, height):
        raise InputError(f"its input is fixed at {own_width}x{own_height}. Leave out --size.")
    usual = preset or _usual(channels_last, width)
    recipe = ImageRecipe(
        height,
        width,
        channels or 3,
        "crop" if options.resize is None else options.resize,
        usual.crop_fraction if options.crop_fraction is None else options.crop_fraction,
        options.interpolation or usual.interpolation,
        options.bit_depth,
    )
    if recipe.channels == 1:
        options.refuse(["bgr"], "it takes grey images, which have no channel order")
    if recipe.resize != "crop":
        recipe = replace(recipe, crop_fraction=1.0)
    fixed = recipe.shape if channels_last else (recipe.channels, height, width)
    value.shape = ir.Shape([sizes(value)[0] or "batch", *fixed])

    assumed = {name: usual.origin for name in ("mean", "std") if getattr(options, name) is None}
    if options.size is None and (traced or own_width is None):
        assumed["size"] = (
            (preset.size_origin or preset.origin) if preset and preset.size else "a guess"
        )
    mean = _per_channel("--mean", options.mean, usual.mean, recipe.channels)
    std = _per_channel("--std", options.std, usual.std, recipe.channels)
    return InputSpec(recipe, mean, std, channels_last, options.bgr, tuple(assumed.items()))


def _usual(channels_last: bool, width: int) -> Preset:
    if channels_last:  # from Keras
        return UNIT
    return CIFAR if width == 32 else replace(IMAGENET, crop_fraction=0.875 if width == 224 else 1)


def _per_channel(
    option: str, given: Sequence[float] | None, usual: Sequence[float], channels: int
) -> list[float]:
    values = [float(value) for value in (usual if given is None else given)]
    if len(values) == channels:
        return values
    if given is None or len(set(values)) == 1:
        return [round(float(np.mean(values)), 6)] * channels
    raise InputError(f"{option} has {len(values)} values, but the model has {channels} channels.")
