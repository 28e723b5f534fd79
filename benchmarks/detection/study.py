"""One model's features on inliers and outlier sets, from one pass over each."""

import argparse
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.grouping import as_calibrated
from benchmarks.subject import Subject, add_model_arguments, load_subject
from calibrate.features.copies import CORRUPTED, JITTERED, Plan, Quota, with_copies
from calibrate.features.extract import Extraction, extract
from calibrate.features.fit_set import Extras, FitSet
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.errors import InputError
from runtime.features import Features
from runtime.inputs.data import open_data
from runtime.inputs.labels import match_labels
from runtime.inputs.samples import Dataset

_USUAL_SIZE, _SHARE_WITH_TEST, _FEWEST = 2000, 0.8, 40
_CHANGED = Quota(1, 600)


@dataclass(frozen=True)
class Draw:
    """One split of the inliers.

    fit_set: the drawn images as calibration would take them, in scenes and without junk.
    drawn: all of them, which is what other people's detectors are fitted on.
    """

    fit_set: FitSet
    drawn: FitSet
    test: FitSet
    calibration_rows: Array
    test_rows: Array


@dataclass(frozen=True)
class Study:
    """The features of all inliers and outliers, from which calibration sets are drawn.

    test_start: the row at which --test begins, or None if the inliers that are not drawn test.
    near: the names of the outlier sets that are near ones.
    """

    subject: Subject
    network: Network
    inliers: FitSet
    layouts: Array
    test_start: int | None
    outliers: dict[str, Features[Array]]
    near: list[str]
    size: int
    draw_count: int
    inlier_paths: list[Path]
    outlier_paths: dict[str, list[Path]]

    def draws(self, size: int | None = None, count: int | None = None) -> Iterator[Draw]:
        """Without --test, the first draw calibrates on the first images. All others are random."""
        total = len(self.inliers)
        for seed in range(count or self.draw_count):
            random = np.random.default_rng(seed)
            if self.test_start is None and seed == 0:
                order = np.append(random.permutation(self.size), np.arange(self.size, total))
            else:
                order = random.permutation(self.test_start or total)
            own, rest = map(np.sort, np.split(order, [size or self.size]))
            test = rest if self.test_start is None else np.arange(self.test_start, total)
            drawn = replace(self.inliers.take(own), changed=Extras.none(self.inliers.features))
            fit_set = as_calibrated(drawn, self.layouts[own])
            yield Draw(fit_set, drawn, self.inliers.take(test), own, test)

    def pixels(self, paths: list[Path], rows: Array) -> Array:
        """These rows' prepared inputs, in order of row, for the multi-pass methods."""
        prepare, wanted = self.network.recipe.prepare, set(rows)
        samples = _open_together(paths).samples
        return np.stack([prepare(s.source) for row, s in enumerate(samples) if row in wanted])


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that name the model and its data."""
    add_model_arguments(parser)
    add = parser.add_argument_group("the data").add_argument
    sets = partial(add, type=Path, nargs="+", metavar="DATA")
    sets("--inliers", required=True, help="taken in turn, to draw calibration images from")
    sets("--test", default=[], help="inliers to test on (default: those that are not drawn)")
    sets("--ood", required=True, help="sets of outliers; with --near, the far ones")
    sets("--ood-together", default=[], help="these count as one further set of --ood")
    sets("--near", default=[], help="sets of near outliers, such as unknown classes")
    add("--calibration-size", type=int, metavar="N", help="default: 2000, or 80%% with --test")
    add("--draws", type=int, default=5, help="calibration sets to average over (default: 5)")
    add("--cache", type=Path, metavar="FOLDER", help="keep features here, as pickles, between runs")


def load_study(args: argparse.Namespace, folder: Path) -> Study:
    """Export the model into `folder`, and extract the features of every set."""
    if args.draws < 1:
        raise InputError("--draws must be at least 1.")
    outlier_paths = _named([*args.near, *args.ood])
    near = list(outlier_paths)[: len(args.near)]
    if args.ood_together:
        outlier_paths["together"] = args.ood_together
    for paths in outlier_paths.values():
        _open_together(paths)
    pool = _open_together(args.inliers).size or 0
    size = args.calibration_size or (round(_SHARE_WITH_TEST * pool) if args.test else _USUAL_SIZE)
    most = pool if args.test else pool - 1
    if not _FEWEST <= size <= most:
        raise InputError(
            f"--calibration-size must be {_FEWEST} to {most}, to leave inliers to test."
        )

    subject = load_subject(args, folder, args.inliers[0])
    network = Network(subject.path, ONE_THREAD)
    cached = partial(_cached, args.cache, network)
    inlier_paths, test_start = [*args.inliers, *args.test], pool if args.test else None
    # A single draw of the first images needs copies of those alone.
    drawn_from = size if args.draws == 1 and not args.test else pool
    inliers, layouts = cached(_inliers, inlier_paths, drawn_from, size, test_start or 0)
    outliers = {name: cached(_outliers, paths) for name, paths in outlier_paths.items()}
    return Study(
        subject,
        network,
        inliers,
        layouts,
        test_start,
        outliers,
        near,
        size,
        args.draws,
        inlier_paths,
        outlier_paths,
    )


def _named(paths: list[Path]) -> dict[str, list[Path]]:
    stems = [path.stem for path in paths]
    return {path.stem if stems.count(path.stem) == 1 else str(path): [path] for path in paths}


def _inliers(
    network: Network, paths: list[Path], drawn_from: int, size: int, test_start: int
) -> tuple[FitSet, Array]:
    """Any `size` of the first `drawn_from` images get as many copies as calibration makes."""
    found = _extract(network, paths, keep=True)
    labels = match_labels(found.labels, found.features.logits.argmax(axis=1), network.info.classes)
    if labels.problem:
        raise InputError(labels.problem)
    quotas = (Quota(q.each, q.total * drawn_from // size) for q in (JITTERED, CORRUPTED))
    to_draw = {row: pixels for row, pixels in found.kept.items() if row < drawn_from}
    to_test = {row: pixels for row, pixels in found.kept.items() if row >= test_start}
    fit_set = FitSet.of(found.features, labels.labels)
    fit_set = with_copies(fit_set, network, to_draw, Plan(next(quotas), next(quotas)))
    return with_copies(fit_set, network, to_test, Plan(changed=_CHANGED)), found.layouts


def _outliers(network: Network, paths: list[Path]) -> Features[Array]:
    return _extract(network, paths, keep=False).features


def _extract(network: Network, paths: list[Path], keep: bool) -> Extraction:
    found = extract(network, _open_together(paths), sys.stderr.isatty(), keep)
    if found.skipped:
        raise InputError(found.skipped[0])
    return found


def _open_together(paths: list[Path]) -> Dataset:
    parts = [open_data(path) for path in paths]
    size = sum(part.size or 0 for part in parts)
    return Dataset(parts[0].name, chain.from_iterable(part.samples for part in parts), size)


def _cached[Result](
    cache: Path | None, network: Network, make: Callable[..., Result], paths: list[Path], *rest: int
) -> Result:
    if cache is None:
        return make(network, paths, *rest)
    key = repr((network.hash, [(path.resolve(), path.stat().st_mtime) for path in paths], rest))
    file = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.pickle"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(make(network, paths, *rest)))
    result: Result = pickle.loads(file.read_bytes())
    return result
