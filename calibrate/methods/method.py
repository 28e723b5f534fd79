"""What calibration needs to know about a scorer."""

from collections.abc import Callable
from dataclasses import dataclass

from calibrate.features.fit_set import Training
from runtime.scorers import Scorer

Fit = Callable[[Training], Scorer]


@dataclass(frozen=True)
class Method:
    # Settles temperatures and the like on all the images, once, and returns the fit for each fold.
    tune: Callable[[Training], Fit]
    needs_batch_norm: bool = False
    # Whether it learns from jittered copies, and from corrupted copies or real outliers.
    uses_jitter: bool = False
    uses_outliers: bool = False


def untuned(fit: Fit) -> Method:
    return Method(lambda _: fit)
