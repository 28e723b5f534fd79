"""Class means with one pooled covariance, shrunk as Ledoit and Wolf (2004) propose.

Without shrinkage, Mahalanobis distance scores at chance with fewer images than dimensions.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_range_finder

from calibrate.features.fit_set import FitSet
from runtime.arrays import Array
from runtime.scorers.whitening import Points, Whitening

# Keeps the precision matrix within what float32 can apply, however many images there are.
_LEAST_SHRINKAGE = 1e-4
# Subtracting the means in slices spares a second copy of all the latents.
_ROWS_AT_ONCE = 4096
# A few leading axes are sought in a subspace this many times as wide, which is refined this often.
# On a MobileNet's latents, distances then move by under 0.05%, and the fit takes 0.4 of the time.
_SUBSPACE_WIDTH, _REFINEMENTS = 1.5, 3


@dataclass(frozen=True)
class Spectrum:
    """A covariance's leading non-zero variances, largest first, and their `axes` [D, rank]."""

    variances: Array
    axes: Array
    sum_of_squares: float  # of all its variances


@dataclass(frozen=True)
class ClassGaussians:
    """The covariance is `variances` along `axes` [D, rank], and `rest` in all other directions."""

    classes: Array
    means: Array
    axes: Array
    variances: Array
    rest: float

    def whitening(self, temperature: float = 1.0) -> Whitening:
        """Return the whitening about the mean of the class means.

        Squared distances come out divided by `temperature`.
        """
        centre = self.means.mean(axis=0).astype(np.float32)
        gains = 1 / np.sqrt(temperature * self.variances)
        dimensions, rank = self.axes.shape
        if rank == dimensions:
            return Whitening(centre, np.ascontiguousarray(self.axes * gains, np.float32))
        scale = 1 / math.sqrt(temperature * self.rest)
        matrix = self.axes * np.sqrt(np.maximum(scale - gains, 0))
        if 2 * rank < dimensions:
            return Whitening(centre, np.ascontiguousarray(matrix, np.float32), scale)
        return Whitening(
            centre, (scale * np.eye(dimensions) - matrix @ matrix.T).astype(np.float32)
        )


def latent_gaussians(fit_set: FitSet) -> ClassGaussians:
    """Fit the images' latents. Scorers share the result through `FitSet.once`."""
    return fit_gaussians(fit_set.features.latent, fit_set.labels)


def fit_gaussians(latent: Array, labels: Array, max_rank: int | None = None) -> ClassGaussians:
    """Fit class means and a pooled covariance to `latent`, [count, D].

    Past `max_rank` directions, the variance is replaced by its average.
    """
    classes, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    count, dimensions = latent.shape
    residual = latent.astype(np.float64)
    means = scipy.sparse.csr_array((1 / sizes[index], (index, np.arange(count)))) @ residual
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        residual[rows] -= means[index[rows]]
    squares = np.einsum("ij,ij->i", residual, residual)
    spectrum = principal_axes(residual, max_rank)
    values, axes = spectrum.variances, spectrum.axes

    level = float(squares.mean()) / dimensions
    if level <= 1e-12 * np.mean(means**2):  # every class has one distinct image
        return ClassGaussians(classes, means, axes[:, :0], values[:0], float(means.var()) or 1.0)
    # Ledoit and Wolf's d^2, the distance from a sphere, and b^2, the sampling noise in it.
    scatter = spectrum.sum_of_squares - dimensions * level**2
    noise = (np.mean(squares**2) - spectrum.sum_of_squares) / count
    shrinkage = float(np.clip(noise / max(scatter, 1e-300), _LEAST_SHRINKAGE, 1))
    rest = max(dimensions * level - values.sum(), 0) / max(dimensions - len(values), 1)
    variances = (1 - shrinkage) * np.append(values, rest) + shrinkage * level
    return ClassGaussians(classes, means, axes, variances[:-1], float(variances[-1]))


def principal_axes(centred: Array, max_rank: int | None = None) -> Spectrum:
    """Return the spectrum of these rows' covariance, with up to `max_rank` axes."""
    count, dimensions = centred.shape
    wide = count < dimensions  # then the rows' Gram matrix is the smaller problem
    matrix = (centred @ centred.T if wide else centred.T @ centred) / count
    values, vectors = _eigenpairs(matrix, max_rank or len(matrix))
    kept = np.flatnonzero(values > 1e-10 * values[-1])[::-1][:max_rank]
    values, vectors = values[kept], vectors[:, kept]
    if wide:
        vectors = centred.T @ vectors / np.sqrt(count * values)
    return Spectrum(values, vectors, float(np.vdot(matrix, matrix)))


def _eigenpairs(matrix: Array, wanted: int) -> tuple[Array, Array]:
    """At least the `wanted` largest eigenvalues, ascending, and their vectors."""
    size = math.ceil(_SUBSPACE_WIDTH * wanted)
    if 2 * size > len(matrix):
        return np.linalg.eigh(matrix)
    basis = randomized_range_finder(
        matrix.astype(np.float32), size=size, n_iter=_REFINEMENTS, random_state=0
    ).astype(np.float64)
    values, rotation = np.linalg.eigh(basis.T @ matrix @ basis)
    return values, basis @ rotation


def as_points(white: Array) -> Points:
    """Return whitened rows, [count, D], as the references of a scorer."""
    half_squares = 0.5 * np.sum(white.astype(np.float64) ** 2, axis=1)
    return Points(white.astype(np.float32), half_squares.astype(np.float32))
