"""The members of `fused`, each with its name, its fit and its part in the score."""

from importlib import import_module

from calibrate.methods.members.member import Member

# Each of these modules defines a MEMBER. Their order is that of a verdict's `member_p_values`.
_MODULES = (
    "energy",
    "logit_angle",
    "class_angle",
    "density",
    "corruption",
    "margin",
    "early_distance",
    "early_neighbours",
    "deep_distance",
    "deep_class",
    "companion_distance",
    "companion_class",
    "companion_neighbours",
    "known_outliers",
)

_FOUND: list[Member] = [import_module(f"{__name__}.{module}").MEMBER for module in _MODULES]
MEMBERS = {member.name: member for member in _FOUND}
