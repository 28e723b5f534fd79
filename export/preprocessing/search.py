"""Find the preprocessing that a network was trained with, from typical images.

Batch norm that was trained on such images decides, since its misfit is then tiny at the right
settings. A frozen backbone remembers other images, and shows gross errors only. There, and without
batch norm, labels decide. They never decide the size, since accuracy can rise at a
wrong one.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from export.input_spec import InputSpec
from export.preprocessing.best_fit import best_fit
from export.preprocessing.predictions import judge_channel_order, judge_normalisation, judge_resize
from export.preprocessing.rivals import options_of, plain_rivals, taking, with_recipe
from export.preprocessing.trials import CLEAR_LOSS, Trials, times_better

SETTINGS = ("normalisation", "size", "bgr", "resize", "interpolation")

# Stated settings are not questioned below this misfit.
_PLAUSIBLE = 0.1
# How many times better another value must fit, to replace an assumed one and a stated one.
# Augmentation alone can make CIFAR's std fit 1.8 times better than the true one, ImageNet's.
_CLEARLY, _FOR_A_NORMALISATION, _CONTRADICTS = 1.5, 2.5, 4.0
_FOR_A_RESIZE = 1.2
FEWEST_IMAGES = 16


@dataclass
class Outcome:
    """The best settings, and by setting, the evidence for those that the images could tell."""

    spec: InputSpec
    evidence: dict[str, str] = field(default_factory=dict)
    # The misfit, if batch norm remembers such images.
    remembered: float | None = None

    def changed_from(self, start: InputSpec) -> list[str]:
        return [s for s in SETTINGS if options_of(s, self.spec) != options_of(s, start)]


def search(trials: Trials, start: InputSpec, assumed: Collection[str], doubt: bool) -> Outcome:
    """Search the `assumed` settings.

    With `doubt`, as at calibration, the others are searched too if they fit badly, and of the
    settings that stay as they are, only the size gets evidence from batch norm.
    """
    outcome = Outcome(start)
    if len(trials.sample.images) < FEWEST_IMAGES:
        return outcome
    if trials.probe.sees_channels:
        outcome = _by_batch_norm(trials, start, assumed, doubt)
    for setting in ("normalisation", "bgr", "resize"):
        if setting in outcome.evidence or not (doubt or setting in assumed):
            continue
        finding = None
        if setting == "bgr":
            finding = judge_channel_order(trials, outcome.spec)
        elif setting == "resize":
            finding = judge_resize(trials, outcome.spec) if setting in assumed else None
        elif outcome.remembered is None:
            finding = judge_normalisation(trials, outcome.spec, setting in assumed)
        if finding:
            outcome.spec, outcome.evidence[setting] = finding
    return outcome


def _by_batch_norm(
    trials: Trials, start: InputSpec, assumed: Collection[str], doubt: bool
) -> Outcome:
    # Softer or sharper images than in training also prefer another filter, which refutes nothing.
    possible = [setting for setting in SETTINGS if setting != "interpolation" or not doubt]
    searched = [setting for setting in possible if setting in assumed]
    # Whoever chose another size than the library's did not use its crop and filter either.
    plain = start
    if "size" in assumed and "resize" in assumed:
        plain = with_recipe(plain, crop_fraction=1.0)
    if "size" in assumed and "interpolation" in assumed:
        plain = with_recipe(plain, interpolation="bilinear")

    best = best_fit(trials, plain, searched)
    if doubt and trials.misfit(best) > _PLAUSIBLE and trials.fit(best) > _PLAUSIBLE:
        searched = possible
        best = best_fit(trials, plain, searched)
    if trials.remembered(best) is None:
        return Outcome(start)
    outcome = _keep_clear_changes(trials, plain, best, searched, assumed)
    if outcome.remembered is not None:
        _confirm(trials, outcome, [s for s in searched if s == "size" or not doubt])
    if "size" not in outcome.changed_from(start):
        for setting in {"resize", "interpolation"} - outcome.evidence.keys():
            outcome.spec = taking(setting, outcome.spec, start)
    return outcome


def _keep_clear_changes(
    trials: Trials, start: InputSpec, best: InputSpec, searched: list[str], assumed: Collection[str]
) -> Outcome:
    """Undo each change that makes little difference, or that the labels speak against."""
    evidence = {}
    for setting in reversed(searched):
        undone = taking(setting, best, start)
        if setting == "bgr" and "normalisation" not in searched:  # a swap may have reversed it
            undone = taking("normalisation", undone, start)
        if undone == best:
            continue
        needed = _FOR_A_NORMALISATION if setting == "normalisation" else _CLEARLY
        factor = trials.margin(best, undone)
        if setting == "resize" and "size" in assumed:
            # Each way to resize has its own best size, and nothing speaks for the assumed one.
            factor = trials.margin(best, best_fit(trials, undone, ["size"]))
            needed = _FOR_A_RESIZE
        clear = factor >= (needed if setting in assumed else _CONTRADICTS)
        if clear and (setting == "size" or trials.gain(undone, best) > CLEAR_LOSS):
            evidence[setting] = times_better(factor, "before")
        else:
            best = undone
    return Outcome(best, evidence, trials.remembered(best))


def _confirm(trials: Trials, outcome: Outcome, settings: list[str]) -> None:
    """Add the evidence for those of the settings that stayed as they were."""
    spec = outcome.spec
    for setting in settings:
        rivals = plain_rivals(setting, spec, trials.sample)
        if not rivals or setting in outcome.evidence:
            continue
        if setting == "size":
            # No other size was clearly better, which counts only if the network ran at them.
            if 1 < (factor := trials.margin(spec, rivals[0])) < np.inf:
                outcome.evidence[setting] = times_better(factor, "when far smaller")
        elif (factor := min(map(trials.glance, rivals)) / trials.glance(spec)) > _CLEARLY:
            outcome.evidence[setting] = times_better(factor, "otherwise")
