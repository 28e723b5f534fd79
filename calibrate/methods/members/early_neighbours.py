"""The member `early-neighbours`: no calibration image has textures like these."""

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_tap, has_channel_taps
from calibrate.methods.method import untuned
from calibrate.methods.temperatures import spread_rows
from runtime.scorers.members.taps import TapNeighbours
from runtime.scorers.ops import NUMPY, unit_length

_NEIGHBOURS = 5
# Each verdict reads every reference.
_MOST_REFERENCES = 600


def fit_early_neighbours(fit_set: FitSet) -> TapNeighbours:
    """Keep the whitened images, spread over the classes, as references."""
    fit = fit_set.once(fit_tap, "early")
    references = unit_length(NUMPY, fit.white[spread_rows(len(fit.white), _MOST_REFERENCES)])
    k = min(_NEIGHBOURS, len(references))
    return TapNeighbours(fit.gaussian, np.ascontiguousarray(references.T), k)


MEMBER = Member(
    "early-neighbours",
    untuned(fit_early_neighbours),
    Shares(textured=Share(normal=1.0)),
    applies_to=has_channel_taps,
)
