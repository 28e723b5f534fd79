"""The member `deep-class`: the deep features lack what sets the predicted class apart."""

from functools import partial

from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_class, has_channel_taps
from calibrate.methods.method import untuned

MEMBER = Member(
    "deep-class",
    untuned(partial(fit_class, feature="deep")),
    Shares(textured=Share(normal=0.3, tail=0.3), decisive=Share(normal=0.3)),
    applies_to=has_channel_taps,
)
