"""Rules for what can be wrong with the picture itself, with bars from the calibration images.

A frame is dark or blurred only beside those: a tunnel camera's good frames are both.
"""

from dataclasses import dataclass

import numpy as np

from calibrate.features.fit_set import FitSet
from runtime import picture
from runtime.arrays import Array
from runtime.picture import log_picture
from runtime.scorers.ops import NUMPY

# Noise has a standard deviation of at least this many grey levels, and this many times the variance
# that 99% of good images keep below.
_LEAST_NOISE, _NOISIER = 8, 1.2
# A blank frame's contrast is below this share of its brightness, and its variance this many times
# below that of 99% of good images. A frame below this grey level is blank too, and not just dark.
_BLANK_CONTRAST, _FLATTER, _BLACK = 0.03, 2.7, 3.5
# So is one of any brightness whose variance is below this.
_FLAT = 0.03
# A dark frame is darker than all but this share of good images. As a share of their median
# brightness, the bar stays within this range.
_DARKEST_SHARE, _DARK_RANGE = 0.03, (0.33, 0.55)
# Sharpness is fine detail over coarser detail and contrast, each to this power. With a higher one,
# noise hides a blur, and with a lower one, a smooth surface passes for one.
_RELATIVE = 0.3
# The bar lies this far from the least sharp good images towards the sharpest blurred copies.
_TOWARDS_BLURRED = 0.3


@dataclass(frozen=True)
class Rule:
    """It holds where `weights` times the evidence is above `bar`."""

    text: str
    weights: Array
    bar: float


def column(index: int | slice) -> Array:
    """Return the weights that give one column of the picture, or the mean of several."""
    weights = np.zeros(len(picture.FLOORS))
    weights[index] = 1
    return np.asarray(weights / weights.sum())


def sharpness(lines: int | slice) -> Array:
    """Return the weights that give the sharpness, in the direction of these columns of LINES."""
    coarser = column(picture.EDGES) + column(picture.CONTRAST)
    return np.asarray(column(lines) - _RELATIVE * coarser)


def picture_rules(fit_set: FitSet) -> list[Rule]:
    """Return the rules, each before any that its fault would also set off."""
    good = log_picture(NUMPY, fit_set.features)[fit_set.fitted_rows]
    noise, brightness = column(picture.NOISE), column(picture.BRIGHTNESS)
    flatness = 2 * brightness - column(picture.CONTRAST)

    def quantile(weights: Array, share: float) -> float:
        return float(np.quantile(good @ weights, share))

    noisy = max(quantile(noise, 0.99) + np.log(_NOISIER), 2 * np.log(_LEAST_NOISE))
    flat = max(quantile(flatness, 0.99) + np.log(_FLATTER), -2 * np.log(_BLANK_CONTRAST))
    black = min(quantile(brightness, 0) - np.log(2), np.log(_BLACK + 1))
    dark_range = quantile(brightness, 0.5) + np.log(_DARK_RANGE)
    dark = float(np.clip(quantile(brightness, _DARKEST_SHARE), *dark_range))
    return [
        Rule("noisy", noise, noisy),
        Rule("blank", flatness, flat),
        Rule("blank", -brightness, -black),
        Rule("blank", -column(picture.CONTRAST), -np.log(picture.FLOORS[picture.CONTRAST] + _FLAT)),
        Rule("dark", -brightness, -dark),
        *_blur_rules(fit_set, good),
    ]


def _blur_rules(fit_set: FitSet, good: Array) -> list[Rule]:
    """One rule a direction, since motion blurs only one."""
    by_direction = [sharpness(index) for index in range(picture.LINES.start, picture.LINES.stop)]
    copies = fit_set.corrupted.take(fit_set.corrupted.kind == "heavy blur").features
    weights = np.transpose(by_direction)
    bar = np.quantile((good @ weights).min(axis=1), 0.02)
    if len(copies):
        blurred = np.quantile((log_picture(NUMPY, copies) @ weights).min(axis=1), 0.9)
        bar -= _TOWARDS_BLURRED * max(bar - blurred, 0)
    return [Rule("blurred", -direction, -float(bar)) for direction in by_direction]
