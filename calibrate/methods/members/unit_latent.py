"""The whitening of unit-length latents, which `class-angle` and `density` share."""

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.cdr import Temperatures, mahalanobis_temperatures
from calibrate.methods.covariance import ClassGaussians, fit_gaussians
from runtime.scorers.ops import NUMPY, unit_length
from runtime.scorers.whitening import Whitening

# A wider latent keeps this share of its directions. They detect as well as all of them, in a
# fraction of each verdict's time.
_WIDEST_FULL_RANK, _KEPT_SHARE = 512, 1 / 8


def unit_gaussians(fit_set: FitSet) -> ClassGaussians:
    """Fit class means and one covariance to the images and their jittered copies."""
    sides = (fit_set.features, fit_set.jittered.features)
    unit = np.vstack([unit_length(NUMPY, side.latent) for side in sides])
    width = unit.shape[1]
    max_rank = int(width * _KEPT_SHARE) if width > _WIDEST_FULL_RANK else None
    labels = fit_set.labels[fit_set.inlier_sources]
    return fit_gaussians(unit, labels, max_rank)


def unit_temperatures(fit_set: FitSet) -> Temperatures:
    """Find the conditional density ratio's temperatures for those Gaussians."""
    unit = unit_length(NUMPY, fit_set.features.latent)
    return mahalanobis_temperatures(fit_set, fit_set.once(unit_gaussians), unit)


def unit_whitening(fit_set: FitSet, temperatures: Temperatures) -> Whitening:
    """Return those Gaussians' whitening. Members that share this object also share its result."""
    return fit_set.once(unit_gaussians).whitening(temperatures.density)
