"""The member `companion-distance`: the companion sees what the predicted class does not have."""

from functools import partial

from calibrate.methods.members.member import FAR_TAIL, Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_distance, has_companion
from calibrate.methods.method import untuned

MEMBER = Member(
    "companion-distance",
    untuned(partial(fit_distance, feature="companion")),
    Shares(
        general=Share(tail=0.8), textured=Share(tail=1.3), decisive=Share(tail=1.5, start=FAR_TAIL)
    ),
    applies_to=has_companion,
)
