"""p-values against held-out inlier scores, and what a false-alarm rate needs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.stored import stored, stored_as
from runtime.scorers.ops import NUMPY, Ops, Tensor


@stored_as("threshold")
@dataclass(frozen=True)
class Threshold:
    """Held-out scores, which give p = (1 + how many are at least as high) / (n + 1)."""

    scores: Array = stored("scores")  # ascending, from scorers that were not fitted on these inputs
    scenes: int = stored("scenes")  # how many of the inputs were independent
    # After a reset: how much the site's good frames speak for each fault of a camera.
    camera_allowances: tuple[float, ...] = stored("camera_allowances", default=())

    @cached_property
    def _p_values(self) -> Array:
        exact = np.arange(len(self.scores) + 1, 0, -1) / (len(self.scores) + 1)
        # Rounded down, so that `p <= 0.05` gives one answer in float32 and in float64.
        rounded = exact.astype(np.float32)
        return np.where(rounded > exact, np.nextafter(rounded, np.float32(0)), rounded)

    def p_value(self, xp: Ops, score: Tensor) -> Tensor:
        """Return the share of good inputs expected to score at least as high, [batch]."""
        return xp.lookup(self._p_values, xp.count_below(self.scores, score))

    def flags(self, scores: Array, rate: float) -> Array:
        """Return which of these scores are flagged at this false-alarm rate."""
        return np.asarray(self.p_value(NUMPY, scores) <= rate)

    def cutoff(self, rate: float) -> float:
        """Return the score above which inputs are flagged."""
        return float(self.scores[np.count_nonzero(self._p_values > rate) - 1])


def inputs_needed(rate: float) -> int:
    """Return the fewest independent inputs that can set a threshold at this rate: 2 / rate."""
    if not 0 < rate < 1:
        raise InputError(f"The false-alarm rate must be between 0 and 1, such as 0.05, not {rate}.")
    # A tiny rate overflows the quotient, and rounding may lift a whole one a little.
    return math.ceil(min(2 / rate, 1e18) - 1e-9)


def check_supported(rate: float, scenes: int) -> None:
    """Refuse a rate that a calibration on `scenes` independent images cannot keep."""
    if scenes < (needed := inputs_needed(rate)):
        raise InputError(
            f"A false-alarm rate of {rate:g} needs a calibration on at least {needed} distinct "
            f"images; this one had {scenes}. Raise the rate or calibrate on more."
        )


def check_enough(name: str, images: int, scenes: int, rate: float) -> None:
    """Refuse a data set with too few scenes for the rate."""
    needed = inputs_needed(rate)
    if scenes >= needed:
        return
    needs = f"a false-alarm rate of {rate:g} needs at least {needed}"
    remedy = "Add images or raise --false-alarm-rate."
    if scenes == images:
        raise InputError(f"{name} holds {images} images; {needs}. {remedy}")
    raise InputError(
        f"{name} holds {images} images, about {scenes} distinct scenes; {needs} scenes. {remedy} "
        "If similar images are in fact separate samples, add --independent."
    )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Return the 95% confidence interval of a share seen in `count` independent trials."""
    z2 = 1.96**2 / count
    half = math.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return max(0, (share + z2 / 2 - half) / (1 + z2)), min(1, (share + z2 / 2 + half) / (1 + z2))
