"""The member `known-outliers`: the input resembles the user's --ood images.

It is a ridge regression on `early` and `deep`, towards 1 for those images and 0 for good ones. With
30 outliers it does as well as a kernel regression, and it costs one product. It has no share in
any mix: calibrate.methods.taught joins it to the others.
"""

from dataclasses import dataclass

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.low_rank import leading_axes
from calibrate.methods.members.discriminants import fit_discriminants
from calibrate.methods.members.member import Member, Shares
from calibrate.methods.members.tap_fit import has_channel_taps
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.members.discriminants import Discriminants

_MOST_IMAGES, _MOST_OUTLIERS = 600, 400
_AXES, _AXIS_ROWS = 128, 2000
# A channel that hardly varies is not magnified beyond this share of the median one's spread.
_QUIET_CHANNEL, _LEAST_SCALE = 0.5, 1e-6
# As a share of a good image's mean squared length.
_RIDGE = 0.12


@dataclass(frozen=True)
class _Space:
    """The taps, standardised, and shrunk along the axes on which good images differ most."""

    centre: Array
    scale: Array
    axes: Array
    shrinkage: Array

    def shrink(self, rows: Array) -> Array:
        return np.asarray(rows - (rows @ self.axes * self.shrinkage) @ self.axes.T)

    def place(self, features: Features[Array], most: int) -> Array:
        rows = _taps(features.take(spread_rows(len(features), most)))
        return self.shrink((rows - self.centre) / self.scale)


def _taps(features: Features[Array]) -> Array:
    return np.hstack([features["early"], features["deep"]])


def _tune(fit_set: FitSet) -> Fit:
    if not has_channel_taps(fit_set):
        return lambda part: fit_discriminants(part, part.outliers, None, use_latent=True)
    sides = (fit_set.features, fit_set.jittered.features)
    good = np.vstack([_taps(side.take(spread_rows(len(side), _AXIS_ROWS))) for side in sides])
    centre, spread = good.mean(axis=0), good.std(axis=0)
    scale = spread + _QUIET_CHANNEL * np.median(spread) + _LEAST_SCALE
    standard = (good - centre) / scale
    axes = leading_axes(standard, min(_AXES, *standard.shape))
    typical = standard.var(axis=0).mean() + _LEAST_SCALE
    # Half-way to whitening, which would magnify what the few images say of the minor axes.
    kept = (typical / ((standard @ axes).var(axis=0) + typical)) ** 0.25
    space = _Space(centre, scale, axes, 1 - kept)
    return lambda part: _fit(part, space)


def _fit(fit_set: FitSet, space: _Space) -> Discriminants:
    good = space.place(fit_set.features, _MOST_IMAGES)
    middle = good.mean(axis=0)
    rows = np.vstack([good, space.place(fit_set.outliers.features, _MOST_OUTLIERS)]) - middle
    products = (rows @ rows.T).astype(np.float64)
    ridge = _RIDGE * products.diagonal()[: len(good)].mean() + _LEAST_SCALE
    targets = np.arange(len(rows)) >= len(good)
    direction = np.linalg.solve(products + ridge * np.eye(len(rows)), targets) @ rows
    weights = space.shrink(direction) / space.scale
    bias = -(space.centre @ weights + middle @ direction)
    on_taps = np.append(weights, np.zeros(fit_set.features["levels"].shape[1]))
    return Discriminants(
        on_taps[:, None].astype(np.float32), None, None, np.array([bias], np.float32)
    )


MEMBER = Member(
    "known-outliers", _tune, Shares(), applies_to=lambda fit_set: len(fit_set.outliers) > 0
)
