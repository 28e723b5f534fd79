"""What tapping fewer batch-norm layers costs the default scorer."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.detection.evaluation import average, evaluate, fit_ours, overall
from benchmarks.detection.study import Study, add_study_arguments, load_study
from benchmarks.table import Table
from calibrate.features.fit_set import FitSet
from export.passes.batch_norm import positions
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.derived import BATCH_NORM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    parser.add_argument("--counts", type=int, nargs="+", default=[12], metavar="N")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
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
        if not columns:
            return features.only(name for name in features.arrays if name not in BATCH_NORM)
        return features.replace(**{name: features[name][:, columns] for name in BATCH_NORM})

    pool, runs = study.inliers, []
    extras = {
        name: replace(group, features=cut(group.features)) for name, group in pool.extras.items()
    }
    inliers = FitSet(cut(pool.features), pool.labels, pool.labelled, pool.scenes, **extras)
    outliers = {name: cut(features) for name, features in study.outliers.items()}
    for draw in replace(study, inliers=inliers).draws():
        runs.append(
            evaluate(fit_ours(draw.fit_set, ["fused"])["fused"], draw.test.features, outliers)
        )
    means = overall(average(runs))
    return {metric: means[metric] for metric in ("AUROC", "FPR95")}
