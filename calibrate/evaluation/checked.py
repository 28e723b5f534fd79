"""Read the sets of --check and --check-ood, without the images that calibration learnt from."""

from dataclasses import dataclass, field

import numpy as np

from calibrate.features.data_sets import CheckSets
from calibrate.features.extract import extract
from calibrate.options import Options
from runtime.arrays import Array
from runtime.calibration import Calibration
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features
from runtime.inputs.labels import match_labels
from runtime.inputs.samples import Dataset, Label
from runtime.thresholds.scenes import group_scenes


@dataclass(frozen=True)
class CheckedSet:
    """One set's features, with each image's scene, its digest and the label that it came with."""

    features: Features[Array]
    scenes: Array
    labels: list[Label]
    digests: Array


@dataclass
class Checked:
    """The good images, if any were given, and each set of outliers by its short name.

    classes: each good image's class number, or a negative one where it is unknown.
    """

    good: CheckedSet | None = None
    classes: Array = field(default_factory=lambda: np.empty(0, int))
    outliers: dict[str, CheckedSet] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def read_checked(
    network: Network, calibration: Calibration, sets: CheckSets, options: Options
) -> Checked:
    """Run the sets through the network."""
    found = Checked()

    def read(dataset: Dataset, option: str) -> CheckedSet:
        images = extract(network, dataset, options.progress)
        found.skipped += images.skipped
        is_new = ~calibration.has_learnt(images.digests)
        if not is_new.any():
            raise InputError(
                f"The calibration has learnt from every image of {option} {dataset.name}, so they "
                "cannot test it. Give separate images."
            )
        if not is_new.all():
            found.notes.append(
                f"{np.count_nonzero(~is_new)} of the {len(images)} images of {option} "
                f"{dataset.name} are left out, because the calibration has learnt from them."
            )
        images = images.take(np.flatnonzero(is_new))
        scenes = group_scenes(images.features, images.layouts, options.independent)
        return CheckedSet(images.features, scenes, images.labels, images.digests)

    if sets.good is not None:
        found.good = read(sets.good, "--check")
        labels = [None] * len(found.good.labels) if options.ignore_labels else found.good.labels
        predicted = found.good.features.logits.argmax(axis=1)
        labelling = match_labels(labels, predicted, network.info.classes)
        found.classes = np.full(len(labels), -1) if labelling.problem else labelling.labels
        if labelling.problem:
            found.notes.append(f"The labels of --check give no accuracy: {labelling.problem}")
    found.outliers = {name: read(item, "--check-ood") for name, item in sets.outliers.items()}
    for name, outliers in found.outliers.items():
        if found.good and np.isin(outliers.digests, found.good.digests).mean() > 0.5:
            raise InputError(f"--check-ood {name} and --check hold the same images.")
    return found
