"""The Gaussian of `early`, `deep` or `companion`, and the three ways that members read it."""

from dataclasses import dataclass

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.low_rank import fit_low_rank
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.scorers.members.taps import TapClass, TapDistance, TapGaussian, TapNeighbours
from runtime.scorers.ops import NUMPY, unit_length

# A rank of 64 lets 5% more outliers through, and one of 192 hardly fewer.
_RANK = 128
# More images than this add time, and nothing to a fit of that rank.
_MOST_IMAGES = 4000
# A class's typical distance leans on the overall one as much as on this many of its own images.
_PRIOR_IMAGES = 10
_NEIGHBOURS = 5
# Each verdict reads every reference.
_MOST_REFERENCES = 600
# Keeps a dead feature from being divided by zero.
_LEAST_SCALE = 1e-6


@dataclass(frozen=True)
class TapFit:
    """A Gaussian, with the whitened images that it was fitted on and their labels."""

    gaussian: TapGaussian
    white: Array
    squares: Array
    labels: Array


def has_channel_taps(fit_set: FitSet) -> bool:
    """Return whether the network has `early`, `deep` and `levels`. Version 1's have not."""
    return "early" in fit_set.features


def has_companion(fit_set: FitSet) -> bool:
    """Return whether the network was exported with --companion."""
    return "companion" in fit_set.features


def describing_features(fit_set: FitSet) -> tuple[str, ...]:
    """Return the names of the features that best tell one kind of input from another."""
    own = ("early", "deep") if has_channel_taps(fit_set) else ("latent",)
    return (*own, "companion") if has_companion(fit_set) else own


def spread_of(good: Array, quiet: float = 0.5) -> tuple[Array, Array]:
    """Return each column's mean and scale.

    A column that hardly varies is not magnified beyond the share `quiet` of the median spread.
    """
    spread = good.std(axis=0)
    return good.mean(axis=0), spread + np.float32(quiet * np.median(spread) + _LEAST_SCALE)


def fit_tap(fit_set: FitSet, feature: str) -> TapFit:
    """Fit the images and their jittered copies, whose differences then count as normal."""
    by_class = np.argsort(fit_set.labels, kind="stable")
    rows = by_class[spread_rows(len(by_class), _MOST_IMAGES)]
    images, labels = fit_set.features[feature][rows], fit_set.labels[rows]
    place = np.full(len(fit_set), -1)
    place[rows] = np.arange(len(rows))
    sources = place[fit_set.jittered.source]
    copies, sources = fit_set.jittered.features[feature][sources >= 0], sources[sources >= 0]
    gaussian = fit_low_rank(
        feature,
        np.vstack([images, copies]),
        np.append(labels, labels[sources]),
        class_count=fit_set.features.logits.shape[1],
        rank=min(_RANK, len(np.unique(fit_set.scenes))),
        harmless=np.column_stack([sources, len(images) + np.arange(len(sources))]),
    )
    return TapFit(gaussian, *gaussian.whiten(NUMPY, images), labels)


def fit_distance(fit_set: FitSet, feature: str) -> TapDistance:
    """Fit each class's typical distance, so that a varied class is not flagged more than others."""
    fit = fit_set.once(fit_tap, feature)
    distances = np.maximum(fit.squares + fit.gaussian.excess(NUMPY, fit.white, fit.labels), 1e-6)
    classes = len(fit.gaussian.squares)
    totals = np.bincount(fit.labels, distances, classes) + _PRIOR_IMAGES * distances.mean()
    typical = totals / (np.bincount(fit.labels, minlength=classes) + _PRIOR_IMAGES)
    return TapDistance(fit.gaussian, typical.astype(np.float32))


def fit_class(fit_set: FitSet, feature: str) -> TapClass:
    """Return the relative distance, which needs nothing but the Gaussian."""
    return TapClass(fit_set.once(fit_tap, feature).gaussian)


def fit_neighbours(fit_set: FitSet, feature: str) -> TapNeighbours:
    """Keep the whitened images, spread over the classes, as references."""
    fit = fit_set.once(fit_tap, feature)
    references = unit_length(NUMPY, fit.white[spread_rows(len(fit.white), _MOST_REFERENCES)])
    k = min(_NEIGHBOURS, len(references))
    return TapNeighbours(fit.gaussian, np.ascontiguousarray(references.T), k)
