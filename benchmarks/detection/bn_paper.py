"""The batch-norm paper's experiments: fitting on some outlier sets and testing on all."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from benchmarks.baselines.multi_pass import MultiLayerMahalanobis, in_batches, odin, search_odin
from benchmarks.detection.evaluation import Results, Score, by_set, evaluate, fit_ours
from benchmarks.detection.metrics import measure
from benchmarks.detection.study import Draw, Study, add_study_arguments, load_study
from benchmarks.table import Table
from calibrate.features.camera import add_noise
from calibrate.features.fit_set import FitSet
from calibrate.methods.batch_norm import fit_one_class, tune_logistic
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.features import join
from runtime.scorers import score_all
from runtime.scorers.batch_norm import STATISTICS

_FITTED = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    add = parser.add_argument
    add("--crops", default="tinyimagenet_crop", help="the --ood set that Table 7 fits on")
    add("--multi-pass-images", type=int, default=200, metavar="N", help="a set; 0 leaves them out")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    study = load_study(args, folder)
    if args.crops not in study.outliers:
        raise InputError(f"--crops must name one of the --ood sets: {', '.join(study.outliers)}.")
    draw, noise = next(study.draws()), _noise(study.network.recipe.shape)
    sets = study.outliers | {name: study.network.features(list(x)) for name, x in noise.items()}
    # The start of each set is for fitting and the rest for testing, so no test image is fitted on.
    cuts = {name: min(_FITTED, len(features) // 2) for name, features in sets.items()}
    unseen = {name: features.take(slice(cuts[name], None)) for name, features in sets.items()}

    def on(*names: str) -> FitSet:
        features = join([sets[name].take(slice(cuts[name])) for name in names])
        kinds = np.repeat(names, [cuts[name] for name in names])
        return draw.fit_set.with_outliers(features, kinds, np.arange(len(kinds)))

    def logistic(fit_set: FitSet, which: str = "std") -> Score:
        return partial(score_all, tune_logistic(fit_set, which)(fit_set))

    def test(score: Score) -> Results:
        return evaluate(score, draw.test.features, unseen)

    pairwise = {name: _tnr(test(logistic(on(name), "both")))[name] for name in sets}
    yield Table("Table 4, pairwise on mean and std: TNR at 95% TPR", {"bn-logistic": pairwise})
    rows = {which: _tnr(test(logistic(on(args.crops), which))) for which in STATISTICS}
    yield Table(f"Table 5, fitted on {args.crops}, by feature: TNR at 95% TPR", rows)
    scores = {name: logistic(on(name)) for name in sets} | {"all": logistic(on(*sets))}
    scores["corrupted copies"] = logistic(draw.fit_set)
    scores["one-class SVM"] = partial(score_all, fit_one_class(draw.fit_set))
    yield Table(
        "Table 6, fitted on each row: TNR at 95% TPR", {n: _tnr(test(s)) for n, s in scores.items()}
    )
    rows = {"nothing": _tnr(test(fit_ours(draw.fit_set, ["fused"])["fused"]))}
    rows |= {name: _tnr(test(fit_ours(on(name), ["fused"])["fused"])) for name in study.outliers}
    rows["all"] = _tnr(test(fit_ours(on(*study.outliers), ["fused"])["fused"]))
    yield Table("fused, with each row as --ood: TNR at 95% TPR", rows)

    results = {"bn-logistic": test(logistic(on(args.crops, "gaussian")))}
    if args.multi_pass_images:
        results |= _multi_pass(study, draw, noise, cuts, args.crops, args.multi_pass_images)
    title = f"Table 7, fitted on {args.crops} and gaussian"
    yield Table(
        f"{title}: TNR at 95% TPR", {name: _tnr(result) for name, result in results.items()}
    )
    yield Table(
        f"{title}: AUROC", {name: by_set(result, "AUROC") for name, result in results.items()}
    )


def _tnr(results: Results) -> dict[str, float]:
    return {name: 100 - missed for name, missed in by_set(results, "FPR95").items()}


def _noise(shape: tuple[int, ...]) -> dict[str, Array]:
    """As in the ODIN paper: pixels from N(0.5, 1) clipped to [0, 1], and from U[0, 1]."""
    random, size = np.random.default_rng(0), (2 * _FITTED, *shape)
    gaussian = add_noise(np.full(size, 128, np.uint8), 255, random)
    return {"gaussian": gaussian, "uniform": random.integers(0, 256, size, np.uint8)}


def _multi_pass(
    study: Study, draw: Draw, noise: dict[str, Array], cuts: dict[str, int], crops: str, count: int
) -> dict[str, Results]:
    subject, module, std = study.subject, study.subject.require_module(), study.subject.info.std

    def outliers(name: str, start: int, size: int) -> Array:
        if name in noise:
            return noise[name][start : start + size]
        return study.pixels(study.outlier_paths[name], np.arange(start, start + size))

    calibration = subject.tensor(study.pixels(study.inlier_paths, draw.calibration_rows))
    normal = calibration[-count:]
    odd = subject.tensor(
        np.concatenate([outliers(name, 0, count // 2) for name in (crops, "gaussian")])
    )
    settings = search_odin(module, std, normal, odd)
    lee = MultiLayerMahalanobis(module, std, calibration[:-count], draw.drawn.labels[:-count])
    columns = np.vstack([in_batches(lee, x) for x in (normal, odd)])
    weigh = make_pipeline(StandardScaler(), LogisticRegression())
    weigh.fit(columns, np.arange(len(columns)) >= len(normal))
    methods: dict[str, Callable[[Tensor], Array]] = {
        "ODIN, T {temperature:g}, step {eps:g}".format(**settings): partial(
            in_batches, odin(module, std, **settings)
        ),
        "multi-layer Mahalanobis": lambda x: weigh.decision_function(in_batches(lee, x)),
    }
    inliers = subject.tensor(study.pixels(study.inlier_paths, draw.test_rows[: 2 * count]))
    tests = {name: subject.tensor(outliers(name, cut, count)) for name, cut in cuts.items()}
    results = {}
    for method, score in methods.items():
        accepted = score(inliers)
        results[method] = {name: measure(accepted, score(x)) for name, x in tests.items()}
    return results
