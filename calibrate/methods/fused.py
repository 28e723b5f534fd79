"""Fit the default scorer: its members, then the curves that put them on one scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri_exp

from calibrate.features.fit_set import Training
from calibrate.methods.cdr import Temperatures, fit_posterior, mahalanobis_temperatures
from calibrate.methods.covariance import ClassGaussians, fit_gaussians
from calibrate.methods.discriminants import fit_discriminants
from calibrate.methods.method import Fit
from runtime.arrays import Array, join
from runtime.scorers.fused import Fused, Members
from runtime.scorers.ops import NUMPY, unit_length


def _normal_score(log_p: Array) -> Array:
    return np.asarray(-ndtri_exp(log_p))


def _tail_only(log_p: Array) -> Array:
    """Nothing until p < e^-2. Outliers that differ only in meaning have ordinary statistics, and
    must not be forgiven for that."""
    return np.asarray(np.maximum(-log_p - 2, 0))


def _upper_third(log_p: Array) -> Array:
    return np.asarray(np.maximum(-log_p - 1, 0))


# How much each member adds to the score, as a function of its log p-value.
SHARES: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "energy": (0.4, _normal_score),
    "logit-angle": (0.9, _normal_score),
    "class-angle": (0.5, _normal_score),
    "density": (0.6, _normal_score),
    "corruption": (1.0, _tail_only),
    "known-outliers": (1.0, _upper_third),
}

_KNOT_P_VALUES = np.array([0.995, 0.9, 0.7, 0.5, 0.3, np.exp(-2), 0.05, 0.02])
# Past the last quantile, in units of the tail's scale. Growth slows, so that the score of a far
# outlier stays small enough for float32 to give it alike in every runtime.
_TAIL_DISTANCES = np.array([8, 32, 256, 4096, 65536])
_TAIL_LOG_P = -np.array([8, 24, 40, 56, 72])
_OUTLIER_WEIGHTS = (0.0, 0.3, 0.6, 1.0, 1.5, 2.5)


def tune_fused(training: Training) -> Fit:
    unit = unit_length(NUMPY, training.features.latent)
    temperatures = mahalanobis_temperatures(training, _gaussians(training), unit)
    extras = {"corruption": training.corrupted, "known-outliers": training.outliers}
    names = tuple(name for name in SHARES if name not in extras or len(extras[name]))
    return partial(fit_members, temperatures=temperatures, names=names)


def fit_members(training: Training, temperatures: Temperatures, names: tuple[str, ...]) -> Members:
    gaussians = _gaussians(training)
    whiten = gaussians.whitening(temperatures.density)
    directions = np.ascontiguousarray(unit_length(NUMPY, whiten(gaussians.means)).T, np.float32)
    inliers = join([training.features, training.jittered.features])
    discriminants = []
    if "corruption" in names:
        discriminants.append(fit_discriminants(inliers, training.corrupted, use_latent=False))
    if "known-outliers" in names:
        discriminants.append(fit_discriminants(inliers, training.outliers, use_latent=True))
    posterior = fit_posterior(training, temperatures)
    return Members(names, whiten, directions, posterior, tuple(discriminants))


def fuse(members: Members, held_out: dict[str, Array]) -> Fused:
    """`held_out` are scores [inputs, members] under members that did not see those inputs."""
    fused = _curves(members, held_out["images"])
    if "known-outliers" not in members.names:
        return fused

    def weighted(weight: float) -> Fused:
        rises = fused.score_rises.copy()
        rises[-1] *= weight
        return replace(fused, score_rises=rises)

    def cost(weight: float) -> float:
        """The outliers' p-values. Weight has a price: it blunts the other members."""
        trial = weighted(weight)
        inliers = np.sort(trial.combine(NUMPY, held_out["images"]))
        below = inliers.searchsorted(trial.combine(NUMPY, held_out["outliers"]))
        # Outliers that are already caught earn nothing more.
        return float(np.sqrt(np.maximum(1 - below / len(inliers), 0.03)).mean()) + 0.01 * weight

    return weighted(min(_OUTLIER_WEIGHTS, key=cost))


def _curves(members: Members, held_out: Array) -> Fused:
    log_p = np.log(_KNOT_P_VALUES)
    quantiles = np.quantile(held_out.astype(np.float64), 1 - _KNOT_P_VALUES, axis=0).T
    # An exponential tail, through the quantiles at p = 0.3 and p = 0.02.
    scale = (quantiles[:, -1:] - quantiles[:, 4:5]) / (log_p[4] - log_p[-1])
    knots = np.hstack([quantiles, quantiles[:, -1:] + scale * _TAIL_DISTANCES])
    log_p = np.append(log_p, log_p[-1] + _TAIL_LOG_P)
    shares = np.array([SHARES[name][0] * SHARES[name][1](log_p) for name in members.names])
    # A member that does not vary would turn rounding into large steps, so it gets none.
    widths = np.diff(knots)
    varies = widths > 1e-5 * np.abs(knots[:, 1:]) + 1e-12
    slopes = np.divide(1, widths, out=np.zeros_like(widths), where=varies)
    arrays = (knots[:, :-1], slopes, np.diff(shares), np.tile(np.diff(log_p), (len(knots), 1)))
    starts, slopes, score_rises, log_p_rises = (array.astype(np.float32) for array in arrays)
    return Fused(members, starts, slopes, score_rises, log_p_rises, float(shares[:, 0].sum()))


def _gaussians(training: Training) -> ClassGaussians:
    latent = np.vstack([training.features.latent, training.jittered.features.latent])
    labels = np.append(training.labels, training.labels[training.jittered.source])
    # The leading directions detect as well as all of them, in a fraction of each verdict's time.
    max_rank = latent.shape[1] // 8 if latent.shape[1] > 512 else None
    return fit_gaussians(unit_length(NUMPY, latent), labels, max_rank)
