"""Find the calibration images that stand far outside the rest, such as a covered lens's frames.

A scorer that is fitted on junk accepts junk, and a threshold that counts it accepts much else.
But every good image that is set aside adds a false alarm, and good sets have long tails. So each
image is measured against the typical ones of the other half of the set, in each of several views,
and junk must stand out in all of them. Only a set that clearly holds junk loses its doubtful images
too.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import assign_folds
from calibrate.methods.low_rank import fit_low_rank
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.scorers.ops import NUMPY
from runtime.thresholds.likeness import views_of
from runtime.thresholds.scenes import contrasts

_ROUNDS, _RANK, _MOST_ROWS = 3, 32, 2000
# These are in standard deviations of the logarithm of a distance. Plain junk is far in every view.
# A far or a doubtful image is so over all views together, and unusual in each.
_PLAIN, _FAR, _DOUBTFUL, _TYPICAL, _UNUSUAL, _OUTER = 5.0, 4.0, 3.0, 2.5, 1.5, 1.0
# A set holds junk if this many of its scenes, and this share, are plain junk or are far. In 14 sets
# of good images, at most 0.3% were plain junk and 2% far.
_FEWEST, _PLAIN_SHARE, _FAR_SHARE = 3, 0.005, 0.03
# Blank frames would vouch for each other. They have less than this share of the median contrast.
# Noise can have more by chance, and a frame that is only faint must stand out further.
_BLANK, _FAINT = 0.2, 0.6
# Distances whose logarithms differ by less than this are alike, however tight the set is.
_LEAST_SPREAD = 0.1
# The scale is read at this quantile, which lies this far from a normal distribution's median.
_SCALE_QUANTILE, _SCALE_REACH = 0.8, 0.84
# A class with this many scenes is taken to belong, however unlike the others it is.
_SCENES_OF_A_CLASS = 3


def find_junk(fit_set: FitSet, layouts: Array, vouched: Array) -> Array:
    """Return which images to set aside. A scene goes whole, unless an image of it is `vouched`."""
    scenes = np.unique(fit_set.scenes, return_inverse=True)[1]
    contrast = contrasts(layouts)
    usual_contrast = np.median(contrast[fit_set.counted_rows])
    blank, faint = contrast < _BLANK * usual_contrast, contrast < _FAINT * usual_contrast
    # DATA's own images set the scale. Those that are vouched for are always fitted on.
    rows = fit_set.counted_rows[~blank[fit_set.counted_rows]]
    rows = rows[spread_rows(len(rows), _MOST_ROWS)]
    trusted = fit_set.fitted_rows[vouched[fit_set.fitted_rows]]
    views = views_of(fit_set.features)
    # Junk of one kind vouches for itself, unless all of it is doubted from the start.
    from_median = [_standardised(_log_distance_from_median(view, rows), rows) for view in views]
    outer = np.mean(from_median, axis=0) > _OUTER
    # NumPy and SciPy each bring their own threads, whose waiting slows small fits down tenfold.
    with threadpool_limits(1):
        by_view = _oddness(fit_set, rows, trusted, blank, doubted=blank)
        strictly = _oddness(fit_set, rows, trusted, blank, doubted=outer)

    least = _median_by(scenes, by_view.min(axis=0))
    overall = _median_by(scenes, _standardised(by_view.mean(axis=0), rows))
    junk = least > _PLAIN
    far = (overall > _FAR) & (least > _UNUSUAL)
    if _are_many(junk, _PLAIN_SHARE) or (len(views) > 1 and _are_many(far, _FAR_SHARE)):
        junk |= (overall > _DOUBTFUL) & (least > _UNUSUAL)
    junk |= _median_by(scenes, strictly.min(axis=0)) > _PLAIN
    junk |= _median_by(scenes, blank) & (overall > _DOUBTFUL)
    junk |= _median_by(scenes, faint) & (overall > _PLAIN) & (least > _TYPICAL)
    return np.asarray(junk[scenes] & ~np.isin(scenes, scenes[vouched]))


def _are_many(marked: Array, share: float) -> bool:
    return bool(marked.sum() >= max(_FEWEST, share * len(marked)))


def _oddness(fit_set: FitSet, rows: Array, trusted: Array, blank: Array, doubted: Array) -> Array:
    """Return [views, images]. Each round leaves out of the fit what the last one doubted."""
    views = views_of(fit_set.features)
    halves = assign_folds(fit_set.labels, fit_set.scenes) % 2
    for _ in range(_ROUNDS):
        typical = np.union1d(rows[~doubted[rows]], trusted)
        distances = (_from_other_half(view, typical, halves) for view in views)
        by_view = np.array([_standardised(np.log(np.maximum(d, 1e-30)), rows) for d in distances])
        by_view -= [_class_allowance(fit_set, oddness, blank) for oddness in by_view]
        doubted = _standardised(by_view.mean(axis=0), rows) > _DOUBTFUL
    return by_view


def _log_distance_from_median(view: Array, rows: Array) -> Array:
    centred = view - np.median(view[rows], axis=0)
    return np.asarray(np.log(np.einsum("ij,ij->i", centred, centred) + 1e-30))


def _from_other_half(view: Array, typical: Array, halves: Array) -> Array:
    """Each input's squared Mahalanobis distance from the typical ones of the other half."""
    distances = np.empty(len(view))
    for half in (0, 1):
        others = typical[halves[typical] != half]
        others = others if len(others) else typical
        rank = min(_RANK, len(others) // 4)
        gaussian = fit_low_rank("", view[others], np.zeros(len(others), int), 1, rank)
        distances[halves == half] = gaussian.whiten(NUMPY, view[halves == half])[1]
    return distances


def _class_allowance(fit_set: FitSet, oddness: Array, blank: Array) -> Array:
    """How odd each image's whole class is. Blank frames make no class of their own."""
    rows = np.unique(fit_set.scenes, return_index=True)[1]
    rows = rows[~blank[rows] & ~fit_set.accepted[rows]]
    classes, index, sizes = np.unique(fit_set.labels[rows], return_inverse=True, return_counts=True)
    allowance = np.zeros(fit_set.labels.max() + 1)
    allowance[classes] = np.where(sizes >= _SCENES_OF_A_CLASS, _median_by(index, oddness[rows]), 0)
    return np.asarray(np.maximum(allowance, 0)[fit_set.labels])


def _standardised(values: Array, rows: Array) -> Array:
    """In standard deviations of the typical `rows`, found by leaving out the doubtful in turn."""
    typical = rows
    for _ in range(_ROUNDS):
        median, edge = np.quantile(values[typical], [0.5, _SCALE_QUANTILE])
        standard = (values - median) / max((edge - median) / _SCALE_REACH, _LEAST_SPREAD)
        typical = rows[standard[rows] < _TYPICAL]
    return np.asarray(standard)


def _median_by(groups: Array, values: Array) -> Array:
    """The lower median of each group, which are numbered from 0."""
    sizes = np.bincount(groups)
    return np.asarray(values[np.lexsort((values, groups))][np.cumsum(sizes) - 1 - sizes // 2])
