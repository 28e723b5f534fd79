"""What tapping fewer batch-norm layers costs the scorers that read them."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.detection.evaluation import Results, average, evaluate, fit_ours, overall
from benchmarks.detection.study import Study, add_study_arguments, load_study
from benchmarks.table import Table
from export.passes.batch_norm import positions
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.features import Features
from runtime.scorers.derived import BATCH_NORM

_SCORERS = ("bn-logistic", "bn-one-class")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    parser.add_argument("--counts", type=int, nargs="+", default=[12], metavar="N")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    study = load_study(args, folder)
    total = len(study.subject.info.bn_layers)
    if not total:
        raise InputError("This network has no batch norm to tap.")
    choices = {f"all {total}": list(range(total))}
    for count in args.counts:
        choices[f"{count} evenly spread"] = positions(total, count, deepest=False)
        choices[f"{count} deepest"] = positions(total, count, deepest=True)
    rows = {name: _detection(study, columns) for name, columns in choices.items()}
    yield Table("Mean AUROC by layers tapped", rows, digits=2)


def _detection(study: Study, columns: list[int]) -> dict[str, float]:
    """A layer's statistics do not depend on which others are tapped, so one pass serves."""

    def cut(features: Features[Array]) -> Features[Array]:
        return features.replace(**{name: features[name][:, columns] for name in BATCH_NORM})

    pool = study.inliers
    extras: dict[str, Any] = {
        name: replace(group, features=cut(group.features)) for name, group in pool.extras.items()
    }
    inliers = replace(pool, features=cut(pool.features), **extras)
    outliers = {name: cut(features) for name, features in study.outliers.items()}
    runs: dict[str, list[Results]] = {name: [] for name in _SCORERS}
    for draw in replace(study, inliers=inliers).draws():
        for name, score in fit_ours(draw.fit_set, _SCORERS).items():
            runs[name].append(evaluate(score, draw.test.features, outliers))
    return {name: overall(average(results))["AUROC"] for name, results in runs.items()}
