"""Shares of flagged inputs, with how sure they are."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import Fitted
from runtime.arrays import Array
from runtime.thresholds.threshold import wilson_interval


@dataclass(frozen=True)
class Rate:
    """A share of flagged inputs, with its 95% confidence interval."""

    share: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, flags: Array, scenes: int | None = None) -> Rate:
        """Return the share of `flags` that are set. Only `scenes` of them are independent."""
        share = float(np.mean(flags))
        return cls(share, *wilson_interval(share, scenes or len(flags)), len(flags))

    def __str__(self) -> str:
        return f"{self.share:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


def expected_rate(rate: float, threshold_images: int, scenes: int) -> Rate:
    """Return the false alarms to expect on new inputs.

    The k-th highest of n scores leaves a Beta(k, n + 1 - k) share of new inputs above it.
    """
    share = int(rate * (threshold_images + 1) + 1e-9) / (threshold_images + 1)
    low, high = betaincinv(share * (scenes + 1), (1 - share) * (scenes + 1), [0.025, 0.975])
    return Rate(share, float(low), float(high), threshold_images)


def rates_by_kind(fitted: Fitted, fit_set: FitSet, group: str, rate: float) -> dict[str, Rate]:
    """Return the held-out share that is flagged, for each kind in one group of extras."""
    flags, kinds = fitted.flags(fitted.held_out[group], rate), fit_set.extras[group].kind
    return {kind: Rate.of(flags[kinds == kind]) for kind in dict.fromkeys(kinds.tolist())}


def rates_by_class(fitted: Fitted, fit_set: FitSet, rate: float) -> dict[int, Rate]:
    """Return the held-out false alarms of each class that has images, the surest excess first."""
    rows = fit_set.counted_rows
    flags = fitted.flags(fitted.held_out["images"][rows], rate)
    return rates_by_label(flags, fit_set.labels[rows], fit_set.scenes[rows])


def rates_by_label(flags: Array, labels: Array, scenes: Array) -> dict[int, Rate]:
    """Return the share that is flagged under each label, the surest excess first."""
    rates = {
        int(c): Rate.of(flags[labels == c], len(np.unique(scenes[labels == c])))
        for c in np.unique(labels)
    }
    return dict(sorted(rates.items(), key=lambda item: (-item[1].low, -item[1].share)))
