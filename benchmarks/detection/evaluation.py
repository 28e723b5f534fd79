"""Score inliers and outlier sets, and average the metrics."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from benchmarks.detection.metrics import measure
from calibrate.features.fit_set import Training
from calibrate.methods import METHODS
from calibrate.methods.crossfit import cross_fit
from runtime.arrays import Array, Features
from runtime.scorers import score_all

Score = Callable[[Features[Array]], Array]
# By outlier set, then by metric.
Results = dict[str, dict[str, float]]


def fit_ours(training: Training, names: Iterable[str] = METHODS) -> dict[str, Score]:
    tapped = training.features.bn_std.size > 0
    scorers = {}
    for name in names:
        if name == "fused":  # its curves come from held-out scores; the others need no folds here
            scorers[name] = cross_fit(training, [name])[name].scorer
        elif not METHODS[name].needs_batch_norm or tapped:
            scorers[name] = METHODS[name].tune(training)(training)
    return {name: partial(score_all, scorer) for name, scorer in scorers.items()}


def evaluate(
    score: Score, inliers: Features[Array], outliers: Mapping[str, Features[Array]]
) -> Results:
    normal = score(inliers)
    return {name: measure(normal, score(features)) for name, features in outliers.items()}


def average(runs: Iterable[Results]) -> Results:
    listed = list(runs)
    return {
        name: overall({str(i): run[name] for i, run in enumerate(listed)}) for name in listed[0]
    }


def overall(results: Results) -> dict[str, float]:
    """Each metric's mean over the sets."""
    rows = list(results.values())
    return {metric: float(np.mean([row[metric] for row in rows])) for metric in rows[0]}


def by_set(results: Results, metric: str) -> dict[str, float]:
    return {
        "mean": overall(results)[metric],
        **{name: row[metric] for name, row in results.items()},
    }
