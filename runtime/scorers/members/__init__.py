"""The formulas that serve only as members of `fused`. calibrate.methods.members fits them.

Importing a member's module here is what lets calibration files hold it.
"""

from runtime.scorers.members import (  # noqa: F401
    class_angle,
    density,
    discriminants,
    known_outliers,
    logit_angle,
    margin,
    taps,
)
