"""What a few examples of near outliers, given as --ood, do to the default's misses."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.detection.evaluation import Results, evaluate, overall
from benchmarks.detection.study import add_study_arguments, load_study
from benchmarks.table import Table
from calibrate.methods.crossfit import cross_fit
from runtime.errors import InputError
from runtime.features import join
from runtime.scorers import score_all

_RATE = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    parser.add_argument("--examples", type=int, nargs="+", default=[10, 30], metavar="N")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    if not args.near:
        raise InputError("Give --near, the outliers to draw the examples from.")
    study = load_study(args, folder)
    near = join([study.outliers[name] for name in study.near])
    far = {name: rows for name, rows in study.outliers.items() if name not in study.near}
    if not 0 < min(args.examples) <= max(args.examples) < len(near):
        raise InputError(f"--examples must be 1 to {len(near) - 1}, to leave outliers to test.")
    runs: dict[str, Results] = defaultdict(dict)
    for seed, draw in enumerate(study.draws()):
        order = np.random.default_rng(seed).permutation(len(near))
        unseen = {"near": near.take(order[max(args.examples) :])}
        for count in (0, *args.examples):
            examples = near.take(order[:count]), np.full(count, "near"), np.arange(count)
            fitted = cross_fit(draw.fit_set.with_outliers(*examples), ["fused"])["fused"]
            score, test = partial(score_all, fitted.scorer), draw.test.features
            runs[f"{count} examples"][str(seed)] = {
                "near FPR95": overall(evaluate(score, test, unseen))["FPR95"],
                "far FPR95": overall(evaluate(score, test, far))["FPR95"],
                "false alarms": 100 * float(fitted.flags(score(test), _RATE).mean()),
            }
    title = f"Means over {args.draws} draws of {study.size} images, at a rate of {_RATE}"
    yield Table(title, {name: overall(rows) for name, rows in runs.items()})
