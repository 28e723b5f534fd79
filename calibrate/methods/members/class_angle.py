"""The member `class-angle`: the latent points at no known class."""

from functools import partial

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods.cdr import Temperatures
from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.unit_latent import unit_gaussians, unit_temperatures, unit_whitening
from calibrate.methods.method import Fit
from runtime.scorers.members.class_angle import ClassAngle
from runtime.scorers.ops import NUMPY, unit_length


def fit_class_angle(fit_set: FitSet, temperatures: Temperatures) -> ClassAngle:
    """Fit the class means' directions, under the whitening that `density` uses too."""
    whiten = fit_set.once(unit_whitening, temperatures)
    directions = unit_length(NUMPY, whiten(fit_set.once(unit_gaussians).means))
    return ClassAngle(whiten, np.ascontiguousarray(directions.T, np.float32))


def _tune(fit_set: FitSet) -> Fit:
    return partial(fit_class_angle, temperatures=fit_set.once(unit_temperatures))


MEMBER = Member("class-angle", _tune, Shares(general=Share(normal=0.5)))
