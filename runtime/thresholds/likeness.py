"""Describe inputs by short unit vectors, whose cosines say how alike two of them are."""

from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.derived import log_statistics
from runtime.scorers.ops import NUMPY, squared_length, unit_length

_COMPONENTS, _OUTLINE_COMPONENTS = 128, 32
# The axes are fitted on this many rows, and crowds are counted among this many.
_FITTED_ROWS, _COUNTED_ROWS = 800, 256
# Inputs crowd together if their squared distance is below this share of the set's extent. That is
# the squared distance from the centre of the input with this rank, which idle frames cannot shrink.
_CROWDED, _EXTENT_RANK = 0.1, 20
# An input is damped from this multiple of the extent on.
_FAR_BEYOND = 4


@dataclass(frozen=True)
class Likeness:
    """Each array is [inputs, components], with rows of unit length.

    detail: all views side by side, each half whitened, so that the class counts for little.
    outlines: each view's leading components as they are. Inputs that are not images have none.
    """

    detail: Array
    outlines: list[Array]


def describe(features: Features[Array], layout: Array) -> Likeness:
    """Return the likeness of inputs with these features and layouts."""
    views = views_of(features) + ([layout] if layout.shape[1] else [])
    weights = np.maximum(_weights(views), 1e-20)
    random = np.random.default_rng(0)
    rows = np.argsort(random.exponential(size=len(weights)) / weights)[:_FITTED_ROWS]
    details, outlines = zip(
        *(_components(view, rows, weights[rows]) for view in views), strict=True
    )
    detail = unit_length(NUMPY, np.hstack(details))
    return Likeness(detail, list(outlines) if layout.shape[1] else [])


def views_of(features: Features[Array]) -> list[Array]:
    """Return the features that describe an input best.

    A standalone file has only those that its scorer reads, and an older network has no `early`.
    """
    if "early" in features and "deep" in features:
        return [features["early"], features["deep"]]
    if "bn_std" in features and "bn_mean" in features:
        statistics = log_statistics(NUMPY, features)
        return [features.latent, statistics / (statistics.std(axis=0) + 1e-6)]
    return [features.latent]


def _weights(views: list[Array]) -> Array:
    """Give a crowd the weight of one input, or an idle camera's noise would become the axes.

    An input far beyond the set's extent weighs less too, or all others would look alike beside it.
    """
    count = len(views[0])
    damping = np.ones(count)
    counted = np.random.default_rng(0).permutation(count)[:_COUNTED_ROWS]
    crowded = np.ones((count, len(counted)), bool)
    for view in views:
        centred = _centred(view, np.median(view[counted], axis=0))
        squares = np.einsum("ij,ij->i", centred, centred)
        extent = np.sort(squares)[-min(_EXTENT_RANK, (count + 1) // 2)] + 1e-30
        damping /= np.maximum(squares / (_FAR_BEYOND * extent), 1)
        distances = squares[:, None] + squares[counted] - 2 * centred @ centred[counted].T
        crowded &= distances < _CROWDED * extent
    crowded[counted, np.arange(len(counted))] = False
    return np.asarray(damping / (1 + crowded.sum(axis=1) * count / len(counted)))


def _components(view: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """Return the view's principal components at unit length: half whitened, and as they are."""
    centred = _centred(view, np.average(view[rows], axis=0, weights=weights))
    fitted = centred[rows] * np.sqrt(weights, dtype=np.float32)[:, None]
    kept = min(_COMPONENTS, *fitted.shape)
    variances, mixtures = np.linalg.eigh(fitted @ fitted.T)
    variances, mixtures = np.abs(variances[-kept:]), mixtures[:, -kept:]
    axes = fitted.T @ mixtures
    components = centred @ (axes / np.sqrt(squared_length(NUMPY, axes.T) + 1e-30))
    detail = components / np.sqrt(variances + variances.mean() + 1e-30)
    return unit_length(NUMPY, detail), unit_length(NUMPY, components[:, -_OUTLINE_COMPONENTS:])


def _centred(view: Array, centre: Array) -> Array:
    """The view about `centre`, scaled so that float32 can square it."""
    centred = np.asarray(view - centre.astype(view.dtype), np.float32)
    centred /= max(centred.max(), -centred.min()) + 1e-30
    return centred
