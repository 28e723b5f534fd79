"""The member `early-distance`: colours and textures that the predicted class does not have."""

from functools import partial

from calibrate.methods.members.member import FAR_TAIL, Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_distance, has_channel_taps
from calibrate.methods.method import untuned

MEMBER = Member(
    "early-distance",
    untuned(partial(fit_distance, feature="early")),
    Shares(
        general=Share(tail=0.3),
        textured=Share(normal=0.3, tail=0.3),
        decisive=Share(tail=1.5, start=FAR_TAIL),
    ),
    applies_to=has_channel_taps,
)
