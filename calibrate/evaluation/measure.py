"""Count false alarms, outliers caught and accuracy, at several false-alarm rates."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from calibrate.checks import findings
from calibrate.checks.rates import Rate, rates_by_label
from calibrate.evaluation.checked import Checked, CheckedSet
from runtime.arrays import Array
from runtime.calibration import Calibration
from runtime.scorers import Scorer, score_all
from runtime.scorers.softmax import MaxSoftmax
from runtime.thresholds.threshold import inputs_needed

# These are tried beside the calibration's own rate, where it has enough scenes for them.
_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Outcome:
    """What one threshold does. Without --check, only `caught` is measured.

    caught: the share that it flags of each --check-ood set.
    accuracy: the classifier's, on the labelled good images that it accepts.
    """

    false_alarms: Rate | None
    caught: dict[str, Rate]
    accuracy: Rate | None


@dataclass(frozen=True)
class AtRate:
    """The detector at one false-alarm rate, and max-softmax with just as many false alarms."""

    rate: float
    detector: Outcome
    max_softmax: Outcome | None


@dataclass(frozen=True)
class Evaluation:
    """A calibration, measured on images that it has not learnt from.

    accuracy: the classifier's, on all labelled good images.
    by_class: the false alarms at `false_alarm_rate`. An unlabelled image counts as predicted.
    problems: the reasons not to ship.
    """

    false_alarm_rate: float
    rates: list[AtRate]
    accuracy: Rate | None
    by_class: dict[str, Rate]
    problems: list[str]
    notes: list[str]
    skipped: list[str]

    @property
    def chosen(self) -> AtRate:
        """The row of the calibration's own false-alarm rate."""
        return next(row for row in self.rates if row.rate == self.false_alarm_rate)

    def to_json(self) -> bytes:
        """Return every field, with shares from 0 to 1."""
        return json.dumps(asdict(self), indent=1).encode()


def measure(calibration: Calibration, checked: Checked, classes: Sequence[str]) -> Evaluation:
    """Return the evaluation of `calibration`, which this leaves as it is."""
    own, threshold = calibration.false_alarm_rate, calibration.threshold
    rates = sorted({own, *(rate for rate in _RATES if inputs_needed(rate) <= threshold.scenes)})
    ours, softmax = _Scores(calibration.scorer, checked), _Scores(MaxSoftmax(), checked)

    rows = []
    for rate in rates:
        rival = None
        if checked.good:
            rival = softmax.with_false_alarms(int(threshold.flags(ours.good, rate).sum()))
        rows.append(AtRate(rate, ours.outcome(partial(threshold.flags, rate=rate)), rival))

    by_class, accuracy = {}, None
    if checked.good:
        predicted = checked.good.features.logits.argmax(axis=1)
        labels = np.where(checked.classes >= 0, checked.classes, predicted)
        by_number = rates_by_label(threshold.flags(ours.good, own), labels, checked.good.scenes)
        by_class = {classes[number]: rate for number, rate in by_number.items()}
        accuracy = ours.accuracy(np.ones(len(labels), bool))
    outcome = rows[rates.index(own)].detector
    chance = outcome.false_alarms.share if outcome.false_alarms else own
    problems = findings.excess_alarms(own, outcome.false_alarms)
    problems += findings.at_chance(chance, outcome.caught)
    notes = [*checked.notes, *findings.too_few_alarms(own, outcome.false_alarms)]
    return Evaluation(own, rows, accuracy, by_class, problems, notes, checked.skipped)


class _Scores:
    """One scorer's scores of every checked set."""

    def __init__(self, scorer: Scorer, checked: Checked) -> None:
        self._checked = checked
        self.good = score_all(scorer, checked.good.features) if checked.good else np.empty(0)
        self._outliers = {
            name: score_all(scorer, item.features) for name, item in checked.outliers.items()
        }

    def outcome(self, flags: Callable[[Array], Array]) -> Outcome:
        sets, good = self._checked.outliers, self._checked.good
        caught = {name: _share(flags(self._outliers[name]), sets[name]) for name in sets}
        if good is None:
            return Outcome(None, caught, None)
        return Outcome(_share(flags(self.good), good), caught, self.accuracy(~flags(self.good)))

    def with_false_alarms(self, count: int) -> Outcome:
        """The outcome of the lowest threshold that flags at most `count` of the good images."""
        cutoff = np.append(-np.inf, np.sort(self.good))[-1 - count]
        return self.outcome(lambda scores: scores > cutoff)

    def accuracy(self, accepted: Array) -> Rate | None:
        good, classes = self._checked.good, self._checked.classes
        rows = accepted & (classes >= 0)
        if good is None or not rows.any():
            return None
        right = good.features.logits[rows].argmax(axis=1) == classes[rows]
        return Rate.of(right, len(np.unique(good.scenes[rows])))


def _share(flags: Array, images: CheckedSet) -> Rate:
    """The interval counts the set's scenes, not its frames."""
    return Rate.of(flags, len(np.unique(images.scenes)))
