"""Open the user's data sets, so that no image is in two of them or in the training split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrate.options import Options
from runtime.errors import InputError
from runtime.inputs.data import Data, is_labelled_batch, open_data
from runtime.inputs.samples import Dataset

_TRAINING_SPLITS = ("train", "training", "train_set", "trainset", "train_images", "seg_train")
# In order of preference.
_OTHER_SPLITS = (
    *("val", "valid", "validation", "calibration", "dev", "eval", "val_set", "val_images"),
    *("test", "testing", "test_set", "testset", "test_images", "seg_test"),
)


@dataclass(frozen=True)
class DataSets:
    """DATA, each --ood set and --check, opened but not read yet."""

    good: Dataset
    outliers: list[Dataset]
    check: Dataset | None


def outlier_sets(options: Options) -> list[Data]:
    """Return the --ood sets as a list, also where one was given alone."""
    single = isinstance(options.ood, str | os.PathLike | np.ndarray)
    return [options.ood] if single or is_labelled_batch(options.ood) else list(options.ood)


def paths_among(items: Sequence[Data | None]) -> list[Path]:
    """Return those of the items that are files or folders."""
    return [Path(item) for item in items if isinstance(item, str | os.PathLike)]


def open_data_sets(data: Data, options: Options, classes: list[str]) -> DataSets:
    """Open DATA, --ood and --check. A set that lies inside another is left out of that one."""
    outliers = outlier_sets(options)
    roles: dict[str, Sequence[Data | None]] = {
        "DATA": [data],
        "--ood": outliers,
        "--check": [options.check],
    }
    paths = [(role, path) for role, items in roles.items() for path in paths_among(items)]
    first_role: dict[Path, str] = {}
    for role, path in paths:
        if (other := first_role.setdefault(path.resolve(), role)) != role:
            raise InputError(f"{path} is given as {other} and as {role}. Give separate images.")

    def opened(item: Data) -> Dataset:
        return open_data(item, without=[path for _, path in paths])

    good = opened(data)
    _refuse_training_split(good, classes)
    check = None if options.check is None else opened(options.check)
    return DataSets(good, [opened(item) for item in outliers], check)


def _refuse_training_split(dataset: Dataset, classes: list[str]) -> None:
    """Training images look too typical, so new ones would raise too many false alarms."""
    children: dict[tuple[str, ...], set[str]] = {}
    for trail in dataset.folders:
        for depth, name in enumerate(trail):
            children.setdefault(trail[:depth], set()).add(name)
    for parent, names in sorted(children.items()):
        by_key = {name.casefold(): name for name in names}
        training = next((by_key[key] for key in _TRAINING_SPLITS if key in by_key), None)
        other = next((by_key[key] for key in _OTHER_SPLITS if key in by_key), None)
        # Beside `bus` and `car`, `train` is a class.
        if training is None or (other is None and (len(names) > 1 or training in classes)):
            continue
        remedy = "Give images that the network was not trained on."
        if other is not None:
            remedy = f"Point at {Path(dataset.name, *parent, other)} instead."
        raise InputError(
            f"{dataset.name} holds the training images, {Path(*parent, training)}, which would "
            f"make the threshold too tight. {remedy}"
        )
