"""Things about the calibration images that would make a calibration quietly wrong."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from calibrate.features.fit_set import Training


def accuracy_and_loss(training: Training) -> tuple[float, float] | None:
    """The classifier's accuracy and log loss on the labelled images."""
    known = training.labelled
    if not known.any():
        return None
    logits, labels = training.features.logits[known], training.labels[known]
    loss = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()
    return float(np.mean(logits.argmax(axis=1) == labels)), float(loss)


def training_set_note(training: Training) -> str | None:
    """An accurate network fits unseen images as well, so this is no reason to stop a pipeline."""
    fit = accuracy_and_loss(training)
    if fit is None or training.labelled.sum() < 100 or fit[0] < 0.995 or fit[1] > 0.02:
        return None
    return (
        f"These may be the network's training images: accuracy {fit[0]:.1%}, log loss "
        f"{fit[1]:.3f}. If they are, new images will raise far more false alarms than asked for. "
        "Calibrate on images that were not used in training."
    )


def missing_classes_warning(training: Training, classes: Sequence[str]) -> str | None:
    missing = np.setdiff1d(np.arange(len(classes)), training.labels)
    if not len(missing):
        return None
    named = ", ".join(classes[i] for i in missing[:10]) + ", ..." * (len(missing) > 10)
    return (
        f"{len(missing)} of {len(classes)} classes have no calibration image ({named}), so their "
        "inputs will tend to be flagged. Add images of any that you expect to see."
    )
