"""A sample of DATA's images as they came, to prepare again under each setting that is tried."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.inputs.recipes import ImageRecipe, as_picture
from runtime.inputs.samples import Label
from runtime.system.cores import cores
from runtime.system.parallel import ordered_map
from runtime.thresholds.scenes import contrasts, layouts

MOST_IMAGES = 256
# A larger image is shrunk by a whole factor, as far as leaves its shorter side this long.
_LONG_ENOUGH = 360
# A layout with less contrast than this, in grey levels, shows nothing.
_BLANK = 3
# Above this cosine of their layouts, an image repeats another.
_SAME_LAYOUT = 0.995
_ENOUGH_DISTINCT = 24


@dataclass(frozen=True)
class Original:
    """An image with its size as it came. A large one is kept smaller, in two forms.

    `subsampled` keeps the aliasing that a filter without smoothing would have seen.
    """

    size: tuple[int, int]
    smooth: Image.Image
    subsampled: Image.Image

    def prepare(self, recipe: ImageRecipe, zoom: float) -> Array:
        """Return the network's input, made from the middle 1 / `zoom` of each side."""
        aliased = recipe.interpolation in ("opencv", "nearest")
        picture = self.subsampled if aliased else self.smooth
        x, y = (round(side * (1 - 1 / zoom) / 2) for side in picture.size)
        if picture.size == (recipe.width, recipe.height):
            recipe = replace(recipe, crop_fraction=1.0)  # as it counts as prepared without a zoom
        return recipe.prepare(picture.crop((x, y, picture.width - x, picture.height - y)))


def original_of(source: object, bit_depth: int | None) -> Original:
    """Decode a sample's source, which must be readable."""
    if isinstance(source, Original):
        return source
    picture = as_picture(source, bit_depth)
    factor = min(picture.size) // _LONG_ENOUGH
    if factor < 2:
        return Original(picture.size, picture, picture)
    smooth = picture.reduce(factor)
    return Original(picture.size, smooth, picture.resize(smooth.size, Image.Resampling.NEAREST))


def to_keep(source: object, bit_depth: int | None) -> object:
    """Return what stands for an image in little memory: its path, or else its `Original`."""
    return source if isinstance(source, str | os.PathLike) else original_of(source, bit_depth)


@dataclass(frozen=True)
class ImageSample:
    """Images in random order, without blank frames and repeats, which training hardly had."""

    images: list[Original]
    labels: list[Label]

    @staticmethod
    def of(sources: Sequence[object], labels: Sequence[Label], recipe: ImageRecipe) -> ImageSample:
        """`sources` must be readable."""
        rows = np.random.default_rng(0).permutation(len(sources))[:MOST_IMAGES]
        chosen = (sources[row] for row in rows)
        images = list(ordered_map(lambda x: original_of(x, recipe.bit_depth), chosen, cores()))
        cells = layouts([np.asarray(image.smooth.convert("RGB")) for image in images])
        repeats = np.tril(cells @ cells.T > _SAME_LAYOUT, k=-1).any(axis=1)
        useful = np.flatnonzero(~repeats & (contrasts(cells) >= _BLANK))
        if len(useful) < _ENOUGH_DISTINCT:  # such as parts under a fixed camera
            useful = np.arange(len(images))
        return ImageSample([images[i] for i in useful], [labels[rows[i]] for i in useful])

    @property
    def sizes(self) -> set[tuple[int, int]]:
        return {image.size for image in self.images}

    @cached_property
    def mean_and_std(self) -> tuple[list[float], list[float]]:
        """Each channel's, of x / 255."""
        grids = [
            x.smooth.convert("RGB").resize((32, 32), Image.Resampling.NEAREST) for x in self.images
        ]
        values = np.reshape(np.array(grids), (-1, 3)) / 255
        std = np.maximum(values.std(axis=0), 0.01)
        return values.mean(axis=0).round(3).tolist(), std.round(3).tolist()
