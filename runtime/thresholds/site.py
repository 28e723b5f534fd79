"""Match a threshold that was reset on site to the standalone file that it belongs to."""

from pathlib import Path

import numpy as np

from runtime.calibration import Calibration, SiteThreshold
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.formats.calibration_file import read_calibration
from runtime.scorers.ops import NUMPY

# These fit nothing, so equal scores do not show that two files share a network.
_UNFITTED_SCORERS = ("msp", "energy", "gradnorm")
# Of the held-out scores' standard deviation. NumPy and onnxruntime agree to about 1e-4.
_SAME_SCORE = 1e-2


def standalone_fit_id(file: Network) -> str:
    """A file of version 1 does not name its fit, so its own hash stands for that."""
    return (file.standalone.fit_id if file.standalone else "") or file.hash


def load_site_threshold(path: Path, file: Network) -> SiteThreshold:
    """Read the threshold in `path`, which must be for the scorer inside `file`."""
    again = f"Run `python -m runtime {file.path} GOOD_FRAMES/ --reset-threshold {path}`."
    stored, fit_id = read_calibration(path, again), standalone_fit_id(file)
    names_its_fit = bool(file.standalone and file.standalone.fit_id)
    if stored.fit_id == fit_id or (not names_its_fit and _scores_alike(stored, file)):
        return SiteThreshold(fit_id, stored.threshold, stored.false_alarm_rate)
    raise InputError(f"{path} is not known to fit the scorer inside {file.path}. {again}")


def _scores_alike(stored: Calibration | SiteThreshold, file: Network) -> bool:
    """Whether a calibration, given the file's own features of some probes, gives its scores."""
    if isinstance(stored, SiteThreshold) or stored.scorer_name in _UNFITTED_SCORERS:
        return False
    if file.standalone is None or file.standalone.scorer != stored.scorer_name:
        return False
    levels = np.random.default_rng(0).random((3, *file.recipe.shape), np.float32)
    probes = (levels * 255).astype(np.uint8) if file.info.takes_images else levels
    outputs = file.run(probes)
    try:
        scores = stored.judge(NUMPY, file.features_among(outputs))["score"]
    except KeyError, ValueError:  # it reads another network's features
        return False
    tolerance = _SAME_SCORE * float(stored.threshold.scores.std())
    return bool(np.allclose(scores, outputs["score"], rtol=1e-4, atol=tolerance))
