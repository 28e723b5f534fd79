"""Keep some images of each --ood set, and find how near an input must be to get its name."""

import numpy as np
from scipy.spatial.distance import cdist

from calibrate.features.fit_set import FitSet
from calibrate.methods.covariance import as_points
from calibrate.methods.members.tap_fit import describing_features, spread_of
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.reasons import Examples
from runtime.scorers.derived import side_by_side
from runtime.scorers.ops import NUMPY

# Each verdict reads every reference.
_MOST_A_SET, _MOST_IMAGES = 48, 1000
# An input must be as near to a set as this share of the set's own images are to the others. At
# 0.75 and 0.9, 6% and 11% of far outliers got the name of an unknown class; by cosine, 20% and 31%.
_OWN_SHARE = 0.85
# The reach of a set that shows one scene, in variances of the good images.
_LEAST_REACH = 0.3


def fit_examples(fit_set: FitSet, kinds: list[str]) -> Examples:
    """Return the examples of these kinds of `fit_set.outliers`, in that order."""
    names, outliers = describing_features(fit_set), fit_set.outliers
    good = fit_set.fitted_rows[spread_rows(len(fit_set.fitted_rows), _MOST_IMAGES)]
    centre, scale = spread_of(side_by_side(NUMPY, fit_set.features.take(good), names))

    by_kind = [np.flatnonzero(outliers.kind == kind) for kind in kinds]
    by_kind = [rows[spread_rows(len(rows), _MOST_A_SET)] for rows in by_kind]
    rows = np.concatenate(by_kind)
    kept = (side_by_side(NUMPY, outliers.features.take(rows), names) - centre) / scale
    places = np.split(np.arange(len(rows)), np.cumsum([len(own) for own in by_kind])[:-1])
    # A smaller set repeats its references, which leaves the nearest one the same.
    columns = np.stack([np.resize(own, max(map(len, places))) for own in places])
    # Outliers of one scene share their source.
    reaches = [_reach(kept[own], scenes=outliers.source[rows[own]]) for own in places]
    return Examples(names, centre, scale, as_points(kept), columns, np.array(reaches, np.float32))


def _reach(images: Array, scenes: Array) -> float:
    if len(np.unique(scenes)) == 1:
        return float(_LEAST_REACH * images.shape[1])
    distances = cdist(images, images, "sqeuclidean")
    distances[scenes[:, None] == scenes] = np.inf
    return float(np.quantile(distances.min(axis=1), _OWN_SHARE)) + 1e-6
