"""The problems and the notes that a calibration reports about itself."""

from collections.abc import Sequence

import numpy as np

from calibrate.checks.rates import Rate
from calibrate.features.fit_set import FitSet
from runtime.arrays import Array

# False alarms are too many if they are surely this many times those asked for: on a separate
# recording, and under a harmless camera change.
_EXCESS_ON_RECORDING, _EXCESS_UNDER_CHANGE = 1.2, 2
# A class is named if it has this many times the false alarms asked for, and surely this many.
_EXCESS_IN_A_CLASS, _SURELY_IN_A_CLASS = 2, 1.3
# So is one with fewer scenes than this, and than this share of the largest class's.
_ENOUGH_OF_A_CLASS, _RARE_SHARE = 20, 0.15
_MOST_CLASSES_NAMED = 10
# A set of which this share is flagged is not at chance, however few its images are.
_CLEARLY_CAUGHT = 0.5
# A camera change breaks the classifier if it surely changes more than this share of its answers.
_MOST_CHANGED_ANSWERS = 0.2


def accuracy(fit_set: FitSet) -> float | None:
    """Return the classifier's accuracy on the labelled scenes, if there are any."""
    rows = fit_set.counted_rows
    known = rows[fit_set.labelled[rows]]
    if not len(known):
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


def too_few_alarms(rate: float, checked: Rate | None) -> list[str]:
    """Return a note, if --check measured so few false alarms that it is hardly a test."""
    if checked is None or checked.high >= rate / 2:
        return []
    return [
        f"--check raises only {checked.share:.1%} false alarms, where {rate:.1%} are expected. It "
        "may show the calibration's own scenes, or images that the network was trained on."
    ]


def at_chance(false_alarms: float, caught: dict[str, Rate]) -> list[str]:
    """Return a reason not to ship for each set that is not surely flagged more than good images."""
    return [
        f"It cannot tell {name} from good images: it flags {rate.share:.1%} of those "
        f"{rate.count} outliers, and {false_alarms:.1%} of good images. If they are outliers, "
        "try more of them as --ood, or export with a --companion."
        for name, rate in caught.items()
        if rate.low <= false_alarms and rate.share < _CLEARLY_CAUGHT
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


def broken_by_changes(fit_set: FitSet) -> dict[str, float]:
    """Return the camera changes that break the classifier, with the share of answers they alter."""
    changed = fit_set.changed
    before = fit_set.features.logits[changed.source].argmax(axis=1)
    differs = changed.features.logits.argmax(axis=1) != before
    rates = {kind: Rate.of(differs[changed.kind == kind]) for kind in set(changed.kind.tolist())}
    return {k: rates[k].share for k in sorted(rates) if rates[k].low > _MOST_CHANGED_ANSWERS}


def broken_classifier_note(fit_set: FitSet) -> str | None:
    """Name the changes under which flags are no false alarms, since the classifier fails."""
    broken = [f"{kind} ({share:.0%})" for kind, share in broken_by_changes(fit_set).items()]
    if not broken:
        return None
    return (
        f"These changes alter many of the classifier's own answers: {', '.join(broken)}. "
        "If your camera produces them, train the classifier with them."
    )


def set_aside_note(count: int) -> str | None:
    """Say what was done with the images that stand far outside the rest."""
    if not count:
        return None
    which = "1 image stands" if count == 1 else f"{count} images stand"
    return (
        f"{which} far outside the rest and played no part, so images like that will be flagged. "
        "The report shows what was set aside. Give any that are good as --accept."
    )


def still_flagged_note(flags: Array) -> str | None:
    """Say how many of the accepted images the calibration that ships flags all the same."""
    if not flags.any():
        return None
    return (
        f"The calibration still flags {flags.sum()} of the {len(flags)} given as --accept. More "
        "images like those help, unless the network itself cannot tell them from outliers."
    )


def missing_classes_note(fit_set: FitSet, classes: Sequence[str]) -> str | None:
    """Name the classes that have no calibration image."""
    present = set(fit_set.labels.tolist())
    missing = [name for number, name in enumerate(classes) if number not in present]
    if not missing:
        return None
    return (
        f"There is no calibration image of {len(missing)} of {len(classes)} classes "
        f"({_some(missing)}), "
        "so the false-alarm rate is not measured on them: it may be anything. Add images of any "
        "that you expect to see."
    )


def rare_classes_note(fit_set: FitSet, classes: Sequence[str]) -> str | None:
    """Name the classes with too few scenes to be known as well as the others."""
    own = fit_set.counted_rows
    first_rows = own[np.unique(fit_set.scenes[own], return_index=True)[1]]
    numbers, sizes = np.unique(fit_set.labels[first_rows], return_counts=True)
    is_rare = (sizes < _ENOUGH_OF_A_CLASS) & (sizes < _RARE_SHARE * sizes.max())
    rare = [
        f"{classes[n]} ({size})" for n, size in zip(numbers[is_rare], sizes[is_rare], strict=True)
    ]
    if not rare:
        return None
    return (
        f"These classes have few distinct images, where the largest has {sizes.max()}, and may "
        f"raise several times the false alarms asked for: {_some(rare)}. "
        "Add images of any that you will see more often than here."
    )


def flagged_classes_note(rate: float, by_class: dict[str, Rate]) -> str | None:
    """Name the classes whose held-out images raise far more false alarms than asked for."""
    high = [
        f"{name} ({flagged.share:.0%} of {flagged.count})"
        for name, flagged in by_class.items()
        if flagged.share > _EXCESS_IN_A_CLASS * rate and flagged.low > _SURELY_IN_A_CLASS * rate
    ]
    if not high:
        return None
    return (
        f"These classes raise more than twice the false alarms asked for: {_some(high)}. Where "
        "they are more common than in the calibration images, so are false alarms."
    )


def _some(names: list[str]) -> str:
    if len(names) <= _MOST_CLASSES_NAMED:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_CLASSES_NAMED])} and {len(names) - _MOST_CLASSES_NAMED} more"


def precision_note(target: str, device: str) -> str | None:
    """Say if the calibration was made in another arithmetic than the network will run in."""
    if target == "openvino" and device != "openvino":
        return "This network is for OpenVINO. To run it there, calibrate with --device openvino."
    if target != "cuda" or device != "cpu":
        return None
    return (
        "A GPU runs this network in TF32, which moves scores a little. If your images are "
        "nearly identical, calibrate with --device cuda."
    )
