"""What a file, a library or common use says about a model's preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Preset:
    """Values for some of export's options, which they are named after. Any may be left out.

    origin: where they come from, as export prints it.
    stated: whether they are known to belong to this very model. Otherwise they are only assumed.
    """

    origin: str
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    size: tuple[int, int] | None = None  # width, height
    resize: str | None = None
    crop_fraction: float | None = None
    interpolation: str | None = None
    bgr: bool | None = None
    # A list, or a mapping between indices and names.
    classes: Any = None
    stated: bool = False


def first_with(name: str, presets: Sequence[Preset]) -> Preset | None:
    """Return the first preset that has a value for the option `name`."""
    values = ((preset, getattr(preset, name)) for preset in presets)
    return next((p for p, value in values if value is not None and np.size(value)), None)


def crop_fraction(side: int, scaled: int) -> float:
    """Return the fraction that scales to `scaled` pixels before it crops `side` of them."""
    # Rounded down, so that side / fraction truncates to `scaled` and not to one less.
    return int(1e6 * side / scaled) / 1e6


IMAGENET = Preset("ImageNet's", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CIFAR = Preset("CIFAR's", (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010), (32, 32))
UNIT = Preset("plain x / 255", (0.0,) * 3, (1.0,) * 3)
BYTES = Preset("plain 0 to 255", (0.0,) * 3, (1 / 255,) * 3)
# What a search tries. The last is Caffe's and Keras's ResNet's, which also take BGR.
NORMALISATIONS = (
    IMAGENET,
    CIFAR,
    Preset("-1 to 1", (0.5,) * 3, (0.5,) * 3),
    UNIT,
    BYTES,
    Preset("Caffe's", IMAGENET.mean, BYTES.std),
)
