"""What tapping fewer batch-norm layers costs the default scorer."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.detection.evaluation import average, evaluate, fit_ours, overall
from benchmarks.detection.study import Study, add_study_arguments, load_study
from benchmarks.table import Table
from calibrate.features.fit_set import EXTRAS
from export.passes.batch_norm import positions
from runtime.arrays import Array, Features


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_study_arguments(parser)
    parser.add_argument("--counts", type=int, nargs="+", default=[12], metavar="N")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    study = load_study(args, folder)
    total = len(study.subject.info.bn_layers)
    choices = {f"all {total}": list(range(total))}
    for count in args.counts:
        choices[f"{count} evenly spread"] = positions(total, count, deepest=False)
        choices[f"{count} deepest"] = positions(total, count, deepest=True)
    choices["none"] = []
    accuracy = np.mean(study.inliers.features.logits.argmax(axis=1) == study.inliers.labels)
    rows = {name: _detection(study, columns) for name, columns in choices.items()}
    yield Table(f"fused by layers tapped (classifier accuracy {accuracy:.2%})", rows, digits=2)


def _detection(study: Study, columns: list[int]) -> dict[str, float]:
    """A layer's statistics do not depend on which others are tapped, so one pass serves."""

    def cut(features: Features[Array]) -> Features[Array]:
        return replace(
            features, bn_mean=features.bn_mean[:, columns], bn_std=features.bn_std[:, columns]
        )

    pool, runs = study.inliers, []
    extras = {
        name: replace(getattr(pool, name), features=cut(getattr(pool, name).features))
        for name in EXTRAS
    }
    outliers = {name: cut(features) for name, features in study.outliers.items()}
    for draw in replace(
        study, inliers=replace(pool, features=cut(pool.features), **extras)
    ).draws():
        runs.append(
            evaluate(fit_ours(draw.training, ["fused"])["fused"], draw.test.features, outliers)
        )
    means = overall(average(runs))
    return {metric: means[metric] for metric in ("AUROC", "FPR95")}
