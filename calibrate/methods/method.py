"""What calibration needs to know about a scorer."""

from collections.abc import Callable
from dataclasses import dataclass

from calibrate.features.fit_set import FitSet
from runtime.arrays import Array
from runtime.scorers import Scorer

Fit = Callable[[FitSet], Scorer]
# Scores from fits that did not see those inputs: of the "images", and of each group of extras.
HeldOut = dict[str, Array]
# From a scorer, its held-out scores, their FitSet and the rows of the images that set the
# threshold, to the scorer that ships and that one's held-out scores.
Finish = Callable[[Scorer, HeldOut, FitSet, Array], tuple[Scorer, HeldOut]]


def _as_fitted(
    scorer: Scorer, held_out: HeldOut, fit_set: FitSet, counted: Array
) -> tuple[Scorer, HeldOut]:
    return scorer, held_out


@dataclass(frozen=True)
class Method:
    """How one scorer is fitted.

    tune: settles temperatures and the like on all the images, and returns the fit for each fold.
    description: what it looks at, in the report's words.
    finish: a last step, for a scorer that learns from its own held-out scores.
    needs_batch_norm: whether it cannot do without `bn_std`.
    uses_jitter: whether it learns from jittered copies.
    uses_outliers: whether it learns from corrupted copies or real outliers.
    """

    tune: Callable[[FitSet], Fit]
    description: str
    finish: Finish = _as_fitted
    needs_batch_norm: bool = False
    uses_jitter: bool = False
    uses_outliers: bool = False

    @property
    def needs_folds(self) -> bool:
        """Whether the scorer itself, and not only its threshold, comes from cross-fitting."""
        return self.finish is not _as_fitted


def untuned(fit: Fit) -> Callable[[FitSet], Fit]:
    """Return the `tune` of a fit that has nothing to settle beforehand."""
    return lambda _: fit
