"""Whether the default keeps the false-alarm rate asked for, and flags blank frames."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.detection.study import Study, add_study_arguments, load_study
from benchmarks.grouping import as_calibrated
from benchmarks.table import Table
from calibrate.features.camera import add_noise, expose
from calibrate.features.copies import CORRUPTED, JITTERED, Plan, Quota, with_copies
from calibrate.features.extract import extract
from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import Fitted, cross_fit
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.features import Features
from runtime.inputs.samples import Dataset, Sample
from runtime.scorers import score_all

_FRAMES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    add = parser.add_argument
    add("--splits", type=int, default=20, help="random splits for each false-alarm rate")
    add("--scenes", type=int, default=0, metavar="N", help="also calibrate on N simulated scenes")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    if args.draws < 2:
        raise InputError("Random splits need --draws 2 or more.")
    study = load_study(args, folder)
    rows = {}
    for size in sorted({min(200, study.size), study.size}):
        fits = [(_fit(d.fit_set), d.test.features) for d in study.draws(size, args.splits)]
        for rate in (0.05, 0.01) if size >= 500 else (0.05,):
            rows[f"{size} images, asked {rate}"] = _spread([_share(*fit, rate) for fit in fits])
    if args.scenes:
        shares = list(_on_scenes(study, args.scenes, args.splits))
        rows[f"{args.scenes} scenes of {_FRAMES} frames, asked 0.05"] = _spread(shares)
    yield Table("False alarms on unseen inliers, %", rows, digits=2)

    changes, blanks = defaultdict(list), defaultdict(list)
    frames = {name: study.network.features(group) for name, group in _blank_frames(study).items()}
    for draw in study.draws():
        fitted, changed = _fit(draw.fit_set), draw.test.changed
        for kind in np.unique(changed.kind):
            own = changed.take(changed.kind == kind)
            pair = (draw.test.features.take(own.source), own.features)
            changes[str(kind)].append([_share(fitted, features, 0.05) for features in pair])
        for name, features in frames.items():
            blanks[name].append(_share(fitted, features, 0.01))
    means = {kind: np.mean(pairs, axis=0).tolist() for kind, pairs in changes.items()}
    paired = {
        kind: dict(zip(("before", "after"), pair, strict=True)) for kind, pair in means.items()
    }
    yield Table("False alarms at 0.05 under camera changes, %", paired)
    yield Table(
        "Frames flagged at 0.01, %", {n: {"flagged": float(np.mean(s))} for n, s in blanks.items()}
    )


def _fit(fit_set: FitSet) -> Fitted:
    return cross_fit(fit_set, ["fused"])["fused"]


def _share(fitted: Fitted, features: Features[Array], rate: float) -> float:
    return 100 * float(fitted.flags(score_all(fitted.scorer, features), rate).mean())


def _spread(shares: list[float]) -> dict[str, float]:
    low, high = np.percentile(shares, [5, 95]).tolist()
    return {"mean": float(np.mean(shares)), "5th percentile": low, "95th percentile": high}


def _blank_frames(study: Study) -> dict[str, list[Array]]:
    shape, random = study.network.recipe.shape, np.random.default_rng(0)
    grey = np.full(shape, 128, np.uint8)
    return {
        "black": [np.zeros(shape, np.uint8)],
        "white": [np.full(shape, 255, np.uint8)],
        "grey": [np.full(shape, level, np.uint8) for level in range(16, 256, 16)],
        "one colour": [
            np.full(shape, random.integers(0, 256, shape[2]), np.uint8) for _ in range(50)
        ],
        "uniform noise": [random.integers(0, 256, shape, np.uint8) for _ in range(20)],
        "Gaussian noise": [add_noise(grey, sigma, random) for sigma in np.geomspace(4, 255, 20)],
    }


def _on_scenes(study: Study, count: int, splits: int) -> Iterator[float]:
    """Calibrate on `count` scenes out of four times as many, and test on the others' frames."""
    random, total = np.random.default_rng(0), 4 * count
    rows = np.sort(random.choice(len(study.inliers), total, replace=False))
    images = study.pixels(study.inlier_paths, rows)
    samples = (Sample("frame", _frame(image, random)) for image in images for _ in range(_FRAMES))
    jittered, corrupted = (Quota(quota.each, 4 * quota.total) for quota in (JITTERED, CORRUPTED))
    found = extract(study.network, Dataset("scenes", samples, total * _FRAMES), keep=True)
    pool = FitSet.of(found.features, np.repeat(study.inliers.labels[rows], _FRAMES))
    pool = with_copies(pool, study.network, found.kept, Plan(jittered, corrupted))
    for _ in range(splits):
        chosen = np.repeat(random.permutation(total) < count, _FRAMES)
        grouped = as_calibrated(pool.take(np.flatnonzero(chosen)), found.layouts[chosen])
        yield _share(_fit(grouped), pool.features.take(~chosen), 0.05)


def _frame(image: Array, random: np.random.Generator) -> Array:
    """The image, as a shaking camera with varying exposure and some noise would see it."""
    reach = max(2, len(image) // 32)
    top, left = random.integers(0, 2 * reach + 1, 2)
    padded = np.pad(image, [(reach, reach), (reach, reach), (0, 0)], "reflect")
    shifted = padded[top : top + image.shape[0], left : left + image.shape[1]]
    return add_noise(expose(shifted, random.uniform(0.85, 1.15)), 3, random)
