"""The member `early-distance`: colours and textures that the predicted class does not have."""

from functools import partial

from calibrate.methods.members.member import Member, Weights, tail_beyond
from calibrate.methods.members.tap_fit import fit_distance, has_channel_taps
from calibrate.methods.method import untuned

MEMBER = Member(
    "early-distance",
    untuned(partial(fit_distance, feature="early")),
    Weights(general=0.3, textured=0.5, decisive=0.8),
    # An outlier that differs only in meaning has ordinary textures, and must not be forgiven.
    share=tail_beyond(2),
    applies_to=has_channel_taps,
)
