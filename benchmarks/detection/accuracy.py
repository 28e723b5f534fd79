"""Detection by our scorers and pytorch-ood's, all fitted on the same images."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baselines.multi_pass import in_batches, odin
from benchmarks.baselines.peers import PREFIX, fit_peers
from benchmarks.charts import plot_sizes
from benchmarks.detection.evaluation import Results, average, by_set, evaluate, fit_ours, overall
from benchmarks.detection.leave_out import save_members
from benchmarks.detection.metrics import METRICS, measure
from benchmarks.detection.study import Study, add_study_arguments, load_study
from benchmarks.table import Table
from calibrate.methods import METHODS
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array

_PLOTTED = ("fused", "cdr-kde", "cdr-mahalanobis", "energy")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    add = parser.add_argument
    add("--odin-images", type=int, default=300, metavar="N", help="a set; 0 leaves ODIN out")
    add("--plot", type=Path, metavar="FILE", help="detection against calibration size")
    add("--save-members", type=Path, metavar="FILE", help="an .npz for the benchmark leave-out")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    study = load_study(args, folder)
    results = _compare(study, study.size)
    if args.odin_images and study.subject.module is not None:
        results[f"{PREFIX}ODIN"] = _odin(study, args.odin_images)
    means = {name: overall(result) for name, result in results.items()}
    missed = {name: _misses(result, study.near) for name, result in results.items()}
    ranked = sorted(results, key=lambda name: missed[name]["misses"])
    best = next(name for name in ranked if name.startswith(PREFIX))
    title = f"Means over {len(study.outliers)} sets and {args.draws} draws of {study.size} images"
    yield Table(title, {name: means[name] | missed[name] for name in ranked})
    for metric in METRICS:
        yield Table(f"{metric} by outlier set", {n: by_set(results[n], metric) for n in ranked})
    ours, theirs = missed["fused"]["misses"], missed[best]["misses"]
    row = {"fused": ours, "peer": theirs, "ratio": ours / theirs if theirs else "undefined"}
    accuracy = np.mean(study.inliers.features.logits.argmax(axis=1) == study.inliers.labels)
    labelled = (
        {"classifier accuracy": 100 * float(accuracy)} if study.inliers.labelled.all() else {}
    )
    yield Table("Misses against the best peer", {best: row | labelled}, digits=2)
    if args.save_members and theirs:
        save_members(study, theirs, args.save_members)
    if args.plot:
        curves = _by_size(study, [*_PLOTTED, best])
        plot_sizes(args.plot, curves)
        yield Table("Mean FPR95 by calibration size", curves)


def _misses(results: Results, near: list[str]) -> dict[str, float]:
    """The mean FPR95, in which the near sets together weigh as much as the far ones."""
    far = overall({name: row for name, row in results.items() if name not in near})["FPR95"]
    if not near:
        return {"misses": far}
    close = overall({name: results[name] for name in near})["FPR95"]
    return {"near FPR95": close, "far FPR95": far, "misses": (close + far) / 2}


def _compare(study: Study, size: int, only: list[str] | None = None) -> dict[str, Results]:
    head, runs = study.subject.head(), defaultdict(list)
    for draw in study.draws(size):
        scores = fit_ours(draw.fit_set, [n for n in METHODS if only is None or n in only])
        scores |= fit_peers(draw.drawn.features, draw.drawn.labels, *head)
        for name, score in scores.items():
            if only is None or name in only:
                runs[name].append(evaluate(score, draw.test.features, study.outliers))
    return {name: average(results) for name, results in runs.items()}


def _by_size(study: Study, names: list[str]) -> dict[str, dict[str, float]]:
    curves: dict[str, dict[str, float]] = defaultdict(dict)
    for size in [*(s for s in (50, 100, 200, 500, 1000, 2000, 5000) if s < study.size), study.size]:
        for name, results in _compare(study, size, names).items():
            curves[name][str(size)] = overall(results)["FPR95"]
    return curves


def _odin(study: Study, count: int) -> Results:
    """It has nothing to fit, so one draw serves. It is slow, so it sees part of each set."""
    predict = odin(study.subject.require_module(), study.subject.info.std)

    def score(paths: list[Path], rows: Array) -> Array:
        return in_batches(predict, study.subject.tensor(study.pixels(paths, rows)))

    test = next(study.draws()).test_rows
    inliers = score(study.inlier_paths, test[spread_rows(len(test), 3 * count)])
    return {
        name: measure(inliers, score(paths, spread_rows(len(study.outliers[name]), count)))
        for name, paths in study.outlier_paths.items()
    }
