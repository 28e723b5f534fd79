"""The member `density`: the latent has features that the calibration images lack."""

from functools import partial

from calibrate.features.fit_set import FitSet
from calibrate.methods.cdr import Temperatures, fit_posterior
from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.members.unit_latent import unit_temperatures, unit_whitening
from calibrate.methods.method import Fit
from runtime.scorers.members.density import Density


def fit_density(fit_set: FitSet, temperatures: Temperatures) -> Density:
    """Fit the conditional density ratio on unit-length latents."""
    return Density(fit_set.once(unit_whitening, temperatures), fit_posterior(fit_set, temperatures))


def _tune(fit_set: FitSet) -> Fit:
    return partial(fit_density, temperatures=fit_set.once(unit_temperatures))


MEMBER = Member("density", _tune, Shares(general=Share(normal=0.6)))
