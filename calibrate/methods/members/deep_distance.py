"""The member `deep-distance`: shapes and parts that the predicted class does not have."""

from functools import partial

from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_distance, has_channel_taps
from calibrate.methods.method import untuned

MEMBER = Member(
    "deep-distance",
    untuned(partial(fit_distance, feature="deep")),
    Shares(general=Share(normal=0.2, tail=0.2), textured=Share(normal=0.3, tail=0.3)),
    applies_to=has_channel_taps,
)
