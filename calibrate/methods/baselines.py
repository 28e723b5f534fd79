"""Fit the one-pass baselines."""

import numpy as np

from calibrate.features.fit_set import Training
from calibrate.methods.covariance import as_points
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import spread_rows
from runtime.scorers.knn import Knn
from runtime.scorers.mahalanobis import Gem, Mahalanobis
from runtime.scorers.ops import NUMPY, unit_length
from runtime.scorers.softmax import GradNorm
from runtime.scorers.whitening import Points, Whitening

MAX_NEIGHBOURS = 5000


def fit_gradnorm(training: Training) -> GradNorm:
    return GradNorm(training.features.logits.shape[1])


def fit_mahalanobis(training: Training) -> Mahalanobis:
    return Mahalanobis(*_whitened_means(training))


def fit_gem(training: Training) -> Gem:
    return Gem(*_whitened_means(training))


def tune_knn(training: Training) -> Fit:
    # The paper's k = 50 is 1% of a class. A small set needs a larger share to be stable.
    per_class = min(len(training), MAX_NEIGHBOURS) / len(np.unique(training.labels))
    k = int(np.clip(round(per_class / 20), 1, 50))

    def fit(part: Training) -> Knn:
        latent = part.features.latent[spread_rows(len(part), MAX_NEIGHBOURS)]
        return Knn(unit_length(NUMPY, latent), min(k, len(latent)))

    return fit


def _whitened_means(training: Training) -> tuple[Whitening, Points]:
    whiten = training.gaussians.whitening()
    return whiten, as_points(whiten(training.gaussians.means))
