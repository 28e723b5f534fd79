"""Fit the logistic regression and the one-class SVM on batch-norm statistics."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.svm import OneClassSVM

from calibrate.features.fit_set import FitSet
from calibrate.methods.covariance import as_points
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.scorers.batch_norm import BnLogistic, BnOneClass, statistics
from runtime.scorers.ops import NUMPY

STRENGTHS = np.logspace(4, -4, 10)  # Of equally good ones, the search takes the first.
_FOLDS = 5
ONE_CLASS_NU = 0.1
# The SVM's fitting time grows with the square of this.
_MAX_SVM_ROWS = 5000


def tune_logistic(fit_set: FitSet, which: str = "std") -> Fit:
    """Choose the regression's strength by folds of whole scenes, and return the fit with it.

    It learns from real outliers if there are any, and otherwise from corrupted copies.
    """
    real = len(fit_set.outliers) > 0
    problem = _problem(fit_set, which, real)
    scaled, is_outlier, scenes = problem.scaled, problem.is_outlier, problem.scenes
    if len(np.unique(scenes[is_outlier])) < _FOLDS:
        raise InputError(
            f"bn-logistic needs at least {_FOLDS} distinct outliers. Give more with --ood."
        )
    folds = GroupKFold(_FOLDS).split(scaled, groups=scenes)
    # Where outliers are few, a fold may have none.
    usable = [(a, b) for a, b in folds if is_outlier[a].any() and is_outlier[b].any()]
    search = GridSearchCV(
        _regression(), {"alpha": STRENGTHS}, scoring="neg_log_loss", cv=usable, refit=False
    )
    strength = float(search.fit(scaled, is_outlier).best_params_["alpha"])
    return partial(fit_logistic, which=which, strength=strength, real=real)


def fit_logistic(fit_set: FitSet, which: str, strength: float, real: bool) -> BnLogistic:
    """Fit the inliers against the `real` outliers, or else against the corrupted copies."""
    problem = _problem(fit_set, which, real)
    model = _regression(strength).fit(problem.scaled, problem.is_outlier)
    weights = (model.coef_[0] * problem.scale).astype(np.float32)
    return BnLogistic(which, problem.centre.astype(np.float32), weights, float(model.intercept_[0]))


def fit_one_class(fit_set: FitSet, which: str = "std") -> BnOneClass:
    """Fit a one-class SVM with an RBF kernel to the standardised inliers."""
    inliers, centre, scale = _inliers(fit_set, which)
    gamma = 1 / inliers.shape[1]
    scaled = (inliers[spread_rows(len(inliers), _MAX_SVM_ROWS)] - centre) * scale
    svm = OneClassSVM(gamma=gamma, nu=ONE_CLASS_NU).fit(scaled)
    root = np.sqrt(2 * gamma)
    # The weights sum to nu * n. Normalised, they give each fold's scores the same scale.
    alpha = svm.dual_coef_[0] / svm.dual_coef_.sum()
    centre, scale, log_alpha = (a.astype(np.float32) for a in (centre, scale * root, np.log(alpha)))
    return BnOneClass(which, centre, scale, as_points(svm.support_vectors_ * root), log_alpha)


def _regression(strength: float = 1.0) -> LogisticRegression:
    return LogisticRegression(alpha=strength, solver="newton-cholesky")


def _inliers(fit_set: FitSet, which: str) -> tuple[Array, Array, Array]:
    """The inliers' statistics, with the centre and the scale that standardise them."""
    values = statistics(NUMPY, fit_set.inliers, which).astype(np.float64)
    return values, values.mean(axis=0), 1 / (values.std(axis=0) + 1e-4)


@dataclass(frozen=True)
class _Problem:
    """The regression's standardised rows, inliers first, and how they were standardised."""

    scaled: Array
    is_outlier: Array
    scenes: Array
    centre: Array
    scale: Array


def _problem(fit_set: FitSet, which: str, real: bool) -> _Problem:
    inliers, centre, scale = _inliers(fit_set, which)
    outliers = fit_set.outliers if real else fit_set.corrupted
    values = np.vstack([inliers, statistics(NUMPY, outliers.features, which)])
    scenes = fit_set.scenes[np.append(fit_set.inlier_sources, outliers.source)]
    is_outlier = np.arange(len(values)) >= len(inliers)
    return _Problem((values - centre) * scale, is_outlier, scenes, centre, scale)
