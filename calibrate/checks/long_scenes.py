"""Name the scenes that fill much of a recording, and say how many of its frames are flagged.

The false-alarm rate is a share of scenes. Where one scene lasts, the share of frames can be far
from it.
"""

import numpy as np

from calibrate.features.extract import Extraction
from calibrate.intake import Intake
from calibrate.methods.crossfit import Fitted
from runtime.arrays import Array
from runtime.scorers import score_all

# A scene is long if it has this many frames, and this share of all.
_FEWEST_FRAMES, _LEAST_SHARE = 20, 0.1


def long_scenes_note(intake: Intake, fitted: Fitted, rate: float) -> str | None:
    """Return the note, if DATA has a long scene."""
    own = ~intake.fit_set.accepted
    total = own.sum() + len(intake.set_aside)
    flags = fitted.flags(fitted.held_out["images"], rate)
    flags_aside = fitted.flags(score_all(fitted.scorer, intake.set_aside.features), rate)
    described = []
    for rows in _long_scenes(intake.fit_set.scenes[own], total):
        # The scorer that ships has seen a few of these frames, and will meet more like them.
        flags[rows] = fitted.flags(
            score_all(fitted.scorer, intake.images.features.take(rows)), rate
        )
        described.append(_describe(intake.images, rows, flags))
    for rows in _long_scenes(intake.scenes_set_aside, total):
        described.append(_describe(intake.set_aside, rows, flags_aside))
    if not described:
        return None
    by_frame = (flags[own].sum() + flags_aside.sum()) / total
    return (
        f"{' '.join(described)} The false-alarm rate is a share of scenes. Counted by frames, "
        f"{by_frame:.1%} of this recording is flagged."
    )


def _long_scenes(scenes: Array, total: int) -> list[Array]:
    numbers, sizes = np.unique(scenes, return_counts=True)
    long = numbers[sizes >= max(_FEWEST_FRAMES, _LEAST_SHARE * total)]
    return [np.flatnonzero(scenes == number) for number in long]


def _describe(images: Extraction, rows: Array, flags: Array) -> str:
    first, last = (images.records[row].short_name for row in rows[[0, -1]])
    return (
        f"{len(rows)} frames, from {first} to {last}, show one scene, and "
        f"{flags[rows].mean():.0%} of them are flagged."
    )
