"""Open the user's data sets, so that no image is in two of them or in the training split."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrate.features.set_names import short_names
from calibrate.options import Options
from runtime.errors import InputError
from runtime.inputs.data import Data, is_labelled_batch, open_data
from runtime.inputs.labels import suggests_outliers
from runtime.inputs.samples import Dataset
from runtime.inputs.video import is_url

Opener = Callable[[Data], Dataset]

# How the names of a data set's splits start. The others are in order of preference.
_TRAINING_SPLIT = ("train", "seg_train")
_OTHER_SPLITS = ("val", "calib", "dev", "eval", "hold", "held", "test", "seg_test")


@dataclass(frozen=True)
class CheckSets:
    """--check, and each --check-ood set by its short name, opened but not read yet."""

    good: Dataset | None
    outliers: dict[str, Dataset]

    @property
    def any(self) -> bool:
        return self.good is not None or bool(self.outliers)


@dataclass(frozen=True)
class DataSets:
    """DATA, each --accept set, each --ood set by its short name, and the sets to check on."""

    good: Dataset
    accepted: list[Dataset]
    outliers: dict[str, Dataset]
    check: CheckSets


def as_list(sets: Sequence[Data] | None) -> list[Data]:
    """Return the sets of an option that may repeat, also where one was given alone."""
    if sets is None:
        return []
    single = isinstance(sets, str | os.PathLike | np.ndarray)
    return [sets] if single or is_labelled_batch(sets) else list(sets)


def paths_among(items: Sequence[Data | None]) -> list[Path]:
    """Return those of the items that are files or folders."""
    return [
        Path(item) for item in items if isinstance(item, str | os.PathLike) and not is_url(item)
    ]


def open_data_sets(data: Data, options: Options, classes: list[str]) -> DataSets:
    """Open every set. One that lies inside another is left out of that one."""
    opened = _opener(data, options, classes)
    good = opened(data)
    if good.unfit:
        raise InputError(good.unfit)
    _refuse_training_split(good, classes)
    if not options.ignore_labels:
        _refuse_nested_outliers(good, classes)
    # Sorting may well leave the pile of good images empty.
    accepted = [opened(item) for item in as_list(options.accept) if not _is_empty_folder(item)]
    return DataSets(good, accepted, _by_name(options.ood, opened), _check_sets(options, opened))


def open_check_sets(options: Options) -> CheckSets:
    """Open --check and --check-ood, where there is no DATA."""
    return _check_sets(options, _opener(None, options, []))


def _is_empty_folder(item: Data) -> bool:
    return any(path.is_dir() and not any(path.glob("[!.]*")) for path in paths_among([item]))


def _check_sets(options: Options, opened: Opener) -> CheckSets:
    good = None if options.check is None else opened(options.check)
    return CheckSets(good, _by_name(options.check_ood, opened))


def _by_name(sets: Sequence[Data], opened: Opener) -> dict[str, Dataset]:
    items = as_list(sets)
    return dict(zip(short_names(items), map(opened, items), strict=True))


def _opener(data: Data | None, options: Options, classes: list[str]) -> Opener:
    """Refuse a path that has two roles, and return what opens a set without the other ones."""
    accepted = paths_among(as_list(options.accept))
    roles: dict[str, Sequence[Data | None]] = {
        "DATA": [data],
        "--ood": as_list(options.ood),
        "--check": [options.check],
        "--check-ood": as_list(options.check_ood),
    }
    paths = [(role, path) for role, items in roles.items() for path in paths_among(items)]
    first_role: dict[Path, str] = {}
    for role, path in paths:
        if (other := first_role.setdefault(path.resolve(), role)) != role:
            raise InputError(f"{path} is given as {other} and as {role}. Give separate images.")

    # DATA may hold the accepted images too, but the other sets must not.
    for path in accepted:
        if (other := first_role.get(path.resolve(), "DATA")) != "DATA":
            raise InputError(f"{path} is given as {other} and as --accept. Give separate images.")

    # Accepted files, and the folder of a class, keep their place in DATA.
    apart = [path for path in accepted if path.is_dir() and path.name not in classes]
    return lambda item: open_data(item, [path for _, path in paths] + apart)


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
