"""Score inliers and outlier sets, and average the metrics."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from benchmarks.detection.metrics import measure
from calibrate.features.fit_set import FitSet
from calibrate.methods import METHODS
from calibrate.methods.crossfit import cross_fit
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers import score_all

Score = Callable[[Features[Array]], Array]
# By outlier set, then by metric.
Results = dict[str, dict[str, float]]


def fit_ours(fit_set: FitSet, names: Iterable[str] = METHODS) -> dict[str, Score]:
    """Fit each of the named scorers that this network has the features for."""
    scorers = {}
    for name in names:
        if METHODS[name].needs_batch_norm and "bn_std" not in fit_set.features:
            continue
        if METHODS[name].needs_folds:
            scorers[name] = cross_fit(fit_set, [name])[name].scorer
        else:
            scorers[name] = METHODS[name].tune(fit_set)(fit_set)
    return {name: partial(score_all, scorer) for name, scorer in scorers.items()}


def evaluate(
    score: Score, inliers: Features[Array], outliers: Mapping[str, Features[Array]]
) -> Results:
    """Return each outlier set's metrics."""
    normal = score(inliers)
    return {name: measure(normal, score(features)) for name, features in outliers.items()}


def average(runs: Iterable[Results]) -> Results:
    """Return each set's metrics, averaged over the runs."""
    listed = list(runs)
    return {
        name: overall({str(i): run[name] for i, run in enumerate(listed)}) for name in listed[0]
    }


def overall(results: Results) -> dict[str, float]:
    """Return each metric's mean over the sets."""
    rows = list(results.values())
    return {metric: float(np.mean([row[metric] for row in rows])) for metric in rows[0]}


def by_set(results: Results, metric: str) -> dict[str, float]:
    """Return one metric's mean, and its value for each set."""
    return {
        "mean": overall(results)[metric],
        **{name: row[metric] for name, row in results.items()},
    }
