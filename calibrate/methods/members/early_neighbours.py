"""The member `early-neighbours`: no calibration image has textures like these."""

from functools import partial

from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_neighbours, has_channel_taps
from calibrate.methods.method import untuned

MEMBER = Member(
    "early-neighbours",
    untuned(partial(fit_neighbours, feature="early")),
    Shares(textured=Share(normal=1.0)),
    applies_to=has_channel_taps,
)
