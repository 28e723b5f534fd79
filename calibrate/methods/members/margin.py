"""The member `margin`: the network hesitates between classes."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.tap_fit import has_channel_taps
from calibrate.methods.method import untuned
from runtime.scorers.members.margin import Margin

_MOST_RIVALS = 9


def fit_margin(fit_set: FitSet) -> Margin:
    """Return the margin, which needs only the number of classes."""
    return Margin(min(_MOST_RIVALS, fit_set.features.logits.shape[1] - 1))


MEMBER = Member(
    "margin",
    untuned(fit_margin),
    Shares(decisive=Share(normal=1.0, tail=1.0)),
    # It misses far outliers, so it leads only where the taps are there to catch those.
    applies_to=has_channel_taps,
)
