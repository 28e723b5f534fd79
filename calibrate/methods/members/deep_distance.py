"""The member `deep-distance`: shapes and parts that the predicted class does not have."""

from functools import partial

from calibrate.methods.members.member import Member, Weights, normal_score_and_tail
from calibrate.methods.members.tap_fit import fit_distance, has_channel_taps
from calibrate.methods.method import untuned

MEMBER = Member(
    "deep-distance",
    untuned(partial(fit_distance, feature="deep")),
    Weights(general=0.2, textured=0.4),
    share=normal_score_and_tail,
    applies_to=has_channel_taps,
)
