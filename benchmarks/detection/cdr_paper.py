"""The CDR paper's ablations: aggregation, temperatures, labels; and the cap on KDE references."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from benchmarks.detection.evaluation import Score, average, by_set, evaluate
from benchmarks.detection.study import add_study_arguments, load_study
from benchmarks.table import Table
from calibrate.features.fit_set import FitSet
from calibrate.methods import cdr
from calibrate.methods.covariance import as_points, latent_gaussians
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers import score_all
from runtime.scorers.ops import NUMPY

# From each class's log ratio [batch, K] and the logits, to one ratio. The product takes the mean.
AGGREGATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "first class": lambda ratios, logits: ratios[:, 0],
    "maximum": lambda ratios, logits: ratios.max(axis=1),
    "predicted class": lambda ratios, logits: ratios[np.arange(len(ratios)), logits.argmax(axis=1)],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    study, runs = load_study(args, folder), defaultdict(list)
    for draw in study.draws():
        for name, score in _variants(draw.fit_set):
            runs[name].append(evaluate(score, draw.test.features, study.outliers))
    yield Table(
        "AUROC", {name: by_set(average(results), "AUROC") for name, results in runs.items()}
    )


def _variants(fit_set: FitSet) -> Iterator[tuple[str, Score]]:
    unlabelled = FitSet.of(fit_set.features)
    for name, tune, fit in (
        ("Mahalanobis", cdr.tune_cdr_mahalanobis, cdr.fit_cdr_mahalanobis),
        ("KDE", cdr.tune_cdr_kde, cdr.fit_cdr_kde),
    ):
        yield name, partial(score_all, tune(fit_set)(fit_set))
        yield f"{name}, no temperatures", partial(score_all, fit(fit_set, cdr.Temperatures()))
        yield f"{name}, no labels", partial(score_all, tune(unlabelled)(unlabelled))
        ratios = _class_ratios(fit_set, kde=name == "KDE")
        for how, aggregate in AGGREGATIONS.items():
            yield (
                f"{name}, {how}",
                partial(_aggregated, ratios, aggregate, fit_set.once(latent_gaussians).classes),
            )
    for share in (2, 5):
        capped = cdr.tune_cdr_kde(fit_set, len(fit_set) // share)(fit_set)
        yield f"KDE, 1/{share} of the references", partial(score_all, capped)


def _class_ratios(fit_set: FitSet, kde: bool) -> Score:
    gaussians = fit_set.once(latent_gaussians)
    if kde:
        found = cdr.kde_temperatures(fit_set)
        log_density = partial(cdr.fit_cdr_kde(fit_set, found).log_densities, NUMPY)
    else:
        found = cdr.mahalanobis_temperatures(fit_set, gaussians, fit_set.features.latent)
        whiten = gaussians.whitening(found.density)
        means = as_points(whiten(gaussians.means))

        def to_means(latent: Array) -> Array:
            white = whiten(latent)
            return np.asarray(
                means.closeness(NUMPY, white) - 0.5 * np.sum(white**2, axis=1)[:, None]
            )

        log_density = partial(to_means)

    def ratios(x: Features[Array]) -> Array:
        posterior = log_softmax(x.logits / found.logit, axis=1)[:, gaussians.classes]
        return np.asarray(log_density(x.latent) - posterior)

    return ratios


def _aggregated(
    ratios: Score, aggregate: Callable[[Array, Array], Array], classes: Array, x: Features[Array]
) -> Array:
    return -aggregate(ratios(x), x.logits[:, classes])
