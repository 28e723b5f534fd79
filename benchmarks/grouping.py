"""Treat features that are already extracted as calibration treats its images."""

from dataclasses import replace

import numpy as np

from calibrate.checks.junk import find_junk
from calibrate.features.fit_set import FitSet
from runtime.arrays import Array
from runtime.features import Features, join
from runtime.thresholds.scenes import group_scenes


def as_calibrated(fit_set: FitSet, layouts: Array) -> FitSet:
    """Return the images grouped into scenes, and without those that calibration sets aside."""
    grouped = replace(fit_set, scenes=group_scenes(fit_set.features, layouts))
    junk = find_junk(grouped, layouts, vouched=grouped.accepted)
    return grouped.take(np.flatnonzero(~junk)) if junk.any() else grouped


def with_accepted(fit_set: FitSet, accepted: Features[Array]) -> FitSet:
    """Return the images with these as --accept, each a scene of its own and without copies."""
    further = FitSet.of(accepted)
    return replace(
        fit_set,
        features=join([fit_set.features, accepted]),
        labels=np.append(fit_set.labels, further.labels),
        labelled=np.append(fit_set.labelled, further.labelled),
        scenes=np.append(fit_set.scenes, fit_set.scenes.max() + 1 + further.scenes),
        accepted=np.append(fit_set.accepted, ~further.accepted),
    )
