"""Fisher's linear discriminant between the inliers and each kind of outlier.

One regression against all kinds at once must find a single direction, yet blur lowers the
statistics that noise raises. A discriminant for each kind has no such conflict, and a closed form.
"""

import numpy as np

from calibrate.features.fit_set import Extras, FitSet
from calibrate.methods.covariance import principal_axes
from calibrate.methods.low_rank import leading_axes
from calibrate.methods.members.tap_fit import has_channel_taps, spread_of
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.features import Features, join
from runtime.scorers.derived import channel_taps, log_statistics
from runtime.scorers.members.discriminants import Discriminants
from runtime.scorers.ops import NUMPY, unit_length

_RIDGE = 0.03
# More images than this add memory, and nothing to a fit of some 200 columns.
_MOST_IMAGES = 4000
# The latent is read along this many principal axes, found on this many rows of each side.
_LATENT_AXES, _AXIS_ROWS = 64, 400
_TAP_AXES, _TAP_AXIS_ROWS = 128, 2000
# A channel that hardly varies is not magnified beyond this share of the median one's spread.
_QUIET_CHANNEL = 0.1
# Keeps a dead feature from being divided by zero.
_LEAST_SCALE = 1e-4


def tap_axes(fit_set: FitSet) -> Array | None:
    """Return the axes along which discriminants read the channel taps, if the network has them.

    They are the leading ones of the standardised inliers and corrupted copies together.
    """
    if not has_channel_taps(fit_set):
        return None
    sides = (fit_set.features, fit_set.jittered.features, fit_set.corrupted.features)
    some = (side.take(spread_rows(len(side), _TAP_AXIS_ROWS)) for side in sides)
    images, jittered, corrupted = (channel_taps(NUMPY, side) for side in some)
    normal = np.vstack([images, jittered])
    centre, scale = spread_of(normal, _QUIET_CHANNEL)
    scale += _LEAST_SCALE
    pooled = (np.vstack([normal, corrupted]) - centre) / scale
    axes = leading_axes(pooled, min(_TAP_AXES, len(images), len(scale)))
    return np.asarray(axes / scale[:, None])


def fit_discriminants(
    fit_set: FitSet, outliers: Extras, on_taps: Array | None, use_latent: bool
) -> Discriminants:
    """Fit a discriminant for each kind of outlier, with mean 0 and variance 1 on the inliers.

    They read the channel taps along the axes `on_taps`, or else the batch-norm statistics; and the
    latent if asked to, or if there is nothing else.
    """
    images = fit_set.features.take(spread_rows(len(fit_set), _MOST_IMAGES))
    inliers = join([images, fit_set.jittered.features])
    on_statistics = on_taps is None and "bn_std" in inliers
    only_latent = on_taps is None and not on_statistics
    axes = np.empty((inliers.latent.shape[1], 0))
    if use_latent or only_latent:
        axes = _latent_axes(inliers, outliers.features)

    def describe(features: Features[Array]) -> Array:
        columns = []
        if on_taps is not None:
            columns.append(channel_taps(NUMPY, features) @ on_taps)
        if on_statistics:
            columns.append(log_statistics(NUMPY, features))
        columns.append(unit_length(NUMPY, features.latent) @ axes)
        return np.hstack(columns, dtype=np.float64)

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
        on_taps=None if on_taps is None else (on_taps @ weights[:split]).astype(np.float32),
        on_statistics=np.ascontiguousarray(weights[:split], np.float32) if on_statistics else None,
        on_latent=(axes @ weights[split:]).astype(np.float32) if axes.size else None,
        bias=(-centre @ weights).astype(np.float32),
    )


def _latent_axes(inliers: Features[Array], outliers: Features[Array]) -> Array:
    some = [side.latent[spread_rows(len(side), _AXIS_ROWS)] for side in (inliers, outliers)]
    pooled = unit_length(NUMPY, np.vstack(some).astype(np.float64))
    return principal_axes(pooled - pooled.mean(axis=0), _LATENT_AXES).axes


def _direction(scatter: Array, odd: Array) -> Array:
    """From the standardised inliers' covariance and one kind's rows, to its discriminant."""
    shift = odd.mean(axis=0)
    pooled = (scatter + (odd - shift).T @ (odd - shift) / len(odd)) / 2
    # Fewer examples of a kind estimate its mean less well, and need more damping.
    ridge = _RIDGE * max(1, len(shift) / len(odd))
    direction = np.linalg.solve(pooled + ridge * np.eye(len(shift)), shift)
    return np.asarray(direction / np.sqrt(direction @ scatter @ direction + 1e-12))
