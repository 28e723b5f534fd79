"""Find the options that repeat someone else's preprocessing, by running it on test images.

Image processors spell their settings in many ways. What they do to flat colours and to ramps does
not depend on the spelling.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from export.preprocessing.presets import Preset, crop_fraction
from runtime.arrays import Array
from runtime.inputs.recipes import INTERPOLATIONS, ImageRecipe

_WIDTH, _HEIGHT = 900, 600
# In grey levels. Libraries round the same filter differently by less than this.
_SAME_PIXELS = 1.0


def measure_preprocessing(
    process: Callable[[Image.Image], Array], origin: str
) -> tuple[Preset, ...]:
    """`process` gives floats [3, height, width]. What the options repeat is marked as stated."""
    black, white, red = (
        process(Image.new("RGB", (_WIDTH, _HEIGHT), colour)) for colour in ("black", "white", "red")
    )
    _, height, width = black.shape
    low, span, redness = (
        x[:, height // 2, width // 2] for x in (black, white - black, red - black)
    )
    bgr = bool(redness[2] > redness[0])
    order = slice(None, None, -1 if bgr else 1)

    def pixels(image: Array) -> Array:
        floats = process(Image.fromarray(image)).transpose(1, 2, 0)
        return np.asarray(255 * (floats - low) / span)[..., order]

    mean, std = (tuple(float(f"{x:.6g}") + 0 for x in v[order]) for v in (-low / span, 1 / span))
    certain = Preset(origin, mean, std, (width, height), bgr=bgr, stated=True)
    if process(Image.new("RGB", (_HEIGHT, _WIDTH))).shape != black.shape:  # it has no one size
        return (replace(certain, size=None),)

    ramp = np.linspace(0, 255, _HEIGHT).round().astype(np.uint8)
    seen = pixels(np.tile(ramp[:, None, None], (1, _WIDTH, 3)))[:, width // 2, 0]
    scaled = round(255 / np.polyfit(np.arange(height), seen, 1)[0])
    noise = np.random.default_rng(0).integers(0, 256, (_HEIGHT // 4, _WIDTH // 4, 3), np.uint8)
    image = noise.repeat(4, axis=0).repeat(4, axis=1)
    theirs = pixels(image)
    recipes = [
        ImageRecipe(height, width, 3, resize, crop_fraction(height, side), interpolation)
        for resize in ("crop", "stretch")
        for side in {max(height, scaled + step) for step in (-1, 0, 1)}
        for interpolation in INTERPOLATIONS
    ]
    errors = {recipe: _difference(recipe.prepare(image), theirs) for recipe in recipes}
    best = min(errors, key=errors.__getitem__)
    resize = Preset(origin, resize=best.resize, crop_fraction=best.crop_fraction)
    repeats = errors[best] < _SAME_PIXELS
    return certain, replace(resize, interpolation=best.interpolation, stated=repeats)


def _difference(ours: Array, theirs: Array) -> float:
    """Where a margin is odd, some libraries crop one pixel further up or left than torchvision."""
    height, width = ours.shape[:2]
    shifted = (theirs[y : height - 1 + y, x : width - 1 + x] for y in (0, 1) for x in (0, 1))
    return min(float(np.abs(ours[:-1, :-1] - part).mean()) for part in shifted)
