"""Add up evidence scene by scene, in one CUSUM (Page 1954) for each cause."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from runtime.arrays import Array
from runtime.inputs.samples import Moment

# The alternative to a clean stream: this share of the scenes are outliers, whose p-values have the
# density (1 - power) p^-power. Half of those would be flagged at 0.05, as unknown classes are.
_OUTLIER_SHARE, _POWER = 0.2, 0.75
# A sum of small steps passes log(N) far more rarely than once in N, which this gain makes use of.
OUTLIER_GAIN = 2


def outlier_odds(p_value: float) -> float:
    """Return how much likelier this p-value is with outliers in the stream than without."""
    return 1 - _OUTLIER_SHARE + _OUTLIER_SHARE * (1 - _POWER) * math.pow(p_value, -_POWER)


def frame_p_value(p_value: float, score: float, frame_scores: Sequence[float]) -> float:
    """Return the mean of a frame's p-values among the good images and among `frame_scores`."""
    above = len(frame_scores) - bisect_left(frame_scores, score)
    return (p_value + (1 + above) / (1 + len(frame_scores))) / 2


class Sums:
    """Sums that stay between 0 and `bar`, each with the moment at which it last left 0.

    Stopping at the bar lets an alarm end as soon after a long fault as after a short one.
    """

    def __init__(self, count: int, bar: float) -> None:
        self.values, self.bar = np.zeros(count), bar
        self._frames, self._times = np.zeros(count, np.int64), np.zeros(count)

    def add(self, evidence: Array, now: Moment) -> None:
        """Add one scene's log-likelihood ratios."""
        at_zero = self.values == 0
        self._frames[at_zero], self._times[at_zero] = now
        # fmax takes NaN, which broken activations give, to zero.
        self.values = np.minimum(np.fmax(self.values + evidence, 0), self.bar)

    @property
    def is_due(self) -> bool:
        """Whether a sum has reached the bar."""
        return self.bar in self.values.tolist()

    def since(self, index: int) -> Moment:
        """Return where the evidence of this sum began."""
        return Moment(int(self._frames[index]), float(self._times[index]))
