"""Turn the user's data sets into a FitSet, refusing those that cannot calibrate."""

from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np

from calibrate.checks.junk import find_junk
from calibrate.checks.preprocessing import check_preprocessing
from calibrate.features.camera import strong_changes
from calibrate.features.copies import CHANGED, CORRUPTED, JITTERED, Plan, Quota, with_copies
from calibrate.features.data_sets import DataSets
from calibrate.features.extract import Extraction, extract
from calibrate.features.fit_set import FitSet
from calibrate.features.lean import without_statistics
from calibrate.methods import METHODS
from calibrate.options import Options
from export.preprocessing.sample import ImageSample
from runtime.arrays import Array
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import join
from runtime.inputs.labels import class_names, match_labels
from runtime.inputs.recipes import ImageRecipe
from runtime.thresholds.scenes import balanced_rows, contrasts, group_scenes
from runtime.thresholds.threshold import check_enough

_FEWEST_OUTLIERS = 5
# A layout with less contrast than this, in grey levels, shows no scene.
_FEATURELESS = 15
# Enough corrupted copies for the report, where the scorer is not fitted on them.
_FOR_THE_REPORT = Quota(2, 660)


@dataclass(frozen=True)
class Intake:
    """The calibration images, ready to fit on, with what the user should know about them.

    images, fit_set: the same rows, which are DATA's and then --accept's.
    set_aside, scenes_set_aside: DATA's images that stand far outside the rest, and their scenes.
    vouched: which of `images` --accept holds, whether or not DATA does too.
    classes: the network's class names, or if it has none, those that the labels give.
    outlier_names: the short name of each --ood set, by its kind in `fit_set.outliers`.
    taught: the digests of the images of --ood and --accept.
    """

    images: Extraction
    fit_set: FitSet
    set_aside: Extraction
    scenes_set_aside: Array
    vouched: Array
    classes: list[str]
    notes: list[str]
    skipped: list[str]
    outlier_names: dict[str, str]
    taught: Array


def take_in(network: Network, sets: DataSets, scorers: list[str], options: Options) -> Intake:
    """Extract and check DATA, --accept and --ood, with the copies that these scorers learn from."""
    name, rate = sets.good.name, options.false_alarm_rate
    if sets.good.size is not None:
        check_enough(name, sets.good.size, sets.good.size, rate)
    outliers = [extract(network, item, options.progress) for item in sets.outliers.values()]
    own, overlap_notes = _read_own(network, sets, outliers, options)
    images, accepted, vouched = _with_accepted(network, own, sets, options)
    scenes = group_scenes(images.features, images.layouts, options.independent)
    own_rows = np.flatnonzero(~accepted)
    check_enough(name, len(own_rows), len(np.unique(scenes[own_rows])), rate)
    # An idle camera's frames would outvote the other images in both checks.
    voters = own_rows[balanced_rows(scenes[own_rows])]
    if not options.keep_normalisation:
        _check_preprocessing(network, images, voters, name)
    # After that check, because right labels match nothing under the wrong mean and std.
    labels, notes = _class_numbers(name, images, voters, network.info.classes)
    classes = class_names(images.labels, labels, network.info.classes)
    found = replace(FitSet.of(images.features, labels), scenes=scenes, accepted=accepted)

    junk = find_junk(found, images.layouts, vouched)
    set_aside, sound = images.take(np.flatnonzero(junk)), np.flatnonzero(~junk)
    if junk.any():
        images = images.take(sound)
        found = found.take(sound, images.features)
        first, count = set_aside.records[0].name, len(set_aside)
        left = f"Without {first} and its like ({count} in all), which --accept would keep, {name}"
        check_enough(left, len(own_rows) - count, found.counted_scenes, rate)

    sources = {row: images.kept[row] for row in found.fitted_rows if row in images.kept}
    fit_set = _with_copies(found, network, sources, scorers, options)
    if options.flag_camera_changes:
        fit_set = replace(fit_set, corrupted=fit_set.corrupted.followed_by(fit_set.changed))
    kinds = _numbered([item.name for item in sets.outliers.values()])
    if outliers:
        fit_set = _with_outliers(fit_set, kinds, outliers, options)
    vouched_digests = images.digests[vouched[sound]]
    for item in outliers:
        _refuse_accepted_outliers(item, vouched_digests)
    return Intake(
        images,
        fit_set,
        set_aside,
        scenes[junk],
        vouched[sound],
        classes,
        overlap_notes + notes,
        skipped=[reason for item in (images, *outliers) for reason in item.skipped],
        outlier_names=dict(zip(kinds, sets.outliers, strict=True)),
        taught=np.concatenate([vouched_digests, *(item.digests for item in outliers)]),
    )


def _numbered(names: list[str]) -> list[str]:
    return [f"{name} {i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _refuse_accepted_outliers(outliers: Extraction, accepted: Array) -> None:
    both = np.flatnonzero(np.isin(outliers.digests, accepted))
    if len(both):
        more = f" and {len(both) - 1} more" if len(both) > 1 else ""
        raise InputError(
            f"--ood and --accept both hold {outliers.records[both[0]].name}{more}. "
            "Give separate images."
        )


def _read_own(
    network: Network, sets: DataSets, outliers: list[Extraction], options: Options
) -> tuple[Extraction, list[str]]:
    """Return DATA without the images that --ood holds too, and a note if there were any."""
    own = extract(network, sets.good, options.progress, keep=True)
    if options.ignore_labels:
        own = own.without_labels()
    digests = own.digests
    is_outlier = np.isin(digests, np.concatenate([digests[:0], *(x.digests for x in outliers)]))
    if is_outlier.all():
        raise InputError(f"--ood holds every image of {sets.good.name}. Give separate images.")
    note = f"{is_outlier.sum()} images of {sets.good.name} are in --ood too, and count as outliers."
    return own.take(np.flatnonzero(~is_outlier)), [note] if is_outlier.any() else []


def _with_accepted(
    network: Network, own: Extraction, sets: DataSets, options: Options
) -> tuple[Extraction, Array, Array]:
    """Return all images, which come from --accept alone, and which --accept holds.

    An accepted image that DATA holds too is a sample like any other, and counts as one of DATA's.
    """
    further, vouched_digests = [], set()
    known = {record.digest for record in own.records}
    for dataset in sets.accepted:
        extra = extract(network, dataset, options.progress, keep=True).without_labels()
        digests = [record.digest for record in extra.records]
        further.append(extra.take(np.flatnonzero([digest not in known for digest in digests])))
        known.update(digests)
        vouched_digests.update(digests)
    images = reduce(Extraction.followed_by, further, own)
    vouched = np.array([record.digest in vouched_digests for record in images.records])
    return images, np.arange(len(images)) >= len(own), vouched


def _check_preprocessing(network: Network, images: Extraction, voters: Array, name: str) -> None:
    recipe = network.info.recipe
    if isinstance(recipe, ImageRecipe):
        rows = np.intersect1d(voters, list(images.originals))
        sources = [images.originals[row] for row in rows]
        sample = ImageSample.of(sources, [images.records[row].label for row in rows], recipe)
        check_preprocessing(network, sample, name if Path(name).exists() else "IMAGES/")


def _class_numbers(
    name: str, images: Extraction, voters: Array, classes: list[str]
) -> tuple[Array, list[str]]:
    """Return each image's class, negative where it is unknown, and notes on how that was read."""
    labels = images.labels
    row_of_each_label = {label: row for row, label in enumerate(labels) if label is not None}
    rows = np.union1d(voters, np.fromiter(row_of_each_label.values(), int))
    given = [labels[row] for row in rows]
    labelling = match_labels(given, images.features.logits[rows].argmax(axis=1), classes)
    if labelling.problem:
        raise InputError(f"{name}: {labelling.problem}")
    class_of = dict(zip(given, labelling.labels.tolist(), strict=True))
    return np.array([class_of.get(label, -1) for label in labels]), labelling.notes


def _with_copies(
    found: FitSet, network: Network, sources: dict[int, Array], scorers: list[str], options: Options
) -> FitSet:
    if not any(METHODS[name].needs_batch_norm for name in scorers):
        network = without_statistics(network)
        found = found.only(network.feature_names)
    return with_copies(found, network, sources, _plan(scorers, options), options.progress)


def _plan(scorers: list[str], options: Options) -> Plan:
    methods = [METHODS[name] for name in scorers]
    corrupted = CORRUPTED if any(method.uses_outliers for method in methods) else _FOR_THE_REPORT
    if options.flag_camera_changes:
        return Plan(Quota(), corrupted, CHANGED, strong_changes)
    jittered = JITTERED if any(method.uses_jitter for method in methods) else Quota()
    return Plan(jittered, corrupted, CHANGED)


def _with_outliers(
    fit_set: FitSet, names: list[str], outliers: list[Extraction], options: Options
) -> FitSet:
    features = join([item.features for item in outliers])
    layouts = np.vstack([item.layouts for item in outliers])
    scenes = group_scenes(features, layouts, options.independent)
    # Frames of noise all look alike, yet each is a sample of its own.
    if layouts.shape[1]:
        featureless = np.flatnonzero(contrasts(layouts) < _FEATURELESS)
        scenes[featureless] = len(scenes) + np.arange(len(featureless))
    scenes = np.unique(scenes, return_inverse=True)[1]
    distinct = len(np.unique(scenes))
    if distinct < _FEWEST_OUTLIERS:
        raise InputError(
            f"--ood holds {distinct} distinct images; at least {_FEWEST_OUTLIERS} are "
            "needed to fit on some and test on others. Add images or leave out --ood."
        )
    kinds = np.repeat(names, [len(item.features) for item in outliers])
    return fit_set.with_outliers(features, kinds, scenes)
