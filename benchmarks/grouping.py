"""Treat features that are already extracted as calibration treats its images."""

from dataclasses import replace

import numpy as np

from calibrate.checks.junk import find_junk
from calibrate.features.fit_set import FitSet
from runtime.arrays import Array
from runtime.thresholds.scenes import group_scenes


def as_calibrated(fit_set: FitSet, layouts: Array) -> FitSet:
    """Return the images grouped into scenes, and without those that calibration sets aside."""
    grouped = replace(fit_set, scenes=group_scenes(fit_set.features, layouts))
    junk = find_junk(grouped, layouts, vouched=grouped.accepted)
    return grouped.take(np.flatnonzero(~junk)) if junk.any() else grouped
