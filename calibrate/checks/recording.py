"""Measure a calibration's false alarms on a separate recording, which is what --check does."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from calibrate.checks.rates import Rate
from calibrate.features.extract import extract
from calibrate.options import Options
from runtime.calibration import Calibration
from runtime.engine.network import Network
from runtime.inputs.samples import Dataset
from runtime.scorers import score_all
from runtime.scorers.ops import NUMPY
from runtime.thresholds.scenes import group_scenes


@dataclass(frozen=True)
class Checked:
    """A recording's false alarms, and the reason for each of its files that was skipped."""

    false_alarms: Rate
    skipped: list[str]


def check_recording(
    network: Network,
    calibration: Calibration,
    recording: Dataset,
    options: Options,
    accepted: Collection[bytes] = (),
) -> Checked:
    """Score a recording of good inputs. The interval counts its scenes, not its frames."""
    found = extract(network, recording, progress=options.progress)
    found.refuse_any_of(accepted, "--check")
    p_values = calibration.threshold.p_value(NUMPY, score_all(calibration.scorer, found.features))
    scenes = len(np.unique(group_scenes(found.features, found.layouts, options.independent)))
    return Checked(Rate.of(p_values <= calibration.false_alarm_rate, scenes), found.skipped)
