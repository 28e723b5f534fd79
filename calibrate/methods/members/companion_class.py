"""The member `companion-class`: the companion misses what sets the predicted class apart."""

from functools import partial

from calibrate.methods.members.member import FAR_TAIL, Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_class, has_companion
from calibrate.methods.method import untuned

MEMBER = Member(
    "companion-class",
    untuned(partial(fit_class, feature="companion")),
    Shares(
        general=Share(normal=1.0),
        textured=Share(tail=0.4),
        decisive=Share(tail=1.5, start=FAR_TAIL),
    ),
    applies_to=has_companion,
)
