"""Choose how much each of three mixes of members counts, from the calibration images alone.

No one mix suits every network, and which suits shows without any real outlier:

- decisive: the network keeps nearly all good images far from its class boundaries. Hesitation is
  then strong evidence, and `margin` leads. Where good images are often ambiguous, it is none.
- textured: the domain is narrow enough that an image's nearest neighbours in texture mean
  something. Fine-tuning has left little in the latent, and the taps lead.
- general: the rest, such as varied photos of many classes. The latent and the logits lead.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from calibrate.features.fit_set import FitSet
from runtime.arrays import Array

# The margin that 95% of good images have, as a share of the median one. It measured 0.1 to 0.52
# where `margin` misses most outliers, and 0.68 to 0.92 where it does well.
_INDECISIVE, _DECISIVE = 0.5, 0.65
# The bar for the corrupted copies' mean normal score under `early-neighbours`, at these numbers of
# classes. The logits know more with each class, and on varied photos of ten the textured mix misses
# four times as many outliers as the general one, so there the domain must be plainly narrow.
_CLASS_COUNTS, _BARS, _RAMP = (0, 6, 10), (0, 0.72, 2.0), 0.4
# A normal score counts up to this many standard deviations.
_FARTHEST = 3


class Mix(NamedTuple):
    """How much each mix counts. They sum to 1."""

    general: float = 0.0
    textured: float = 0.0
    decisive: float = 0.0


def choose_mix(fit_set: FitSet, inliers: dict[str, Array], corrupted: dict[str, Array]) -> Mix:
    """Return the blend of mixes, from held-out scores by member."""
    # Only the general mix leans on `corruption`, the member that learns to flag camera changes.
    flags_changes = np.isin(fit_set.changed.kind, fit_set.corrupted.kind).any()
    if "margin" not in inliers or flags_changes:
        return Mix(general=1)
    decisive = _decisiveness(-inliers["margin"])
    neighbours = inliers["early-neighbours"], corrupted["early-neighbours"]
    textured = _texturedness(*neighbours, classes=fit_set.features.logits.shape[1])
    return Mix((1 - decisive) * (1 - textured), (1 - decisive) * textured, decisive)


def _decisiveness(margins: Array) -> float:
    low, median = np.quantile(margins, [0.05, 0.5])
    if median <= 0:
        return 0.0
    return float(np.interp(low / median, [_INDECISIVE, _DECISIVE], [0, 1]))


def _texturedness(inliers: Array, corrupted: Array, classes: int) -> float:
    if not len(corrupted):
        return 0.0
    below = np.sort(inliers).searchsorted(corrupted) / len(inliers)
    rise = np.clip(ndtri(below), -_FARTHEST, _FARTHEST).mean()
    bar = np.interp(classes, _CLASS_COUNTS, _BARS)
    return float(np.interp(rise, [bar, bar + _RAMP], [0, 1]))
