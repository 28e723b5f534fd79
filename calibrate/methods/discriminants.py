"""Fisher's linear discriminant between the inliers and each kind of outlier.

One regression against all kinds at once must find a single direction, yet blur lowers the
statistics that noise raises. A discriminant for each kind has no such conflict, and a closed form.
"""

import numpy as np

from calibrate.features.fit_set import Extras
from calibrate.methods.covariance import principal_axes
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array, Features
from runtime.scorers.fused import Discriminants, log_statistics
from runtime.scorers.ops import NUMPY, unit_length

_RIDGE = 0.03
_LATENT_AXES = 64
_AXIS_ROWS = 400


def fit_discriminants(
    inliers: Features[Array], outliers: Extras, use_latent: bool
) -> Discriminants:
    """Each discriminant has mean 0 and variance 1 on the inliers."""
    tapped = inliers.bn_std.shape[1] > 0
    axes = np.empty((inliers.latent.shape[1], 0))
    if use_latent or not tapped:
        some = [f.latent[spread_rows(len(f), _AXIS_ROWS)] for f in (inliers, outliers.features)]
        pooled = unit_length(NUMPY, np.vstack(some).astype(np.float64))
        axes = principal_axes(pooled - pooled.mean(axis=0), _LATENT_AXES)[1]

    def describe(features: Features[Array]) -> Array:
        statistics = log_statistics(NUMPY, features).astype(np.float64)
        if not axes.size:
            return np.asarray(statistics)
        return np.hstack([statistics, unit_length(NUMPY, features.latent) @ axes])

    normal, odd = describe(inliers), describe(outliers.features)
    centre, scale = normal.mean(axis=0), normal.std(axis=0) + 1e-4
    normal, odd = (normal - centre) / scale, (odd - centre) / scale
    scatter = normal.T @ normal / len(normal)
    columns = []
    for kind in np.unique(outliers.kind):
        group = odd[outliers.kind == kind]
        shift = group.mean(axis=0)
        pooled = (scatter + (group - shift).T @ (group - shift) / len(group)) / 2
        # Fewer examples of a kind estimate its mean less well, and need more damping.
        ridge = _RIDGE * max(1, len(shift) / len(group))
        direction = np.linalg.solve(pooled + ridge * np.eye(len(shift)), shift)
        columns.append(direction / np.sqrt(direction @ scatter @ direction + 1e-12) / scale)
    weights = np.reshape(columns or np.zeros(len(scale)), (-1, len(scale))).T
    split = len(scale) - axes.shape[1]
    return Discriminants(
        np.ascontiguousarray(weights[:split], np.float32) if tapped else None,
        (axes @ weights[split:]).astype(np.float32) if axes.size else None,
        (-centre @ weights).astype(np.float32),
    )
