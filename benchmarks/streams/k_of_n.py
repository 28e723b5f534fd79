"""The usual alarm, on k flagged frames among the last n, at the best of its settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array

_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_WINDOWS = (2, 3, 4, 6, 10, 20, 50, 100, 200)
# Its false alarms are counted on clean scenes drawn at random, this many for each one allowed.
_DRAWS_AN_ALARM = 10


@dataclass(frozen=True)
class Setting:
    """A frame is flagged at a p-value of `rate`."""

    rate: float
    k: int
    n: int

    def delay(self, clips: Sequence[Array]) -> int:
        """Return how many clips of p-values pass until it alarms, or one more than there are."""
        alarms = np.flatnonzero(_counts(np.concatenate(clips) <= self.rate, self.n) >= self.k)
        ends = np.cumsum([len(clip) for clip in clips])
        return int(ends.searchsorted(alarms[0], "right")) + 1 if len(alarms) else len(clips) + 1


def allowed_settings(clean: Sequence[Array], every: int) -> Iterator[Setting]:
    """Yield, for each rate and window, the least k with one false alarm in `every` clean clips.

    It is tuned on the test images themselves, which favours it.
    """
    drawn = np.random.default_rng(0).integers(len(clean), size=_DRAWS_AN_ALARM * every)
    p_values = np.concatenate([clean[index] for index in drawn])
    frames_a_clip = len(p_values) / len(drawn)
    for rate in _RATES:
        for n in (round(window * frames_a_clip) for window in _WINDOWS):
            counts = _counts(p_values <= rate, n)
            # One excursion counts once, however often the count crosses k within a window.
            peaks = counts[: len(counts) // n * n].reshape(-1, n).max(axis=1)
            is_summit = (peaks[1:-1] > peaks[:-2]) & (peaks[1:-1] >= peaks[2:])
            summits = np.append(np.zeros(_DRAWS_AN_ALARM + 1, int), np.sort(peaks[1:-1][is_summit]))
            if (k := int(summits[-_DRAWS_AN_ALARM - 1]) + 1) <= n:
                yield Setting(rate, k, n)


def _counts(flags: Array, n: int) -> Array:
    totals = np.cumsum(flags, dtype=np.int32)
    return np.asarray(totals - np.append(np.zeros(n, np.int32), totals)[: len(totals)])
