"""The member `known-outliers`: the input resembles the user's --ood images."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.discriminants import fit_discriminants
from calibrate.methods.members.member import Member, tail_beyond
from calibrate.methods.method import untuned
from runtime.scorers.members.discriminants import Discriminants


def fit_known_outliers(fit_set: FitSet) -> Discriminants:
    """Fit a discriminant for each --ood set."""
    return fit_discriminants(fit_set.inliers, fit_set.outliers, use_latent=True)


MEMBER = Member(
    "known-outliers",
    untuned(fit_known_outliers),
    weight=1.0,
    share=tail_beyond(1),
    applies_to=lambda fit_set: len(fit_set.outliers) > 0,
    weight_factors=(0.0, 0.3, 0.6, 1.0, 1.5, 2.5),
)
