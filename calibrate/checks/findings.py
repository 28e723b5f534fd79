"""The problems and the notes that a calibration reports about itself."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from calibrate.checks.rates import Rate
from calibrate.features.fit_set import FitSet

# False alarms are too many if they are surely this many times those asked for: on a separate
# recording, and under a harmless camera change.
_EXCESS_ON_RECORDING, _EXCESS_UNDER_CHANGE = 1.2, 2
# A fit this good, on this many labels, is what training images give.
_PERFECT_ACCURACY, _PERFECT_LOSS, _FEWEST_LABELS = 0.995, 0.02, 100
_MOST_CLASSES_NAMED = 10


def accuracy(fit_set: FitSet) -> float | None:
    """Return the classifier's accuracy on the labelled images, if there are any."""
    known = fit_set.labelled
    if not known.any():
        return None
    return float(np.mean(fit_set.features.logits[known].argmax(axis=1) == fit_set.labels[known]))


def excess_alarms(rate: float, checked: Rate | None) -> list[str]:
    """Return the reason not to ship, if --check measured too many false alarms."""
    if checked is None or checked.low <= _EXCESS_ON_RECORDING * rate:
        return []
    return [
        f"The separate recording raises {checked.share:.1%} false alarms, not {rate:.1%}. "
        "Add images like it to the calibration, or reset the threshold on site."
    ]


def camera_changes_note(rate: float, changes: dict[str, Rate]) -> str | None:
    """Name the changes that raise many false alarms. The user's camera may never produce them."""
    sensitive = [
        f"{kind} ({flagged.share:.0%})"
        for kind, flagged in changes.items()
        if flagged.low > _EXCESS_UNDER_CHANGE * rate
    ]
    if not sensitive:
        return None
    return (
        f"These changes more than double the false alarms: {', '.join(sensitive)}. "
        "Add such images to the calibration if your camera produces them."
    )


def training_set_note(fit_set: FitSet) -> str | None:
    """Say if the fit is as good as on training images.

    An accurate network fits unseen images as well, so this is no reason to stop a pipeline.
    """
    known, right = fit_set.labelled, accuracy(fit_set)
    if right is None or known.sum() < _FEWEST_LABELS or right < _PERFECT_ACCURACY:
        return None
    log_p = log_softmax(fit_set.features.logits[known], axis=1)
    loss = -log_p[np.arange(len(log_p)), fit_set.labels[known]].mean()
    if loss > _PERFECT_LOSS:
        return None
    return (
        f"These may be the network's training images: accuracy {right:.1%}, log loss "
        f"{loss:.3f}. If they are, new images will raise far more false alarms than asked for. "
        "Calibrate on images that were not used in training."
    )


def missing_classes_note(fit_set: FitSet, classes: Sequence[str]) -> str | None:
    """Name the classes that have no calibration image."""
    missing = [classes[number] for number in np.setdiff1d(np.arange(len(classes)), fit_set.labels)]
    if not missing:
        return None
    named = (
        missing if len(missing) <= _MOST_CLASSES_NAMED else [*missing[:_MOST_CLASSES_NAMED], "..."]
    )
    return (
        f"{len(missing)} of {len(classes)} classes have no calibration image ({', '.join(named)}), "
        "so their inputs will tend to be flagged. Add images of any that you expect to see."
    )


def precision_note(target: str, device: str) -> str | None:
    """Say if the calibration was made in another arithmetic than the network will run in."""
    if target != "cuda" or device != "cpu":
        return None
    return (
        "A GPU runs this network in TF32, which moves scores a little. If your images are "
        "nearly identical, calibrate with --device cuda."
    )
