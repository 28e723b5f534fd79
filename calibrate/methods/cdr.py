"""Fit the conditional density ratio, with its Mahalanobis and its kernel estimator."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax

from calibrate.features.fit_set import FitSet
from calibrate.methods.covariance import ClassGaussians, as_points, latent_gaussians
from calibrate.methods.method import Fit
from calibrate.methods.temperatures import density_temperature, logit_temperature, search_rows
from runtime.arrays import Array
from runtime.scorers.cdr import CdrKde, CdrMahalanobis, Posterior

# Each reference point costs a dot product an image, and 4 * D bytes in the calibration.
MAX_REFERENCES = 4000
# The search for a temperature compares at most this many pairs of a sample and a point.
_SEARCH_CELLS = 1_000_000


@dataclass(frozen=True)
class Temperatures:
    """The paper's T_logit and T, which soften the posterior and the density."""

    logit: float = 1.0
    density: float = 1.0


def tune_cdr_mahalanobis(fit_set: FitSet) -> Fit:
    """Find the temperatures for the Gaussian density, and return the fit with them."""
    found = mahalanobis_temperatures(
        fit_set, fit_set.once(latent_gaussians), fit_set.features.latent
    )
    return partial(fit_cdr_mahalanobis, temperatures=found)


def tune_cdr_kde(fit_set: FitSet, most: int = MAX_REFERENCES) -> Fit:
    """Find the temperatures for the kernel density, and return the fit with them."""
    return partial(fit_cdr_kde, temperatures=kde_temperatures(fit_set, most), most=most)


def fit_cdr_mahalanobis(fit_set: FitSet, temperatures: Temperatures) -> CdrMahalanobis:
    """Fit the ratio with one Gaussian for each class."""
    whiten = fit_set.once(latent_gaussians).whitening(temperatures.density)
    spread = float(np.mean(np.sum(whiten(fit_set.once(latent_gaussians).means) ** 2, axis=1)))
    return CdrMahalanobis(whiten, spread, fit_posterior(fit_set, temperatures))


def fit_cdr_kde(fit_set: FitSet, temperatures: Temperatures, most: int = MAX_REFERENCES) -> CdrKde:
    """Fit the ratio with a kernel on each of at most `most` reference latents."""
    whiten = fit_set.once(latent_gaussians).whitening(temperatures.density)
    rows, sizes = _references(fit_set.labels, most)
    slots = np.arange(sizes.max())
    used = slots < sizes[:, None]
    index = np.where(used, (np.cumsum(sizes) - sizes)[:, None] + slots, 0)
    log_weights = np.where(used, -np.log(sizes)[:, None], -1e30).astype(np.float32)
    references = as_points(whiten(fit_set.features.latent[rows].astype(np.float64)))
    return CdrKde(whiten, references, index, log_weights, fit_posterior(fit_set, temperatures))


def fit_posterior(fit_set: FitSet, temperatures: Temperatures) -> Posterior:
    """Weigh the classes that have images alike, and the others not at all."""
    seen = np.bincount(fit_set.labels, minlength=fit_set.features.logits.shape[1]) > 0
    return Posterior((seen / seen.sum()).astype(np.float32), temperatures.logit)


def mahalanobis_temperatures(
    fit_set: FitSet, gaussians: ClassGaussians, latent: Array
) -> Temperatures:
    """Run Algorithm 1 for these Gaussians, on the images' `latent`, [count, D]."""
    rows = search_rows(len(fit_set), _SEARCH_CELLS // len(gaussians.classes))
    halves = _half_distances(gaussians, latent[rows], gaussians.means)
    logit, log_posterior, own = _posterior(fit_set, rows)
    return Temperatures(logit, density_temperature(lambda t: -halves / t, log_posterior, own))


def kde_temperatures(fit_set: FitSet, most: int = MAX_REFERENCES) -> Temperatures:
    """Run Algorithm 1 for the kernel density."""
    latent = fit_set.features.latent
    references, sizes = _references(fit_set.labels, most)
    starts = np.cumsum(sizes) - sizes
    rows = search_rows(len(fit_set), _SEARCH_CELLS // len(references))
    # A sample is left out of its own estimate, and so are the other frames of its scene.
    apart = fit_set.scenes[rows, None] != fit_set.scenes[references]
    counts = np.add.reduceat(apart.astype(int), starts, axis=1)
    usable = (counts > 0).all(axis=1)
    rows, apart, counts = rows[usable], apart[usable], counts[usable]
    distances = _half_distances(fit_set.once(latent_gaussians), latent[rows], latent[references])
    halves = np.where(apart, distances, np.inf)
    nearest = np.minimum.reduceat(halves, starts, axis=1)
    beyond = halves - np.repeat(nearest, sizes, axis=1)

    def log_density(t: float) -> Array:
        sums = np.add.reduceat(np.exp(-beyond / t), starts, axis=1)
        return np.asarray(np.log(sums / counts) - nearest / t)

    logit, log_posterior, own = _posterior(fit_set, rows)
    return Temperatures(logit, density_temperature(log_density, log_posterior, own))


def _posterior(fit_set: FitSet, rows: Array) -> tuple[float, Array, Array]:
    """T_logit; and for `rows`, log p(class | z) over the classes seen and their own column."""
    logits, known = fit_set.features.logits, fit_set.labelled
    temperature = logit_temperature(logits[known], fit_set.labels[known])
    classes, columns = np.unique(fit_set.labels, return_inverse=True)
    log_posterior = log_softmax(logits[rows].astype(np.float64) / temperature, axis=1)
    return temperature, log_posterior[:, classes], columns[rows]


def _half_distances(gaussians: ClassGaussians, samples: Array, points: Array) -> Array:
    whiten = gaussians.whitening()
    a, b = whiten(samples.astype(np.float64)), whiten(points.astype(np.float64))
    return np.asarray((np.sum(a**2, axis=1)[:, None] + np.sum(b**2, axis=1)) / 2 - a @ b.T)


def _references(labels: Array, most: int) -> tuple[Array, Array]:
    """Rows sorted by class, and how many each class has. The largest classes give way first."""
    sizes = np.unique(labels, return_counts=True)[1]
    caps = np.arange(1, min(int(sizes.max()), most) + 1)
    cap = max(1, int(np.sum(np.minimum(caps[:, None], sizes).sum(axis=1) <= most)))
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    kept = [
        rows[np.linspace(0, len(rows) - 1, min(len(rows), cap)).astype(int)] for rows in members
    ]
    return np.concatenate(kept), np.minimum(sizes, cap)
