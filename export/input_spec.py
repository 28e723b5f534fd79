"""Settle what the network takes, from the user's options, the graph and the presets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from export.graph import sizes
from export.options import Options
from export.preprocessing.in_graph import own_normalisation
from export.preprocessing.presets import CIFAR, IMAGENET, UNIT, Preset, first_with
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.recipes import ImageRecipe, Recipe, VectorRecipe

_GUESS = Preset("a guess", size=(224, 224), resize="crop", interpolation="bilinear", bgr=False)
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
    # By option name, the presets that gave the values which the user did not.
    origins: dict[str, Preset] = field(default_factory=dict, compare=False)

    @property
    def takes_images(self) -> bool:
        return isinstance(self.recipe, ImageRecipe)

    def for_source(self, batch: Array) -> Array:
        """A batch of the network's inputs, as the source model takes them."""
        if isinstance(self.recipe, VectorRecipe):
            return batch
        # NumPy is several times as fast on whole planes as on three values at a time.
        planes = batch.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        planes -= 255 * np.reshape(self.mean, (-1, 1, 1)).astype(np.float32)
        planes /= 255 * np.reshape(self.std, (-1, 1, 1)).astype(np.float32)
        if self.bgr:
            planes = planes[:, ::-1]
        return np.ascontiguousarray(planes.transpose(0, 2, 3, 1) if self.channels_last else planes)


def settle_input(
    model: ir.Model, presets: Sequence[Preset], options: Options, traced: bool
) -> InputSpec:
    """Return the settings, and fix any free size of the model's input.

    Each comes from `options`, or else from the first of `presets` that has it, or else from common
    use. `traced` says that the graph's size is the one that we traced it at, not the file's own.
    """
    value = model.graph.inputs[0]
    if value.dtype != ir.DataType.FLOAT:
        raise InputError(f"its input is {value.dtype}. Give the float model, before quantising.")
    shape = sizes(value)[1:]
    channels_last = len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3)
    if len(shape) != 3 or shape[2 if channels_last else 0] not in (1, 3):
        if not shape or None in shape:
            raise InputError(f"its input has shape {value.shape}. Fix every size but the batch.")
        options.refuse(_IMAGE_OPTIONS, f"it takes arrays of shape {shape}, not images")
        return InputSpec(VectorRecipe(tuple(size or 0 for size in shape)), [], [])

    origins: dict[str, Preset] = {}

    def setting(name: str, among: Sequence[Preset]) -> Any:
        given = options.width_height if name == "size" else getattr(options, name)
        if given is not None and given is not False:
            return given
        origins[name] = first_with(name, among) or _GUESS
        return getattr(origins[name], name)

    axes = (0, 1, 2) if channels_last else (1, 2, 0)
    own_height, own_width, channels = (shape[axis] for axis in axes)
    width, height = setting("size", presets)
    if options.size is None:
        width, height = own_width or width, own_height or height
        if own_width and own_height and not traced:
            origins["size"] = Preset("the graph's input", stated=True)
    if (own_width or width, own_height or height) != (width, height):
        fixed = "x".join(str(side or "any") for side in (own_width, own_height))
        raise InputError(f"its input is fixed at {fixed}. Give that --size, or leave it out.")
    channels = channels or 3
    dimensions = (height, width, channels) if channels_last else (channels, height, width)
    value.shape = ir.Shape([sizes(value)[0] or "batch", *dimensions])

    usual = _usual(channels_last, width)
    presets = [*filter(None, [own_normalisation(model)]), *presets, usual]
    resize = setting("resize", presets)
    fraction = options.crop_fraction
    if fraction is None:
        # A fraction belongs to the way of resizing that it came with.
        alike = first_with("crop_fraction", [p for p in presets if p.resize == resize])
        inherited = resize == "crop" or options.resize is None
        fraction = (alike and inherited and alike.crop_fraction) or 1.0
    else:
        origins.pop("resize", None)
    interpolation = setting("interpolation", presets)
    recipe = ImageRecipe(
        height, width, channels, resize, fraction, interpolation, options.bit_depth
    )
    if channels == 1:
        options.refuse(["bgr"], "it takes grey images, which have no channel order")
    bgr = channels == 3 and setting("bgr", presets)
    mean = _per_channel("--mean", options.mean, setting("mean", presets), channels)
    std = _per_channel("--std", options.std, setting("std", presets), channels)
    return InputSpec(recipe, mean, std, channels_last, bgr, origins)


def _usual(channels_last: bool, width: int) -> Preset:
    if channels_last:  # from Keras
        return UNIT
    if width == 224:
        return replace(IMAGENET, resize="crop", crop_fraction=0.875)
    return CIFAR if width == 32 else IMAGENET


def _per_channel(
    option: str, given: Sequence[float] | None, usual: Sequence[float], channels: int
) -> list[float]:
    values = [float(value) for value in (usual if given is None else given)]
    if len(values) == channels:
        return values
    if given is None or len(set(values)) == 1:
        return [round(float(np.mean(values)), 6)] * channels
    raise InputError(f"{option} has {len(values)} values, but the model has {channels} channels.")
