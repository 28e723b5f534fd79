"""Fit the one-pass baselines."""

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.covariance import as_points, latent_gaussians
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import spread_rows
from runtime.scorers.knn import Knn
from runtime.scorers.mahalanobis import Gem, Mahalanobis
from runtime.scorers.ops import NUMPY, unit_length
from runtime.scorers.softmax import GradNorm
from runtime.scorers.whitening import Points, Whitening

MAX_NEIGHBOURS = 5000
# The paper's k = 50 is 1% of a class. A small set needs a larger share to be stable.
_LARGEST_K, _IMAGES_PER_NEIGHBOUR = 50, 20


def fit_gradnorm(fit_set: FitSet) -> GradNorm:
    """Return GradNorm, which needs only the number of classes."""
    return GradNorm(fit_set.features.logits.shape[1])


def fit_mahalanobis(fit_set: FitSet) -> Mahalanobis:
    """Fit the distance to the nearest class mean."""
    return Mahalanobis(*_whitened_means(fit_set))


def fit_gem(fit_set: FitSet) -> Gem:
    """Fit the mixture of one Gaussian for each class."""
    return Gem(*_whitened_means(fit_set))


def tune_knn(fit_set: FitSet) -> Fit:
    """Choose k from the mean size of a class, and return the fit with that k."""
    per_class = min(len(fit_set), MAX_NEIGHBOURS) / len(np.unique(fit_set.labels))
    k = int(np.clip(round(per_class / _IMAGES_PER_NEIGHBOUR), 1, _LARGEST_K))

    def fit(part: FitSet) -> Knn:
        latent = part.features.latent[spread_rows(len(part), MAX_NEIGHBOURS)]
        return Knn(unit_length(NUMPY, latent), min(k, len(latent)))

    return fit


def _whitened_means(fit_set: FitSet) -> tuple[Whitening, Points]:
    whiten = fit_set.once(latent_gaussians).whitening()
    return whiten, as_points(whiten(fit_set.once(latent_gaussians).means))
