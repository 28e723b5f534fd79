"""p-values against held-out inlier scores, and what a false-alarm rate needs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.scorers.ops import Ops, Tensor


@dataclass(frozen=True)
class Threshold:
    """p = (1 + number of held-out scores >= score) / (n + 1)."""

    scores: Array  # ascending, from scorers that were not fitted on these inputs
    scenes: int  # how many of the inputs were independent

    @cached_property
    def _p_values(self) -> Array:
        exact = np.arange(len(self.scores) + 1, 0, -1) / (len(self.scores) + 1)
        # Rounded down, so that `p <= 0.05` gives one answer in float32 and in float64.
        rounded = exact.astype(np.float32)
        return np.where(rounded > exact, np.nextafter(rounded, np.float32(0)), rounded)

    def p_value(self, xp: Ops, score: Tensor) -> Tensor:
        return xp.lookup(self._p_values, xp.count_below(self.scores, score))

    def cutoff(self, rate: float) -> float:
        """Scores above this are flagged."""
        return float(self.scores[np.count_nonzero(self._p_values > rate) - 1])


def inputs_needed(rate: float) -> int:
    if not 0 < rate < 1:
        raise InputError(f"The false-alarm rate must be between 0 and 1, such as 0.05, not {rate}.")
    return math.ceil(min(2 / rate, 1e18) - 1e-9)


def check_supported(rate: float, scenes: int) -> None:
    """Whether a calibration on `scenes` independent images can take another rate."""
    if scenes < (needed := inputs_needed(rate)):
        raise InputError(
            f"A false-alarm rate of {rate:g} needs a calibration on at least {needed} distinct "
            f"images; this one had {scenes}. Raise the rate or calibrate on more."
        )


def check_enough(name: str, images: int, scenes: int, rate: float) -> None:
    if scenes < (needed := inputs_needed(rate)):
        held = f"{images} images" + f", about {scenes} distinct scenes" * (scenes < images)
        raise InputError(
            f"{name} holds {held}; a false-alarm rate of {rate:g} needs at least {needed}"
            f"{' scenes' * (scenes < images)}. Add images or raise --false-alarm-rate."
            + " If similar images are in fact separate samples, add --independent."
            * (scenes < images)
        )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% confidence interval of a share seen in `count` independent trials."""
    z2 = 1.96**2 / count
    half = math.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return max(0, (share + z2 / 2 - half) / (1 + z2)), min(1, (share + z2 / 2 + half) / (1 + z2))
