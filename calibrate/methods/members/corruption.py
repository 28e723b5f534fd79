"""The member `corruption`: unusual blur, noise or texture, or a blank frame."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.discriminants import fit_discriminants, tap_axes
from calibrate.methods.members.member import FAR_TAIL, Member, Share, Shares
from calibrate.methods.method import Fit


def _tune(fit_set: FitSet) -> Fit:
    axes = fit_set.once(tap_axes)
    return lambda part: fit_discriminants(part, part.corrupted, axes, use_latent=False)


MEMBER = Member(
    "corruption",
    _tune,
    # An outlier that differs only in meaning has ordinary statistics, and must not be forgiven.
    Shares(
        general=Share(tail=1.0),
        textured=Share(tail=0.5, start=FAR_TAIL),
        decisive=Share(tail=0.5, start=FAR_TAIL),
    ),
    applies_to=lambda fit_set: len(fit_set.corrupted) > 0,
)
