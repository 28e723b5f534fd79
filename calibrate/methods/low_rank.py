"""Fit a Gaussian of low rank to features with thousands of columns."""

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from runtime.arrays import Array
from runtime.scorers.members.taps import TapGaussian

# Every variance is raised by this share of the mean one. From 0.02 to 0.1 detect alike.
_RIDGE = 0.05
# Keeps a feature that never varies from being divided by zero.
_LEAST_VARIANCE = 1e-12


def leading_axes(centred: Array, rank: int) -> Array:
    """Return about the `rank` leading principal axes of float32 rows, [D, rank], orthonormal."""
    _, _, axes = randomized_svd(centred, rank, n_iter=2, random_state=0)
    return np.asarray(axes.T)


def fit_low_rank(
    feature: str,
    vectors: Array,
    labels: Array,
    class_count: int,
    rank: int,
    harmless: Array | None = None,
) -> TapGaussian:
    """Fit class means and a pooled covariance to `vectors`, [count, D], within their leading axes.

    At least half of the directions are left to the rest, whose variance would otherwise be unknown.
    Each row of `harmless` names two of the vectors, whose difference counts as further variance.
    """
    count, width = vectors.shape
    rank = max(1, min(rank, width // 2, count))
    sizes = np.bincount(labels, minlength=class_count)
    centre = np.average(vectors, axis=0, weights=1 / sizes[labels].astype(np.float32))
    centred = np.asarray(vectors - centre, np.float32)
    axes = leading_axes(centred, rank)
    inside = (centred @ axes).astype(np.float64)
    outside = max(np.einsum("ij,ij->i", centred, centred).mean() - np.sum(inside**2) / count, 0)

    averaging = (1 / sizes[labels], (labels, np.arange(count)))
    means = scipy.sparse.csr_array(averaging, shape=(class_count, count)) @ inside
    residual = inside - means[labels]
    covariance = residual.T @ residual / count
    ridge = _RIDGE * (np.trace(covariance) + outside) / width + _LEAST_VARIANCE
    if harmless is not None and len(harmless):
        changes = inside[harmless[:, 0]] - inside[harmless[:, 1]]
        covariance += changes.T @ changes / len(changes)
    variances, rotation = np.linalg.eigh(covariance)
    variances = np.abs(variances) + ridge
    rest_variance = outside / max(width - rank, 1) + ridge
    whitening = rotation / np.sqrt(variances)
    white_means = means @ whitening
    return TapGaussian(
        feature,
        centre=centre.astype(np.float32),
        axes=np.ascontiguousarray(axes @ whitening, np.float32),
        rest_precision=float(1 / rest_variance),
        axis_shares=(1 - variances / rest_variance).astype(np.float32),
        doubled_means=(2 * white_means).astype(np.float32),
        squares=np.sum(white_means**2, axis=1).astype(np.float32),
    )
