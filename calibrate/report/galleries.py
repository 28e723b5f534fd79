"""Choose the images that the report shows, each beside the ordinary image nearest to it."""

from dataclasses import dataclass

import numpy as np

from calibrate.features.extract import Record
from calibrate.intake import Intake
from calibrate.methods.crossfit import Fitted
from calibrate.methods.members.tap_fit import describing_features, spread_of
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.features import Features
from runtime.scorers.derived import side_by_side
from runtime.scorers.ops import NUMPY, squared_length

_MOST_UNUSUAL, _MOST_SET_ASIDE, _MOST_KNOWN = 24, 96, 4000


@dataclass(frozen=True)
class Pair:
    """An image and the known one nearest to it. One that was set aside has no p-value."""

    image: Record
    predicted: int
    p_value: float | None
    nearest: Record
    nearest_class: int


def unusual_pairs(intake: Intake, fitted: Fitted, rate: float) -> tuple[list[Pair], list[Pair]]:
    """Return the most unusual of DATA's images, and those set aside. Each scene is shown once."""
    fit_set, scores = intake.fit_set, fitted.held_out["images"]
    known = fit_set.counted_rows[~fitted.flags(scores[fit_set.counted_rows], rate)]
    known = known[spread_rows(len(known), _MOST_KNOWN)]

    def described(features: Features[Array]) -> Array:
        return np.asarray(side_by_side(NUMPY, features, describing_features(fit_set)))

    references = described(fit_set.features.take(known))
    centre, scale = spread_of(references)
    references = (references - centre) / scale
    squares = squared_length(NUMPY, references)

    def pair(image: Record, features: Features[Array], scene: int, p_value: float | None) -> Pair:
        distances = squares - 2 * references @ ((described(features)[0] - centre) / scale)
        nearest = known[np.where(fit_set.scenes[known] == scene, np.inf, distances).argmin()]
        record, label = intake.images.records[nearest], int(fit_set.labels[nearest])
        return Pair(image, int(features.logits.argmax()), p_value, record, label)

    by_score = np.argsort(-scores)
    by_score = by_score[~fit_set.accepted[by_score]]
    p_values, images, aside = (
        fitted.threshold.p_value(NUMPY, scores),
        intake.images,
        intake.set_aside,
    )
    unusual = [
        pair(images.records[row], _row(images.features, row), fit_set.scenes[row], p_values[row])
        for row in by_score[_first_of_each(fit_set.scenes[by_score])][:_MOST_UNUSUAL]
    ]
    set_aside = [
        pair(aside.records[row], _row(aside.features, row), -1, None)
        for row in _first_of_each(intake.scenes_set_aside)[:_MOST_SET_ASIDE]
    ]
    return unusual, set_aside


def _row(features: Features[Array], row: int) -> Features[Array]:
    return features.take(slice(row, row + 1))


def _first_of_each(scenes: Array) -> Array:
    """The places where a scene first occurs."""
    return np.sort(np.unique(scenes, return_index=True)[1])
