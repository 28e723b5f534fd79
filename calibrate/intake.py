"""Turn the user's data sets into a FitSet, refusing those that cannot calibrate."""

from dataclasses import dataclass, replace

import numpy as np

from calibrate.checks.normalisation import check_normalisation
from calibrate.features.copies import CHANGED, CORRUPTED, JITTERED, Plan, Quota
from calibrate.features.data_sets import DataSets
from calibrate.features.extract import Extraction, extract
from calibrate.features.fit_set import FitSet
from calibrate.methods import METHODS
from calibrate.options import Options
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import join
from runtime.inputs.labels import match_labels
from runtime.thresholds.scenes import group_scenes
from runtime.thresholds.threshold import check_enough

_FEWEST_OUTLIERS = 5
# Enough corrupted copies for the report, where the scorer is not fitted on them.
_FOR_THE_REPORT = Quota(2, 660)


@dataclass(frozen=True)
class Intake:
    """The calibration images, ready to fit on, with what the user should know about them."""

    images: Extraction
    fit_set: FitSet
    notes: list[str]
    skipped: list[str]


def take_in(network: Network, sets: DataSets, scorers: list[str], options: Options) -> Intake:
    """Extract and check DATA and --ood, with the copies that these scorers learn from."""
    good, rate = sets.good, options.false_alarm_rate
    if good.size is not None:
        check_enough(good.name, good.size, good.size, rate)
    images = extract(network, good, _plan(scorers, options), options.progress)
    if options.ignore_labels:
        images.labels = [None] * len(images.labels)
    if not options.keep_normalisation:
        rows = np.array(list(images.kept))
        labels = [images.labels[row] for row in rows]
        check_normalisation(network, list(images.kept.values()), images.features.take(rows), labels)
    # After that check, because right labels match nothing under the wrong mean and std.
    predicted = images.features.logits.argmax(axis=1)
    labelling = match_labels(images.labels, predicted, network.info.classes)
    if labelling.problem:
        raise InputError(f"{good.name}: {labelling.problem}")

    fit_set = images.fit_set(labelling.labels, options.independent)
    check_enough(good.name, len(fit_set), len(np.unique(fit_set.scenes)), rate)
    if options.flag_camera_changes:
        fit_set = replace(fit_set, corrupted=fit_set.corrupted.followed_by(fit_set.changed))
    outliers = [extract(network, item, progress=options.progress) for item in sets.outliers]
    if outliers:
        fit_set = _with_outliers(fit_set, [item.name for item in sets.outliers], outliers, options)
    skipped = [reason for item in (images, *outliers) for reason in item.skipped]
    return Intake(images, fit_set, labelling.notes, skipped)


def _plan(scorers: list[str], options: Options) -> Plan:
    methods = [METHODS[name] for name in scorers]
    jitter = any(method.uses_jitter for method in methods) and not options.flag_camera_changes
    corrupted = CORRUPTED if any(method.uses_outliers for method in methods) else _FOR_THE_REPORT
    return Plan(JITTERED if jitter else Quota(), corrupted, CHANGED, thumbnails=True)


def _with_outliers(
    fit_set: FitSet, names: list[str], outliers: list[Extraction], options: Options
) -> FitSet:
    names = [f"{name} {i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    features = join([item.features for item in outliers])
    layouts = np.vstack([item.layouts for item in outliers])
    scenes = group_scenes(features, layouts, options.independent)
    distinct = len(np.unique(scenes))
    if distinct < _FEWEST_OUTLIERS:
        raise InputError(
            f"--ood holds {distinct} distinct images; at least {_FEWEST_OUTLIERS} are "
            "needed to fit on some and test on others. Add images or leave out --ood."
        )
    kinds = np.repeat(names, [len(item.features) for item in outliers])
    return fit_set.with_outliers(features, kinds, scenes)
