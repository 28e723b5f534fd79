"""Match the labels that DATA gives to the network's outputs, without ever guessing silently.

A label is a folder's name or a number. A *reading* gives each distinct label a class: by its name,
by its number, or by its place in sorted order, as torchvision's ImageFolder has it. Folder 10 is
class 10 by the second reading and class 2 by the third. The network's predictions decide.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runtime.arrays import Array
from runtime.inputs.samples import Label
from runtime.inputs.votes import CLEAR_MAJORITY, Votes

UNKNOWN = -1

_BY_NAME, _BY_NUMBER, _BY_ORDER = "their names", "their numbers", "their order as text"
# What people call a folder of images that belong to no class.
_OUTLIER_NAMES = frozenset(
    {"unknown", "unknowns", "ood", "outlier", "outliers", "anomaly", "anomalies", "novel"}
    | {"other", "others", "misc", "junk", "reject", "rejects", "rejected", "unseen", "foreign"}
    | {"bad", "invalid", "unrelated"}
)
_IF_NOT_CLASSES = "If the folders are not classes, add --ignore-labels."
_MOST_LISTED = 20


@dataclass(frozen=True)
class Labelling:
    """Class numbers, or UNKNOWN. With a `problem` they are a best guess, unfit to calibrate on."""

    labels: Array
    notes: list[str]
    problem: str | None = None


@dataclass(frozen=True)
class _Outcome:
    reading: Sequence[int] | None
    note: str | None = None
    problem: str | None = None


def match_labels(given: Sequence[Label], predicted: Array, classes: Sequence[str]) -> Labelling:
    """Take the reading of the labels that the network's predictions bear out."""
    names = sorted({str(label) for label in given if label is not None})
    if not names:
        return Labelling(np.full(len(given), UNKNOWN), [])
    position = {name: i for i, name in enumerate(names)}
    rows = np.array([UNKNOWN if label is None else position[str(label)] for label in given])
    counts = np.zeros((len(names), len(classes)), int)
    np.add.at(counts, (rows[rows >= 0], predicted[rows >= 0]), 1)
    from_folders = any(isinstance(label, str) for label in given)
    outcome = _decide(Votes(names, list(classes), counts), from_folders)

    labels = np.full(len(given), UNKNOWN)
    if outcome.reading is not None:
        labels = np.where(rows >= 0, np.array(outcome.reading)[rows], UNKNOWN)
    return Labelling(labels, [outcome.note] if outcome.note else [], outcome.problem)


def class_names(given: Sequence[Label], matched: Array, classes: Sequence[str]) -> list[str]:
    """Return the classes' names. Where they are only numbers, a label for each class names them.

    The labels must be in the classes' order. One that only the predictions match to a class may
    hold something else, which the network takes for that class.
    """
    found = dict(zip(given, matched.tolist(), strict=True))
    names = sorted(label for label in found if isinstance(label, str))
    if _has_names(classes) or [found[name] for name in names] != list(range(len(classes))):
        return list(classes)
    return names


def _has_names(classes: Sequence[str]) -> bool:
    return list(classes) != [str(number) for number in range(len(classes))]


def suggests_outliers(name: str) -> bool:
    """Return whether a folder's name, such as `unknown_objects`, says that it holds no class."""
    return not _OUTLIER_NAMES.isdisjoint(re.findall(r"[a-z]+", name.casefold()))


def _decide(votes: Votes, from_folders: bool) -> _Outcome:
    named = _by_name(votes)
    numbered = all(name.removeprefix("-").isdecimal() for name in votes.names)
    has_names = _has_names(votes.classes)
    if UNKNOWN not in named and has_names:
        return _judge_claim(votes, {_BY_NAME: named})
    # Folders such as 2026 or 20260101 are dates, not class numbers.
    if numbered and from_folders:
        numbered = any(int(name) <= len(votes.classes) for name in votes.names)
    if numbered and (not has_names or set(named) == {UNKNOWN}):
        readings = {_BY_NUMBER: [int(name) for name in votes.names]}
        if from_folders and len(votes.names) == len(votes.classes):
            readings[_BY_ORDER] = list(range(len(votes.names)))
        return _judge_claim(votes, readings)
    if set(named) != {UNKNOWN}:
        strangers = [row for row, number in enumerate(named) if number == UNKNOWN]
        return _Outcome(named, problem=_strangers_problem(votes, strangers))
    return _judge_unnamed(votes)


def _by_name(votes: Votes) -> list[int]:
    """Each label's class, or UNKNOWN. Of classes that share a name, the most predicted counts."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for number, name in enumerate(votes.classes):
        exact.setdefault(name, []).append(number)
        loose.setdefault(_plain(name), []).append(number)
    reading = []
    for name, counts in zip(votes.names, votes.counts, strict=True):
        matches = exact.get(name) or loose.get(_plain(name), [])
        reading.append(max(matches, key=counts.__getitem__, default=UNKNOWN))
    return reading


def _plain(name: str) -> str:
    """A name without the differences that turning it into a folder's name brings."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if c not in " _/" and (c != "-" or folded[0] == "-"))


def _judge_claim(votes: Votes, readings: dict[str, list[int]]) -> _Outcome:
    """The labels say which classes they are, and the predictions must agree."""
    obvious = next(iter(readings))
    valid = {how: reading for how, reading in readings.items() if votes.has_classes(reading)}
    if valid:
        best = max(valid, key=lambda how: votes.agreement(valid[how]))
        if votes.bears_out(valid[best], stated=best == obvious):
            note = (
                f"Labels match the network's outputs by {best}. By {obvious}, only "
                f"{votes.agreement(readings[obvious]):.1%} of them would agree."
            )
            return _Outcome(valid[best], note if best != obvious else None)
    agree = f"Only {votes.agreement(readings[obvious]):.1%} of the labels agree with the network"
    order = votes.best_order()
    if order is None:
        beyond = [row for row, n in enumerate(readings[obvious]) if not votes.has_classes([n])]
        if beyond:
            return _Outcome(None, problem=f"{agree}. {_strangers_problem(votes, beyond)}")
        return _Outcome(None, problem=_chance_problem(agree, votes))
    would = f"{votes.agreement(order):.1%} would"
    if obvious == _BY_NAME:
        return _Outcome(order, problem=f"{agree}; {_order_remedy(votes, order, would)}")
    if not votes.has_classes(readings[obvious]):
        agree += f", whose classes are 0 to {len(votes.classes) - 1}"
    problem = f"{agree}; {would} as {_pairs(votes, order, readings[obvious])}. Renumber them."
    return _Outcome(order, problem=problem)


def _judge_unnamed(votes: Votes) -> _Outcome:
    """No label is a class's name, so the folders may be classes or not."""
    in_order = list(range(len(votes.names)))
    as_many = len(votes.names) == len(votes.classes)
    suspects = [row for row, name in enumerate(votes.names) if suggests_outliers(name)]
    if as_many and votes.bears_out(in_order):
        # A network may well have been trained with a class called "other".
        unfit = [row for row in suspects if votes.share(row, row) < CLEAR_MAJORITY]
        if unfit:
            return _Outcome(in_order, problem=_strangers_problem(votes, unfit))
        return _Outcome(in_order, _weak_folders_note(votes, in_order))
    if strangers := suspects or votes.strangers():
        return _Outcome(None, problem=_strangers_problem(votes, strangers))
    if (order := votes.best_order()) is not None:
        note = (
            "The labels' names and order do not match the network's outputs, so each was matched "
            f"to the class that its images are predicted as ({_pairs(votes, order)}). "
            "Check that, and the --classes file given at export."
        )
        return _Outcome(order, note)
    if as_many:
        agree = f"Only {votes.agreement(in_order):.1%} of the labels agree with the network"
        return _Outcome(None, problem=_chance_problem(f"{agree}, in their sorted order", votes))
    note = (
        f"The folders match no classes for certain (predicted: {_pairs(votes, votes.favourites)})"
        ", so they were ignored and the network's predictions used. If they should match, check "
        "the folder names and the export's --classes, --size, --mean and --std."
    )
    return _Outcome(None, note)


def _weak_folders_note(votes: Votes, reading: list[int]) -> str | None:
    """Without class names, a weak class and a folder of something else look alike."""
    weak = [
        f"{votes.names[row]} as class {votes.classes[reading[row]]} "
        f"({votes.share(row, reading[row]):.0%})"
        for row in votes.weak_rows(reading)
    ]
    if not weak:
        return None
    return (
        f"The folders were taken as the classes in sorted order, but the network seldom agrees "
        f"with {_listed(weak, 6)}. Export with --classes to be sure what each one is."
    )


def _strangers_problem(votes: Votes, rows: list[int]) -> str:
    names = _listed([f"`{votes.names[row]}`" for row in rows])
    return (
        f"No class of the network fits {names}; its classes are {_listed(votes.classes)}. "
        "Give outliers as --ood, which leaves them out of DATA, and name each other folder as its "
        f"class is named. {_IF_NOT_CLASSES}"
    )


def _chance_problem(agreement: str, votes: Votes) -> str:
    return (
        f"{agreement}, which chance or a mix-up would give (predicted: "
        f"{_pairs(votes, votes.favourites)}). Check the labels, and the export's --classes, "
        f"--size, --mean and --std. {_IF_NOT_CLASSES}"
    )


def _order_remedy(votes: Votes, order: list[int], would: str) -> str:
    if len(order) == len(votes.classes) <= _MOST_LISTED:
        names = ", ".join(votes.names[row] for row in np.argsort(order))
        return f"{would} with its classes in the order {names}. Export again with those --classes."
    moved = [
        f"{name} as output {number}"
        for name, number in zip(votes.names, order, strict=True)
        if _plain(votes.classes[number]) != _plain(name)
    ]
    return f"{would} with {_listed(moved)}, counting from 0. Export again with such --classes."


def _pairs(votes: Votes, reading: Sequence[int], unless: Sequence[int] | None = None) -> str:
    """Each label with its class by `reading`, but for those that `unless` reads alike."""
    rows = [row for row in range(len(reading)) if unless is None or unless[row] != reading[row]]
    return _listed([f"{votes.names[row]} -> {votes.classes[reading[row]]}" for row in rows], 6)


def _listed(texts: Sequence[str], most: int = _MOST_LISTED) -> str:
    return ", ".join(texts) if len(texts) <= most else ", ".join([*texts[:most], "..."])
