"""The member `known-outliers`: the input resembles the user's --ood images.

It is a ridge regression on `early`, `deep` and any companion, towards 1 for those images and 0 for
good ones. A kernel regression misses 2% fewer outliers, and would cost a product for each image
where this costs one. It has no share in any mix: calibrate.methods.taught joins it to the others.
"""

from dataclasses import dataclass, replace

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.low_rank import leading_axes
from calibrate.methods.members.discriminants import fit_discriminants
from calibrate.methods.members.member import Member, Shares
from calibrate.methods.members.tap_fit import describing_features, has_channel_taps, spread_of
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.derived import side_by_side
from runtime.scorers.members.known_outliers import Regression
from runtime.scorers.ops import NUMPY, squared_length

_MOST_IMAGES, _MOST_OUTLIERS = 600, 400
_AXES, _AXIS_ROWS = 128, 600
# Keeps a feature that never varies from being divided by zero.
_LEAST_VARIANCE = 1e-6
# As a share of a good image's mean squared length.
_RIDGE = 0.15


@dataclass(frozen=True)
class _Space:
    """The features, standardised, and shrunk along the axes on which good images differ most.

    `gains` then gives each feature the same weight, however many columns it has.
    """

    features: tuple[str, ...]
    centre: Array
    scale: Array
    axes: Array
    shrinkage: Array
    gains: Array

    def shrink(self, rows: Array) -> Array:
        return np.asarray(rows - (rows @ self.axes * self.shrinkage) @ self.axes.T)

    def place(self, rows: Array) -> Array:
        return np.asarray(self.shrink((rows - self.centre) / self.scale) * self.gains)


def _some(features: Features[Array], names: tuple[str, ...], most: int) -> Array:
    return np.asarray(side_by_side(NUMPY, features.take(spread_rows(len(features), most)), names))


def _tune(fit_set: FitSet) -> Fit:
    if has_channel_taps(fit_set):
        return _fit
    return lambda part: fit_discriminants(part, part.outliers, None, use_latent=True)


def _fit_space(fit_set: FitSet) -> _Space:
    """Each fold fits its own. Images that shaped the axes would score lower than new ones do."""
    names = describing_features(fit_set)
    images, copies = (
        _some(x, names, _AXIS_ROWS) for x in (fit_set.features, fit_set.jittered.features)
    )
    good = np.vstack([images, copies])
    centre, scale = spread_of(good)
    standard = (good - centre) / scale
    axes = leading_axes(standard, min(_AXES, *standard.shape))
    typical = standard.var(axis=0).mean() + _LEAST_VARIANCE
    # Half-way to whitening, which would magnify what the few images say of the minor axes.
    kept = (typical / ((standard @ axes).var(axis=0) + typical)) ** 0.25
    space = _Space(names, centre, scale, axes, 1 - kept, np.ones_like(scale))

    widths = [fit_set.features[name].shape[1] for name in names]
    by_feature = np.split(space.place(images).var(axis=0), np.cumsum(widths)[:-1])
    gains = np.repeat([(own.sum() + _LEAST_VARIANCE) ** -0.5 for own in by_feature], widths)
    return replace(space, gains=gains.astype(np.float32))


def _fit(fit_set: FitSet) -> Regression:
    space = _fit_space(fit_set)
    good = space.place(_some(fit_set.features, space.features, _MOST_IMAGES))
    outliers = space.place(_some(fit_set.outliers.features, space.features, _MOST_OUTLIERS))
    middle = good.mean(axis=0)
    rows = np.vstack([good, outliers]) - middle
    products = (rows @ rows.T).astype(np.float64)
    ridge = _RIDGE * squared_length(NUMPY, good - middle).mean() + _LEAST_VARIANCE
    targets = np.arange(len(rows)) >= len(good)
    direction = np.linalg.solve(products + ridge * np.eye(len(rows)), targets) @ rows
    weights = space.shrink(direction * space.gains) / space.scale
    bias = -(space.centre @ weights + middle @ direction)
    return Regression(space.features, weights[:, None].astype(np.float32), float(bias))


MEMBER = Member(
    "known-outliers", _tune, Shares(), applies_to=lambda fit_set: len(fit_set.outliers) > 0
)
