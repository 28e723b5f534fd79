"""Fisher's linear discriminant between the inliers and each kind of outlier.

One regression against all kinds at once must find a single direction, yet blur lowers the
statistics that noise raises. A discriminant for each kind has no such conflict, and a closed form.
"""

import numpy as np

from calibrate.features.fit_set import Extras
from calibrate.methods.covariance import principal_axes
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.derived import log_statistics
from runtime.scorers.members.discriminants import Discriminants
from runtime.scorers.ops import NUMPY, unit_length

_RIDGE = 0.03
# The latent is read along this many principal axes, found on this many rows of each side.
_LATENT_AXES, _AXIS_ROWS = 64, 400
# Keeps a dead feature from being divided by zero.
_LEAST_SCALE = 1e-4


def fit_discriminants(
    inliers: Features[Array], outliers: Extras, use_latent: bool
) -> Discriminants:
    """Fit a discriminant for each kind of outlier, with mean 0 and variance 1 on the inliers.

    They read the batch-norm statistics; and the latent if asked to, or if there are none.
    """
    tapped = "bn_std" in inliers
    axes = np.empty((inliers.latent.shape[1], 0))
    if use_latent or not tapped:
        axes = _latent_axes(inliers, outliers.features)

    def describe(features: Features[Array]) -> Array:
        columns = [log_statistics(NUMPY, features).astype(np.float64)] if tapped else []
        if axes.size or not tapped:
            columns.append(unit_length(NUMPY, features.latent) @ axes)
        return np.hstack(columns)

    normal, odd = describe(inliers), describe(outliers.features)
    centre, scale = normal.mean(axis=0), normal.std(axis=0) + _LEAST_SCALE
    normal, odd = (normal - centre) / scale, (odd - centre) / scale
    scatter = normal.T @ normal / len(normal)
    kinds = np.unique(outliers.kind)
    # A fold without any outlier gets one discriminant of zeros.
    weights = np.zeros((len(scale), max(len(kinds), 1)))
    for column, kind in enumerate(kinds):
        weights[:, column] = _direction(scatter, odd[outliers.kind == kind]) / scale
    split = len(scale) - axes.shape[1]
    return Discriminants(
        on_statistics=np.ascontiguousarray(weights[:split], np.float32) if tapped else None,
        on_latent=(axes @ weights[split:]).astype(np.float32) if axes.size else None,
        bias=(-centre @ weights).astype(np.float32),
    )


def _latent_axes(inliers: Features[Array], outliers: Features[Array]) -> Array:
    some = [side.latent[spread_rows(len(side), _AXIS_ROWS)] for side in (inliers, outliers)]
    pooled = unit_length(NUMPY, np.vstack(some).astype(np.float64))
    return principal_axes(pooled - pooled.mean(axis=0), _LATENT_AXES)[1]


def _direction(scatter: Array, odd: Array) -> Array:
    """From the standardised inliers' covariance and one kind's rows, to its discriminant."""
    shift = odd.mean(axis=0)
    pooled = (scatter + (odd - shift).T @ (odd - shift) / len(odd)) / 2
    # Fewer examples of a kind estimate its mean less well, and need more damping.
    ridge = _RIDGE * max(1, len(shift) / len(odd))
    direction = np.linalg.solve(pooled + ridge * np.eye(len(shift)), shift)
    return np.asarray(direction / np.sqrt(direction @ scatter @ direction + 1e-12))
