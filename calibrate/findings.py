"""What a calibration measured about itself, for the terminal and the report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from calibrate.features.fit_set import Extras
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
    def of(cls, flags: Array, scenes: int | None = None) -> "Rate":
        share = float(np.mean(flags))
        return cls(share, *wilson_interval(share, scenes or len(flags)), len(flags))

    def __str__(self) -> str:
        return f"{self.share:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class Calibrated:
    """The files written, and rates measured on inputs that the scorer was not fitted on."""

    calibration: Path
    standalone: Path
    report: Path
    scorer: str
    false_alarm_rate: float
    images: int
    scenes: int
    accuracy: float | None
    # On new inputs like the calibration's, and as measured on `check`.
    expected_false_alarms: Rate
    checked_false_alarms: Rate | None
    # By scorer and then by --ood set; by kind of corruption; by kind of harmless change.
    detected: dict[str, dict[str, Rate]]
    corruptions: dict[str, Rate]
    camera_changes: dict[str, Rate]
    # Reasons not to ship yet, and things to know.
    problems: list[str]
    notes: list[str]
    skipped: list[str]


def expected_rate(rate: float, images: int, scenes: int) -> Rate:
    """The k-th highest of n scores leaves a Beta(k, n + 1 - k) share of new inputs above it."""
    share = int(rate * (images + 1) + 1e-9) / (images + 1)
    low, high = betaincinv(share * (scenes + 1), (1 - share) * (scenes + 1), [0.025, 0.975])
    return Rate(share, float(low), float(high), images)


def rates_by_kind(fitted: Fitted, extras: Extras, sort: str, rate: float) -> dict[str, Rate]:
    flags = fitted.flags(fitted.held_out[sort], rate)
    return {
        kind: Rate.of(flags[extras.kind == kind]) for kind in dict.fromkeys(extras.kind.tolist())
    }


def excess_alarms(rate: float, checked: Rate | None, changes: dict[str, Rate]) -> list[str]:
    problems = []
    if checked and checked.low > 1.2 * rate:
        problems.append(
            f"The separate recording raises {checked.share:.1%} false alarms, not {rate:.1%}. "
            "Add images like it to the calibration, or reset the threshold on site."
        )
    if sensitive := [f"{kind} ({r.share:.0%})" for kind, r in changes.items() if r.low > 2 * rate]:
        problems.append(
            f"Harmless changes more than double the false alarms: {', '.join(sensitive)}. "
            "Add such images to the calibration if your camera produces them."
        )
    return problems
