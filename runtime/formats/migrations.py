"""The one place where a file of an older format version becomes today's, as it is read.

A new version adds a step from the version before it to each table below, and fixtures of its own.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runtime.arrays import Array
from runtime.errors import InputError
from runtime.formats.checksum import identify_fit

FORMAT_VERSION = 2

Tree = dict[str, Any]


def upgrade_metadata(metadata: Mapping[str, str], path: Path) -> Mapping[str, str]:
    """Return the `ood.*` metadata of a network or a standalone file, with today's keys."""
    for version in _steps_from(int(metadata["ood.format_version"]), path):
        metadata = _METADATA_STEPS[version](metadata)
    return metadata


def upgrade_calibration(header: Tree, arrays: Mapping[str, Array], path: Path) -> Tree:
    """Return a calibration's tree as today's, without its `format_version`."""
    tree = dict(header)
    for version in _steps_from(tree.pop("format_version"), path):
        tree = _CALIBRATION_STEPS[version](tree, arrays)
    return tree


def _steps_from(version: int, path: Path) -> range:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}; this oodgate reads up to version "
            f"{FORMAT_VERSION}. Upgrade oodgate."
        )
    return range(version, FORMAT_VERSION)


def _metadata_from_1(metadata: Mapping[str, str]) -> Mapping[str, str]:
    return {"ood.target": "x86", "ood.bit_depth": "null", "ood.fit_id": "", **metadata}


def _calibration_from_1(tree: Tree, arrays: Mapping[str, Array]) -> Tree:
    fitted = [arrays[key] for key in sorted(arrays) if key.startswith("scorer.")]
    fit_id = identify_fit(tree["network_hash"], tree["scorer_name"], fitted)
    return {**_part_from_1(tree), "fit_id": fit_id, "frames": None}


# Version 1 called each object by its Python class.
_KINDS_OF_1 = {
    **{"Calibration": "calibration", "Threshold": "threshold", "Fused": "fused"},
    **{"BnLogistic": "bn-logistic", "BnOneClass": "bn-one-class", "Gem": "gem", "Knn": "knn"},
    **{"CdrKde": "cdr-kde", "CdrMahalanobis": "cdr-mahalanobis", "Mahalanobis": "mahalanobis"},
    **{"Energy": "energy", "GradNorm": "gradnorm", "MaxSoftmax": "msp", "Points": "points"},
    **{"Discriminants": "discriminants", "Posterior": "posterior", "Whitening": "whitening"},
}


def _part_from_1(value: Any) -> Any:
    if isinstance(value, list):
        return [_part_from_1(item) for item in value]
    if not isinstance(value, dict) or "array" in value:
        return value
    parts = {key: _part_from_1(item) for key, item in value.items() if key != "type"}
    if value["type"] == "Members":
        return _members_from_1(parts)
    return {"kind": _KINDS_OF_1[value["type"]], **parts}


def _members_from_1(old: Tree) -> Tree:
    """Version 1 had one object for all members: four fixed ones, then its discriminants."""
    same_whitening = {"same_as": "scorer.members.scorers.2.whiten"}
    scorers = [
        {"kind": "energy"},
        {"kind": "logit-angle"},
        {"kind": "class-angle", "whiten": old["whiten"], "directions": old["directions"]},
        {"kind": "density", "whiten": same_whitening, "posterior": old["posterior"]},
        *({**discriminants, "on_taps": None} for discriminants in old["discriminants"]),
    ]
    return {"kind": "members", "names": old["names"], "scorers": scorers}


# By the version that a step starts from.
_METADATA_STEPS: dict[int, Callable[[Mapping[str, str]], Mapping[str, str]]] = {1: _metadata_from_1}
_CALIBRATION_STEPS: dict[int, Callable[[Tree, Mapping[str, Array]], Tree]] = {
    1: _calibration_from_1
}
