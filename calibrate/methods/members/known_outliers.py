"""The member `known-outliers`: the input resembles the user's --ood images."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.discriminants import fit_discriminants, tap_axes
from calibrate.methods.members.member import Member, Weights, tail_beyond
from calibrate.methods.method import Fit


def _tune(fit_set: FitSet) -> Fit:
    axes = fit_set.once(tap_axes)
    return lambda part: fit_discriminants(part.inliers, part.outliers, axes, use_latent=True)


MEMBER = Member(
    "known-outliers",
    _tune,
    Weights(general=1.0, textured=1.0, decisive=1.0),
    share=tail_beyond(1),
    applies_to=lambda fit_set: len(fit_set.outliers) > 0,
    weight_factors=(0.0, 0.3, 0.6, 1.0, 1.5, 2.5),
)
