"""Use `--data` to settle what neither the user nor the file said about a model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from export.input_spec import InputSpec
from export.preprocessing.probe import Probe
from export.preprocessing.rivals import options_of
from export.preprocessing.sample import ImageSample
from export.preprocessing.search import SETTINGS, Outcome, search
from export.preprocessing.trials import Trials
from export.sources.source import Guesses

# Other layers are taken if their misfit is this many times lower, or they gain this many standard
# errors on the labels.
_CLEARLY, _CLEAR_GAIN = 1.3, 2.0
# No other activation could gain enough on this accuracy.
_NEARLY_PERFECT = 0.98


@dataclass(frozen=True)
class Draft:
    """A network with all its batch norms, exported under assumed settings."""

    content: bytes
    spec: InputSpec
    classes: list[str]
    guesses: Guesses


@dataclass(frozen=True)
class Found:
    """The options to export with, and by setting, the evidence for those that the data showed."""

    options: dict[str, Any]
    evidence: dict[str, str]
    # Whether the options give another network than the first draft.
    differs: bool


def find_from_data(
    draft_of: Callable[[str | None], Draft], sample: ImageSample, assumed: Collection[str]
) -> Found:
    """`draft_of` exports the model with this --arch, or with None, as it was first loaded."""
    first = draft_of(None)
    arch, evidence = None, {}
    trials = Trials(Probe(first.content), sample, first.classes)
    outcome = search(trials, first.spec, assumed, doubt=False)

    guesses = first.guesses
    if names := guesses.get("arch"):
        arch = names[0]
        for name in names[1:]:
            draft = draft_of(name)
            other = Trials(Probe(draft.content), sample, first.classes)
            # Another stem changes the size that fits, but a sibling architecture does not.
            fits_worse = other.misfit(outcome.spec) > trials.misfit(outcome.spec)
            if outcome.remembered is not None and fits_worse and "+" not in name:
                continue
            result = search(other, first.spec, assumed, doubt=False)
            if _is_better(trials, outcome, other, result):
                arch, trials, outcome, guesses = name, other, result, draft.guesses
        if outcome.remembered is not None:
            evidence["arch"] = f"batch norm fits, and no better as {_others(names, arch)}"
        elif trials.accuracy(outcome.spec) is not None:
            evidence["arch"] = f"the labels are predicted no better as {_others(names, arch)}"

    accuracy = trials.accuracy(outcome.spec) if "head" in guesses else None
    if accuracy is not None:
        choices = [name.rpartition("+")[2] for name in guesses["head"]]
        base = arch or guesses["head"][0].rpartition("+")[0]
        arch = f"{base}+{choices[0]}"
        for choice in choices[1:] if accuracy < _NEARLY_PERFECT else []:
            other = Trials(Probe(draft_of(f"{base}+{choice}").content), sample, first.classes)
            if trials.gain(outcome.spec, outcome.spec, other) > _CLEAR_GAIN:
                arch, trials = f"{base}+{choice}", other
        accuracy = trials.accuracy(outcome.spec) or 0
        evidence["head"] = f"accuracy is {accuracy:.0%}, and no higher with another activation"

    spec = outcome.spec
    options = {name: value for s in SETTINGS for name, value in options_of(s, spec).items()}
    if arch and evidence:
        options["arch"] = arch
    return Found(options, evidence | outcome.evidence, spec != first.spec or "arch" in options)


def _is_better(trials: Trials, outcome: Outcome, other: Trials, result: Outcome) -> bool:
    if outcome.remembered is None and result.remembered is None:
        return trials.gain(outcome.spec, result.spec, other) > _CLEAR_GAIN
    return _CLEARLY * (result.remembered or np.inf) < (outcome.remembered or np.inf)


def _others(names: list[str], taken: str) -> str:
    return " or ".join(name for name in names if name != taken)
