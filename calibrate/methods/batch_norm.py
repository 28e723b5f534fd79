"""Fit the logistic regression and the one-class SVM on batch-norm statistics."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.svm import OneClassSVM

from calibrate.features.fit_set import Training
from calibrate.methods.covariance import as_points
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array, join
from runtime.errors import InputError
from runtime.scorers.batch_norm import BnLogistic, BnOneClass, statistics
from runtime.scorers.ops import NUMPY

STRENGTHS = np.logspace(-4, 4, 10)
ONE_CLASS_NU = 0.1
# The SVM's fitting time grows with the square of this.
_MAX_SVM_ROWS = 5000


def tune_logistic(training: Training, which: str = "std") -> Fit:
    real = len(training.outliers) > 0
    scaled, is_outlier, scenes, _, _ = _problem(training, which, real)
    if min(len(np.unique(scenes[is_outlier])), len(np.unique(scenes))) < 5:
        raise InputError("bn-logistic needs at least 5 distinct outliers. Give more with --ood.")
    folds = GroupKFold(5).split(scaled, groups=scenes)
    # Where outliers are few, a fold may have none.
    usable = [(a, b) for a, b in folds if is_outlier[a].any() and is_outlier[b].any()]
    search = GridSearchCV(
        _regression(), {"C": STRENGTHS}, scoring="neg_log_loss", cv=usable, refit=False
    )
    strength = float(search.fit(scaled, is_outlier).best_params_["C"])
    return partial(fit_logistic, which=which, strength=strength, real=real)


def fit_logistic(training: Training, which: str, strength: float, real: bool) -> BnLogistic:
    scaled, is_outlier, _, centre, scale = _problem(training, which, real)
    model = _regression(strength).fit(scaled, is_outlier)
    weights = (model.coef_[0] * scale).astype(np.float32)
    return BnLogistic(which, centre.astype(np.float32), weights, float(model.intercept_[0]))


def fit_one_class(training: Training, which: str = "std") -> BnOneClass:
    inliers, centre, scale = _inliers(training, which)
    gamma = 1 / inliers.shape[1]
    scaled = (inliers[spread_rows(len(inliers), _MAX_SVM_ROWS)] - centre) * scale
    svm = OneClassSVM(gamma=gamma, nu=ONE_CLASS_NU).fit(scaled)
    root = np.sqrt(2 * gamma)
    # The weights sum to nu * n. Normalised, they give each fold's scores the same scale.
    alpha = svm.dual_coef_[0] / svm.dual_coef_.sum()
    centre, scale, log_alpha = (a.astype(np.float32) for a in (centre, scale * root, np.log(alpha)))
    return BnOneClass(which, centre, scale, as_points(svm.support_vectors_ * root), log_alpha)


def _regression(strength: float = 1.0) -> LogisticRegression:
    return LogisticRegression(C=strength, solver="newton-cholesky")


def _inliers(training: Training, which: str) -> tuple[Array, Array, Array]:
    both = join([training.features, training.jittered.features])
    values = statistics(NUMPY, both, which).astype(np.float64)
    return values, values.mean(axis=0), 1 / (values.std(axis=0) + 1e-4)


def _problem(
    training: Training, which: str, real: bool
) -> tuple[Array, Array, Array, Array, Array]:
    """Standardised rows, which are outliers, and their scenes; then the standardisation."""
    inliers, centre, scale = _inliers(training, which)
    negatives = training.outliers if real else training.corrupted
    values = np.vstack([inliers, statistics(NUMPY, negatives.features, which)])
    sources = np.concatenate([np.arange(len(training)), training.jittered.source, negatives.source])
    is_outlier = np.arange(len(values)) >= len(inliers)
    return (values - centre) * scale, is_outlier, training.scenes[sources], centre, scale
