"""The member `corruption`: unusual blur, noise or texture, or a blank frame."""

from calibrate.features.fit_set import FitSet
from calibrate.methods.members.discriminants import fit_discriminants
from calibrate.methods.members.member import Member, tail_beyond
from calibrate.methods.method import untuned
from runtime.scorers.members.discriminants import Discriminants


def fit_corruption(fit_set: FitSet) -> Discriminants:
    """Fit a discriminant for each kind of corrupted copy."""
    return fit_discriminants(fit_set.inliers, fit_set.corrupted, use_latent=False)


MEMBER = Member(
    "corruption",
    untuned(fit_corruption),
    weight=1.0,
    # An outlier that differs only in meaning has ordinary statistics, and must not be forgiven.
    share=tail_beyond(2),
    applies_to=lambda fit_set: len(fit_set.corrupted) > 0,
)
