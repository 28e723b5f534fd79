"""What a few examples of near outliers, given as --ood, do to the default's misses.

The examples are drawn at random, or come from one round of the loop: a recording is scored, and
some of the images that it flags are sorted by their true labels into --ood and --accept.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.detection.evaluation import Results, evaluate, overall
from benchmarks.detection.study import add_study_arguments, load_study
from benchmarks.grouping import with_accepted
from benchmarks.table import Table
from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import Fitted, cross_fit
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.features import Features, join
from runtime.scorers import score_all

_RATE = 0.05
# The recording holds half of the test images, and this share of outliers.
_RECORDING_OUTLIERS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    parser.add_argument("--examples", type=int, nargs="+", default=[10, 30], metavar="N")
    parser.add_argument("--sorted", type=int, default=40, metavar="N", help="in the loop's round")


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
        random = np.random.default_rng(seed)
        shuffled, test = near.take(random.permutation(len(near))), draw.test.features
        default = _fit(draw.fit_set)
        unseen = shuffled.take(slice(max(args.examples), None))
        runs["0 examples"][str(seed)] = _measure(default, test, unseen, far)
        for count in args.examples:
            taught = _fit(_with_outliers(draw.fit_set, shuffled.take(slice(count))))
            runs[f"{count} examples"][str(seed)] = _measure(taught, test, unseen, far)

        good, later = map(test.take, np.array_split(random.permutation(len(test)), 2))
        count = min(
            round(len(good) * _RECORDING_OUTLIERS / (1 - _RECORDING_OUTLIERS)), len(near) // 2
        )
        bad, unseen = shuffled.take(slice(count)), shuffled.take(slice(count, None))
        taught = _one_round(draw.fit_set, default, good, bad, args.sorted, random)
        runs["before the loop"][str(seed)] = _measure(default, later, unseen, far)
        runs["after one round"][str(seed)] = _measure(taught, later, unseen, far)
    title = f"Means over {args.draws} draws of {study.size} images, at a rate of {_RATE}"
    yield Table(title, {name: overall(rows) for name, rows in runs.items()})


def _fit(fit_set: FitSet) -> Fitted:
    return cross_fit(fit_set, ["fused"])["fused"]


def _with_outliers(fit_set: FitSet, outliers: Features[Array]) -> FitSet:
    return fit_set.with_outliers(outliers, np.full(len(outliers), "near"), np.arange(len(outliers)))


def _one_round(
    fit_set: FitSet,
    default: Fitted,
    good: Features[Array],
    bad: Features[Array],
    most: int,
    random: np.random.Generator,
) -> Fitted:
    """Learn from the first `most` images that the default flags, as --save-flagged keeps them."""
    recording = join([good, bad])
    flagged = np.flatnonzero(default.flags(score_all(default.scorer, recording), _RATE))
    kept = random.permutation(flagged)[:most]
    piles = (recording.take(kept[kept < len(good)]), recording.take(kept[kept >= len(good)]))
    return _fit(_with_outliers(with_accepted(fit_set, piles[0]), piles[1]))


def _measure(
    fitted: Fitted, good: Features[Array], near: Features[Array], far: dict[str, Features[Array]]
) -> dict[str, float]:
    score = partial(score_all, fitted.scorer)
    return {
        "near FPR95": overall(evaluate(score, good, {"near": near}))["FPR95"],
        "far FPR95": overall(evaluate(score, good, far))["FPR95"],
        "false alarms": 100 * float(fitted.flags(score(good), _RATE).mean()),
    }
