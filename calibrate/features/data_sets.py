"""Open the user's data sets, so that no image is in two of them or in the training split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrate.options import Options
from runtime.errors import InputError
from runtime.inputs.data import Data, is_labelled_batch, open_data
from runtime.inputs.labels import suggests_outliers
from runtime.inputs.samples import Dataset

# How the names of a data set's splits start. The others are in order of preference.
_TRAINING_SPLIT = ("train", "seg_train")
_OTHER_SPLITS = ("val", "calib", "dev", "eval", "hold", "held", "test", "seg_test")


@dataclass(frozen=True)
class DataSets:
    """DATA, each --accept and --ood set, and --check, opened but not read yet."""

    good: Dataset
    accepted: list[Dataset]
    outliers: list[Dataset]
    check: Dataset | None


def as_list(sets: Sequence[Data] | None) -> list[Data]:
    """Return the sets of an option that may repeat, also where one was given alone."""
    if sets is None:
        return []
    single = isinstance(sets, str | os.PathLike | np.ndarray)
    return [sets] if single or is_labelled_batch(sets) else list(sets)


def paths_among(items: Sequence[Data | None]) -> list[Path]:
    """Return those of the items that are files or folders."""
    return [Path(item) for item in items if isinstance(item, str | os.PathLike)]


def open_data_sets(data: Data, options: Options, classes: list[str]) -> DataSets:
    """Open DATA, --ood and --check. A set that lies inside another is left out of that one."""
    outliers = as_list(options.ood)
    accepted = as_list(options.accept)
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

    # DATA may hold the accepted images too, but the other sets must not.
    for path in paths_among(accepted):
        if (other := first_role.get(path.resolve(), "DATA")) != "DATA":
            raise InputError(f"{path} is given as {other} and as --accept. Give separate images.")

    def opened(item: Data) -> Dataset:
        # Accepted files, and the folder of a class, keep their place in DATA.
        apart = [
            path for path in paths_among(accepted) if path.is_dir() and path.name not in classes
        ]
        return open_data(item, [path for _, path in paths] + apart)

    good = opened(data)
    if good.unfit:
        raise InputError(good.unfit)
    _refuse_training_split(good, classes)
    if not options.ignore_labels:
        _refuse_nested_outliers(good, classes)
    check = None if options.check is None else opened(options.check)
    return DataSets(
        good, [opened(item) for item in accepted], [opened(item) for item in outliers], check
    )


def _refuse_training_split(dataset: Dataset, classes: list[str]) -> None:
    """Training images look too typical, so new ones would raise too many false alarms."""
    children: dict[tuple[str, ...], set[str]] = {}
    for trail in dataset.folders:
        for depth, name in enumerate(trail):
            children.setdefault(trail[:depth], set()).add(name)
    for parent, names in sorted(children.items()):
        splits = sorted(name for name in names if name not in classes)
        training = _starting_with(_TRAINING_SPLIT, splits)
        other = _starting_with(_OTHER_SPLITS, splits)
        # Beside `bus` and `car`, `train` is a class.
        if training is None or (other is None and len(names) > 1):
            continue
        remedy = "Give images that the network was not trained on."
        if other is not None:
            remedy = f"Point at {Path(dataset.name, *parent, other)} instead."
        raise InputError(
            f"{dataset.name} holds the training images, {Path(*parent, training)}, which would "
            f"make the threshold too tight. {remedy}"
        )


def _starting_with(starts: tuple[str, ...], names: list[str]) -> str | None:
    matches = (name for start in starts for name in names if name.casefold().startswith(start))
    return next(matches, None)


def _refuse_nested_outliers(dataset: Dataset, classes: list[str]) -> None:
    """The folders that give the labels are judged later, by the network's predictions."""
    for trail in sorted(dataset.folders):
        for level, name in enumerate(trail):
            if level != dataset.label_level and name not in classes and suggests_outliers(name):
                raise InputError(
                    f"{Path(dataset.name, *trail[: level + 1])} seems to hold outliers. Give it "
                    "as --ood, which leaves it out of DATA. If its images are good ones, add "
                    "--ignore-labels."
                )
