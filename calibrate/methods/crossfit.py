"""Fit scorers, and score every input with a fit that did not see it.

In-sample distances are far too small, and a threshold on them would reject good inputs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calibrate.features.fit_set import EXTRAS, Training
from calibrate.methods import METHODS
from calibrate.methods.fused import fuse
from runtime.arrays import Array
from runtime.scorers import Scorer, score_all
from runtime.scorers.fused import Members
from runtime.scorers.ops import NUMPY
from runtime.thresholds.scenes import balanced_rows
from runtime.thresholds.threshold import Threshold


@dataclass(frozen=True)
class Fitted:
    scorer: Scorer
    threshold: Threshold
    # Held-out scores of the "images", and of each of the training set's extras.
    held_out: dict[str, Array]

    def flags(self, scores: Array, rate: float) -> Array:
        return np.asarray(self.threshold.p_value(NUMPY, scores) <= rate)


def assign_folds(labels: Array, scenes: Array) -> Array:
    """Whole scenes, dealt out class by class. Small sets get more folds, to lose less in each."""
    _, first, scene = np.unique(scenes, return_index=True, return_inverse=True)
    shuffle = np.random.default_rng(0).random(len(first))
    place = np.argsort(np.lexsort((shuffle, labels[first])))
    return np.asarray(place % (20 if len(first) <= 500 else 10))[scene]


def cross_fit(training: Training, names: Iterable[str]) -> dict[str, Fitted]:
    """The named scorers share the folds, and each fold's whitening."""
    balanced = balanced_rows(training.scenes)
    rows = np.unique(balanced)
    whole = training if len(rows) == len(training) else training.subset(rows)
    fits = {name: METHODS[name].tune(whole) for name in names}
    folds = assign_folds(training.labels, training.scenes)
    sets = {"images": (training.features, folds)}
    sets |= {
        key: (getattr(training, key).features, folds[getattr(training, key).source])
        for key in EXTRAS
    }
    scorers = {name: fit(whole) for name, fit in fits.items()}
    scores = {}
    for name, scorer in scorers.items():
        shape = score_all(scorer, training.features[:1]).shape[1:]
        scores[name] = {key: np.empty((len(f), *shape), np.float32) for key, (f, _) in sets.items()}
    for fold in np.unique(folds):
        rest = training.subset(rows[folds[rows] != fold])
        for name, fit in fits.items():
            scorer = fit(rest)
            for key, (features, owners) in sets.items():
                scores[name][key][owners == fold] = score_all(scorer, features[owners == fold])
    scenes = len(np.unique(training.scenes))
    return {name: _finish(scorers[name], scores[name], balanced, scenes) for name in fits}


def _finish(scorer: Scorer, held_out: dict[str, Array], balanced: Array, scenes: int) -> Fitted:
    if isinstance(scorer, Members):
        scorer = fused = fuse(scorer, held_out | {"images": held_out["images"][balanced]})
        held_out = {key: fused.combine(NUMPY, scores) for key, scores in held_out.items()}
    return Fitted(scorer, Threshold(np.sort(held_out["images"][balanced]), scenes), held_out)
