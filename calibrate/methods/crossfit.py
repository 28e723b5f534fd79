"""Fit scorers, and score every input with a fit that did not see it.

In-sample distances are far too small, and a threshold on them would reject good inputs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from calibrate.features.fit_set import FitSet
from calibrate.methods import METHODS
from calibrate.methods.method import HeldOut
from runtime.arrays import Array
from runtime.scorers import Scorer, score_all
from runtime.system.cores import cores
from runtime.system.parallel import ordered_map
from runtime.thresholds.threshold import Threshold

# A small set gets more folds, to lose less in each. Five folds gave 4% false alarms for 5%.
_SMALL_SET, _FOLDS_IF_SMALL, _FOLDS = 500, 20, 10
# Each fold in progress holds a copy of the features.
_MOST_ROWS_AT_ONCE = 5000


@dataclass(frozen=True)
class Fitted:
    """A scorer fitted on all the images, with a threshold from their held-out scores."""

    name: str
    scorer: Scorer
    threshold: Threshold
    held_out: HeldOut

    def flags(self, scores: Array, rate: float) -> Array:
        """Return which of these scores are flagged at this false-alarm rate."""
        return self.threshold.flags(scores, rate)


def assign_folds(labels: Array, scenes: Array) -> Array:
    """Return each image's fold. Whole scenes are dealt out, class by class."""
    _, first_rows, scene_of_row = np.unique(scenes, return_index=True, return_inverse=True)
    shuffle = np.random.default_rng(0).random(len(first_rows))
    place_in_deck = np.argsort(np.lexsort((shuffle, labels[first_rows])))
    folds = _FOLDS_IF_SMALL if len(first_rows) <= _SMALL_SET else _FOLDS
    return np.asarray(place_in_deck % folds)[scene_of_row]


def cross_fit(fit_set: FitSet, names: Iterable[str]) -> dict[str, Fitted]:
    """Fit the named scorers, and their thresholds."""
    scorers, held_out = fit_and_hold_out(fit_set, names)
    fitted, counted = {}, fit_set.counted_rows
    for name in scorers:
        scorer, scores = METHODS[name].finish(scorers[name], held_out[name], fit_set, counted)
        threshold = Threshold(np.sort(scores["images"][counted]), fit_set.counted_scenes)
        fitted[name] = Fitted(name, scorer, threshold, scores)
    return fitted


def fit_and_hold_out(
    fit_set: FitSet, names: Iterable[str]
) -> tuple[dict[str, Scorer], dict[str, HeldOut]]:
    """Return each scorer and its held-out scores, before its method's `finish`.

    The scorers share the folds, and whatever they fit alike in each.
    """
    # Small factorisations are slower with threads, so each core takes folds of its own.
    workers = min(cores(), _MOST_ROWS_AT_ONCE // len(fit_set.fitted_rows)) or 1
    with threadpool_limits(1 if workers > 1 else None):
        return _fit_and_hold_out(fit_set, names, workers)


def _fit_and_hold_out(
    fit_set: FitSet, names: Iterable[str], workers: int
) -> tuple[dict[str, Scorer], dict[str, HeldOut]]:
    rows = fit_set.fitted_rows
    whole = fit_set if len(rows) == len(fit_set) else fit_set.take(rows)
    fits = {name: METHODS[name].tune(whole) for name in names}
    scorers = {name: fit(whole) for name, fit in fits.items()}
    del whole  # it may be a copy of a gigabyte of features

    folds = assign_folds(fit_set.labels, fit_set.scenes)
    groups = {"images": (fit_set.features, folds)}
    for group, extras in fit_set.extras.items():
        groups[group] = (extras.features, folds[extras.source])
    held_out: dict[str, HeldOut] = {name: {} for name in fits}
    for name, scorer in scorers.items():
        shape_of_score = score_all(scorer, fit_set.features.take(slice(1))).shape[1:]
        for group, (features, _) in groups.items():
            held_out[name][group] = np.empty((len(features), *shape_of_score), np.float32)

    def score_fold(fold: int) -> None:
        rest = fit_set.take(rows[folds[rows] != fold])
        for name, fit in fits.items():
            scorer = fit(rest)
            for group, (features, their_folds) in groups.items():
                unseen = their_folds == fold
                held_out[name][group][unseen] = score_all(scorer, features.take(unseen))

    list(ordered_map(score_fold, np.unique(folds).tolist(), workers))
    return scorers, held_out
