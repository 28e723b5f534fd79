"""Algorithm 1 of the CDR paper: both temperatures, from inliers alone."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

from runtime.arrays import Array

GRID = np.geomspace(0.1, 3000, 60)
# With fewer mistakes than this, the likelihood keeps rising as the temperature falls.
_FEWEST_ERRORS = 5
# A search reads at most this many logits, but never fewer than this many rows.
_MOST_LOGITS, _FEWEST_ROWS = 5_000_000, 200


def logit_temperature(logits: Array, labels: Array) -> float:
    """Return the temperature under which the true labels are most likely, or else 1."""
    if np.count_nonzero(logits.argmax(axis=1) != labels) < _FEWEST_ERRORS:
        return 1.0
    rows = search_rows(len(labels), _MOST_LOGITS // logits.shape[1])
    logits, labels = logits[rows].astype(np.float64), labels[rows]

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / np.exp(log_temperature), axis=1)
        return float(-log_p[np.arange(len(labels)), labels].mean())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(GRID[[0, -1]]), method="bounded").x))


def density_temperature(
    log_density: Callable[[float], Array], log_posterior: Array, own: Array
) -> float:
    """Return the temperature on GRID that minimises Equation 3.

    log_density(T) and log_posterior are [samples, K], and `own` is each sample's column.
    """
    if not len(own):
        return 1.0
    return float(min(GRID, key=lambda t: equation_3(log_density(float(t)), log_posterior, own)))


def equation_3(log_density: Array, log_posterior: Array, own: Array) -> float:
    """Return the paper's loss, summed over samples z with class y. Each adds

    -log(p(z | y) - mean over j != y of p(z | j)) + mean over j of |log p(z | j) - log p(j | z)|
    """
    rows, classes = np.arange(len(own)), log_density.shape[1]
    log_own = log_density[rows, own]
    margin = np.ones(len(own))
    if classes > 1:
        others = log_density.copy()
        others[rows, own] = -np.inf
        log_ratio = logsumexp(others, axis=1) - np.log(classes - 1) - log_own
        # A misclassified sample makes the difference negative.
        margin = np.maximum(-np.expm1(np.minimum(log_ratio, 0)), 1e-12)
    return float(
        np.sum(np.abs(log_density - log_posterior).mean(axis=1) - log_own - np.log(margin))
    )


def search_rows(count: int, most: int) -> Array:
    """Return the rows that bound the time of a search, but enough of them to search on."""
    return spread_rows(count, max(most, _FEWEST_ROWS))


def spread_rows(count: int, most: int) -> Array:
    """Return all rows, or `most` evenly spread ones."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
