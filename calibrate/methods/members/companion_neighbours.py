"""The member `companion-neighbours`: to the companion, no calibration image is like this."""

from functools import partial

from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_neighbours, has_companion
from calibrate.methods.method import untuned

MEMBER = Member(
    "companion-neighbours",
    untuned(partial(fit_neighbours, feature="companion")),
    Shares(general=Share(normal=1.0), textured=Share(normal=1.0)),
    applies_to=has_companion,
)
