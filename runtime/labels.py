"""Match the labels that DATA gives to the network's outputs, without ever guessing silently."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array

UNKNOWN = -1


@dataclass(frozen=True)
class Labelling:
    labels: Array  # class numbers, or UNKNOWN
    notes: list[str]


def match_labels(
    given: Sequence[str | int | None], predicted: Array, classes: Sequence[str]
) -> Labelling:
    """Take the reading of the labels that the network's predictions bear out.

    A folder may be named as the class is, or by its number, or may sit at the class's place in
    sorted order, as torchvision's ImageFolder has it. Folder 10 is class 10 by the second reading
    and class 2 by the third.
    """
    names = sorted({str(label) for label in given if label is not None})
    if not names:
        return Labelling(np.full(len(given), UNKNOWN), [])
    position = {name: i for i, name in enumerate(names)}
    folder = np.array([UNKNOWN if label is None else position[str(label)] for label in given])
    votes = np.zeros((len(names), len(classes)), int)
    np.add.at(votes, (folder[folder >= 0], predicted[folder >= 0]), 1)

    def agreement(reading: Sequence[int]) -> float:
        return float(votes[np.arange(len(names)), reading].sum() / votes.sum())

    def beats_chance(reading: Sequence[int]) -> bool:
        """Cohen's kappa. Folders such as cam1 and cam2 agree with two classes half the time."""
        shares = votes / votes.sum()
        chance = float(shares.sum(axis=1) @ shares.sum(axis=0)[reading]) if len(names) > 1 else 0.25
        return agreement(reading) - chance > (1 - chance) * max(0.3, 2.5 / np.sqrt(votes.sum()))

    readings: dict[str, list[int]] = {}
    for fold in (str, str.casefold):
        number = {fold(name): i for i, name in enumerate(classes)}
        if all(fold(name) in number for name in names):
            readings.setdefault("their names", [number[fold(name)] for name in names])
    if all(name.isdecimal() and int(name) < len(classes) for name in names):
        readings["their numbers"] = [int(name) for name in names]
    if len(names) == len(classes):
        readings["their order as text"] = list(range(len(names)))
    favourite = votes.argmax(axis=1).tolist()
    plausible = [how for how, reading in readings.items() if beats_chance(reading)]
    best = max(plausible, key=lambda how: agreement(readings[how]), default=None)
    # The favourites are picked on these very images, so they win by chance in small folders.
    margin = 0.05 + len(names) / votes.sum() * (1 - agreement(favourite))
    examples = _examples(names, favourite, readings.get(best or ""), classes)

    if best is not None and agreement(readings[best]) >= agreement(favourite) - margin:
        reading, first = readings[best], next(iter(readings))
        notes = [f"Labels match the network's outputs by {best}, not by {first}."] * (best != first)
    elif (
        len(set(favourite)) == len(names) > 1
        and agreement(favourite) >= 0.6
        and beats_chance(favourite)
    ):
        reading = favourite
        notes = [
            "The labels' names and order do not match the network's outputs, so each was matched "
            f"to the class that its images are predicted as ({examples}). "
            "Check that, and the --classes file given at export."
        ]
    else:
        note = (
            f"The labels do not match the network's classes (predicted: {examples}), so they were "
            "ignored and the network's predictions used. If they should match, check the folder "
            "names and the export's --classes, --size, --mean and --std."
        )
        return Labelling(np.full(len(given), UNKNOWN), [note])
    return Labelling(np.where(folder >= 0, np.array(reading)[folder], UNKNOWN), notes)


def _examples(
    names: list[str], favourite: list[int], reading: list[int] | None, classes: Sequence[str]
) -> str:
    differing = [i for i in range(len(names)) if reading is None or reading[i] != favourite[i]]
    shown = ", ".join(f"{names[i]} -> {classes[favourite[i]]}" for i in differing[:4])
    return shown + ", ..." * (len(differing) > 4)
