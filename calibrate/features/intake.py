"""Turn the user's data sets into a training set, refusing those that cannot calibrate."""

import sys
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from calibrate.checks.normalisation import check_normalisation
from calibrate.features.data_sets import DataSets, outlier_sets
from calibrate.features.extract import (
    CHANGED,
    CORRUPTED,
    JITTERED,
    Extraction,
    Plan,
    Quota,
    extract,
)
from calibrate.features.fit_set import Extras, Training
from calibrate.methods import METHODS
from calibrate.options import Options
from runtime.arrays import join
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.inputs.data import Dataset
from runtime.inputs.labels import match_labels
from runtime.thresholds.scenes import group_scenes
from runtime.thresholds.threshold import check_enough

_FEWEST_OUTLIERS = 5
# Enough for the report, where the scorer is not fitted on them.
_REPORTED = Quota(2, 660)


@dataclass(frozen=True)
class Gathered:
    images: Extraction
    training: Training
    notes: list[str]
    skipped: list[str]


def gather(network: Network, sets: DataSets, options: Options) -> Gathered:
    dataset, outliers, rate = sets.good, sets.outliers, options.false_alarm_rate
    if dataset.size is not None:
        check_enough(dataset.name, dataset.size, dataset.size, rate)
    images = read(network, dataset, options, _plan(options))
    if options.ignore_labels:
        images.labels = [None] * len(images.labels)
    labelling = match_labels(
        images.labels, images.features.logits.argmax(axis=1), network.info.classes
    )
    if not options.keep_normalisation:
        rows = np.array(list(images.kept))
        inputs = list(images.kept.values())
        check_normalisation(
            network, inputs, images.features[rows], [images.labels[r] for r in rows]
        )
    # After that check, because right labels match nothing under the wrong mean and std.
    if labelling.problem:
        raise InputError(f"{dataset.name}: {labelling.problem}")
    training = images.training(labelling.labels, options.independent)
    check_enough(dataset.name, len(training), len(np.unique(training.scenes)), rate)
    if options.flag_camera_changes:
        training = replace(training, corrupted=_both(training.corrupted, training.changed))
    skipped = list(images.skipped)
    if outliers:
        found = [read(network, item, options) for item in outliers]
        training = _with_outliers(training, [item.name for item in outliers], found, options)
        skipped += [reason for item in found for reason in item.skipped]
    return Gathered(images, training, labelling.notes, skipped)


def read(
    network: Network, dataset: Dataset, options: Options, plan: Plan | None = None
) -> Extraction:
    interval = 0.1 if sys.stderr.isatty() else 10
    label = dataset.name[-40:]
    with tqdm(
        desc=label,
        total=dataset.size,
        unit="image",
        mininterval=interval,
        disable=not options.progress,
    ) as bar:
        return extract(network, dataset, plan, bar.update)


def _plan(options: Options) -> Plan:
    # With --ood, the report compares every scorer.
    methods = METHODS.values() if outlier_sets(options) else [METHODS[options.scorer]]
    jitter = any(method.uses_jitter for method in methods) and not options.flag_camera_changes
    corrupted = CORRUPTED if any(method.uses_outliers for method in methods) else _REPORTED
    return Plan(JITTERED if jitter else Quota(), corrupted, CHANGED, thumbnails=True)


def _both(a: Extras, b: Extras) -> Extras:
    return Extras(
        join([a.features, b.features]), np.append(a.source, b.source), np.append(a.kind, b.kind)
    )


def _with_outliers(
    training: Training, names: list[str], found: list[Extraction], options: Options
) -> Training:
    names = [f"{name} {i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    features = join([item.features for item in found])
    layouts = np.vstack([item.layouts for item in found])
    scenes = group_scenes(features, layouts, options.independent)
    if scenes.max() + 1 < _FEWEST_OUTLIERS:
        raise InputError(
            f"--ood holds {scenes.max() + 1} distinct images; at least {_FEWEST_OUTLIERS} are "
            "needed to fit on some and test on others. Add images or leave out --ood."
        )
    return training.with_outliers(
        features, np.repeat(names, [len(f.features) for f in found]), scenes
    )
