"""One model's features on inliers and outlier sets, from one pass over each."""

import argparse
import hashlib
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.subject import Subject, add_model_arguments, load_subject
from calibrate.features.copies import CORRUPTED, JITTERED, Plan, Quota
from calibrate.features.extract import Extraction, extract
from calibrate.features.fit_set import Extras, FitSet
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.errors import InputError
from runtime.features import Features
from runtime.inputs.data import open_data
from runtime.inputs.labels import match_labels
from runtime.inputs.samples import Dataset


@dataclass(frozen=True)
class Draw:
    """One split of the inliers."""

    fit_set: FitSet
    test: FitSet
    calibration_rows: Array
    test_rows: Array


@dataclass(frozen=True)
class Study:
    """The features of all inliers and outliers, from which calibration sets are drawn."""

    subject: Subject
    network: Network
    inliers: FitSet
    outliers: dict[str, Features[Array]]
    size: int
    draw_count: int
    inlier_paths: list[Path]
    outlier_paths: dict[str, Path]

    def draws(self, size: int | None = None, count: int | None = None) -> Iterator[Draw]:
        """The first draw calibrates on the first images; the others on random ones."""
        total = len(self.inliers)
        for seed in range(count or self.draw_count):
            random = np.random.default_rng(seed)
            first = np.append(random.permutation(self.size), np.arange(self.size, total))
            order = random.permutation(total) if seed else first
            own, test = map(np.sort, np.split(order, [size or self.size]))
            fit_set = replace(self.inliers.take(own), changed=Extras.none(self.inliers.features))
            yield Draw(fit_set, self.inliers.take(test), own, test)

    def pixels(self, paths: list[Path], rows: Array) -> Array:
        """These rows' prepared inputs, in order of row, for the multi-pass methods."""
        samples, wanted = chain.from_iterable(open_data(path).samples for path in paths), set(rows)
        prepare = self.network.recipe.prepare
        return np.stack([prepare(s.source) for row, s in enumerate(samples) if row in wanted])


@dataclass(frozen=True)
class _FirstOnly(Quota):
    """A single draw needs copies of its own images alone."""

    images: int = 0

    def serials(self, index: int, size: int | None) -> range:
        return super().serials(index, self.images) if index < self.images else range(0)


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that name the model and its data."""
    add_model_arguments(parser)
    add = parser.add_argument_group("the data").add_argument
    add("--inliers", type=Path, nargs="+", required=True, metavar="DATA", help="taken in turn")
    add("--ood", type=Path, nargs="+", required=True, metavar="DATA")
    add("--calibration-size", type=int, default=2000, metavar="N", help="the other inliers test")
    add("--draws", type=int, default=5, help="calibration sets to average over (default: 5)")
    add("--cache", type=Path, metavar="FOLDER", help="keep features here, as pickles, between runs")


def load_study(args: argparse.Namespace, folder: Path) -> Study:
    """Export the model into `folder`, and extract the features of every set."""
    if args.draws < 1:
        raise InputError("--draws must be at least 1.")
    sizes = [open_data(path).size or 0 for path in (*args.inliers, *args.ood)]
    total, size = sum(sizes[: len(args.inliers)]), args.calibration_size
    if not 40 <= size < total:
        raise InputError(f"--calibration-size must be 40 to {total - 1}, to leave inliers to test.")
    subject = load_subject(args, folder, args.inliers[0])
    network = Network(subject.path, ONE_THREAD)
    # Any draw of `size` images then comes with as many copies as `calibrate` would make for it.
    jittered, corrupted = (Quota(q.each, q.total * total // size) for q in (JITTERED, CORRUPTED))
    plan = Plan(jittered, corrupted, changed=Quota(1, 900))
    if args.draws == 1:
        jittered, corrupted = (_FirstOnly(q.each, q.total, size) for q in (JITTERED, CORRUPTED))
        plan = Plan(jittered, corrupted)
    features = partial(_features, network, args.cache)
    pool = features(args.inliers, plan)
    labels = match_labels(pool.labels, pool.features.logits.argmax(axis=1), network.info.classes)
    if labels.problem:
        raise InputError(labels.problem)
    stems = [path.stem for path in args.ood]
    paths = {p.stem if stems.count(p.stem) == 1 else str(p): p for p in args.ood}
    outliers = {name: features([path], Plan()).features for name, path in paths.items()}
    inliers = pool.fit_set(labels.labels)
    return Study(subject, network, inliers, outliers, size, args.draws, args.inliers, paths)


def _features(network: Network, cache: Path | None, paths: list[Path], plan: Plan) -> Extraction:
    key = repr((network.hash, [(path.resolve(), path.stat().st_mtime) for path in paths], plan))
    file = cache and cache / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.pickle"
    if file and file.exists():
        cached: Extraction = pickle.loads(file.read_bytes())
        return cached
    parts = [open_data(path) for path in paths]
    size = sum(part.size or 0 for part in parts)
    dataset = Dataset(parts[0].name, chain.from_iterable(part.samples for part in parts), size)
    found = extract(network, dataset, plan, progress=sys.stderr.isatty())
    if found.skipped:
        raise InputError(found.skipped[0])
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(found))
    return found
