"""The member `known-outliers`: the input resembles the user's --ood images."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.discriminants import fit_discriminants, tap_axes
from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.method import Fit

_SHARE = Share(tail=1.0, start=1.0)


def _tune(fit_set: FitSet) -> Fit:
    axes = fit_set.once(tap_axes)
    return lambda part: fit_discriminants(part, part.outliers, axes, use_latent=True)


MEMBER = Member(
    "known-outliers",
    _tune,
    Shares(general=_SHARE, textured=_SHARE, decisive=_SHARE),
    applies_to=lambda fit_set: len(fit_set.outliers) > 0,
    weight_factors=(0.0, 0.3, 0.6, 1.0, 1.5, 2.5),
)
