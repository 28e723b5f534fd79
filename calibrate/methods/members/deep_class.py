"""The member `deep-class`: the deep features lack what sets the predicted class apart."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import fit_tap, has_channel_taps
from calibrate.methods.method import untuned
from runtime.scorers.members.taps import TapClass


def fit_deep_class(fit_set: FitSet) -> TapClass:
    """Use the Gaussian that `deep-distance` uses too."""
    return TapClass(fit_set.once(fit_tap, "deep").gaussian)


MEMBER = Member(
    "deep-class",
    untuned(fit_deep_class),
    Shares(textured=Share(normal=0.3, tail=0.3), decisive=Share(normal=0.3)),
    applies_to=has_channel_taps,
)
