"""Compare a new calibration with the one that it replaces, on the same images."""

from dataclasses import dataclass

import numpy as np

from calibrate.evaluation.checked import Checked
from calibrate.intake import Intake
from runtime.arrays import Array
from runtime.calibration import Calibration
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features
from runtime.formats.calibration_file import load_calibration
from runtime.scorers import score_all
from runtime.system.files import ood_file


@dataclass(frozen=True)
class Change:
    """How many of one set's `images` each calibration flags.

    learnt_from: whether the new one has learnt from them, so that `now` flatters it.
    """

    name: str
    images: int
    before: int
    now: int
    learnt_from: bool


def calibration_in_place(network: Network) -> Calibration | None:
    """Return this network's present calibration, if it has one that can be read."""
    try:
        return load_calibration(ood_file(network.path, "npz"), network.path, network.hash)
    except InputError:
        return None


def compare(old: Calibration, new: Calibration, intake: Intake, checked: Checked) -> list[Change]:
    """Return a row for each set of --ood, --accept, --check and --check-ood."""
    outliers = intake.fit_set.outliers
    learnt = {
        f"--ood {short}": outliers.features.take(outliers.kind == kind)
        for kind, short in intake.outlier_names.items()
    }
    if intake.vouched.any():
        learnt["--accept"] = intake.images.features.take(intake.vouched)
    tests = {"--check": checked.good} if checked.good else {}
    tests |= {f"--check-ood {name}": item for name, item in checked.outliers.items()}
    unseen = {
        name: item.features.take(~old.has_learnt(item.digests)) for name, item in tests.items()
    }
    return [
        Change(name, len(rows), _flagged(old, rows), _flagged(new, rows), name in learnt)
        for name, rows in (learnt | unseen).items()
        if len(rows)
    ]


def forgotten_note(old: Calibration, new: Calibration) -> str | None:
    """Say if the earlier calibration was taught with images that the new one was not given."""
    count = 0 if old.taught is None else np.count_nonzero(~new.has_learnt(old.taught))
    if not count:
        return None
    return (
        f"The calibration that this one replaces had learnt from {count} images of --ood or "
        "--accept that are not given now, and are forgotten. To keep them, give every round's "
        "folders each time."
    )


def _flagged(calibration: Calibration, features: Features[Array]) -> int:
    scores = score_all(calibration.scorer, features)
    return int(calibration.threshold.flags(scores, calibration.false_alarm_rate).sum())
