"""A calibration's result and an evaluation, as lines for the terminal."""

from collections.abc import Iterator, Sequence

from calibrate.checks.rates import Rate
from calibrate.evaluation.changes import Change
from calibrate.evaluation.measure import Evaluation, Outcome
from calibrate.result import Calibrated
from runtime.cli.rows import printable

_MOST_NAMED = 20
_LABEL_WIDTH = 14


def calibration_lines(result: Calibrated) -> Iterator[str]:
    """Yield what a new calibration has to say, with its evaluation if it has one."""
    yield from _labelled("WARNING", result.problems)
    yield from _labelled("skipped", result.skipped)
    yield from _labelled("set aside", result.set_aside[:_MOST_NAMED])
    if (more := len(result.set_aside) - _MOST_NAMED) > 0:
        yield from _labelled("", [f"and {more} more, which the report names"])
    images = f"{result.images} images"
    if result.scenes < result.images:
        images += f", about {result.scenes} distinct scenes"
    images += "; no labels" if result.accuracy is None else f"; accuracy {result.accuracy:.1%}"
    if result.accepted:
        images += f"; and on {result.accepted} from --accept"
    yield from _labelled("fitted", [f"{result.scorer} on {images}"])
    yield from _labelled("false alarms", [f"expect {result.expected_false_alarms},"])
    yield from _labelled("", ["if the network was not trained on these images"])
    if checked := result.checked_false_alarms:
        yield from _labelled("checked", [f"{checked} on {checked.count} separate images"])
    for name, rate in result.detected.get(result.scorer, {}).items():
        yield from _labelled("detected", [f"{rate} of {name}, each when held out"])
    yield from _labelled("note", result.notes)
    if result.evaluation:
        yield from _tables(result.evaluation)
    if result.changes:
        yield from _changes(result.changes)
    yield f"\nWrote {result.calibration}, {result.standalone} and the report, {result.report}."


def evaluation_lines(evaluation: Evaluation) -> Iterator[str]:
    """Yield what the check of an existing calibration has to say."""
    yield from _labelled("WARNING", evaluation.problems)
    yield from _labelled("skipped", evaluation.skipped)
    yield from _labelled("note", evaluation.notes)
    if rate := evaluation.chosen.detector.false_alarms:
        yield f"False alarms on {rate.count} images: {rate}"
    yield from _tables(evaluation)


def _tables(evaluation: Evaluation) -> Iterator[str]:
    chosen = evaluation.chosen.detector
    rows = [["At the rate", *(f"{100 * row.rate:g}%" for row in evaluation.rates)]]
    rows[0][1 + evaluation.rates.index(evaluation.chosen)] += " (in use)"
    ours = [row.detector for row in evaluation.rates]
    theirs = [row.max_softmax for row in evaluation.rates if row.max_softmax]

    def add(title: str, rates: Sequence[Rate | None]) -> None:
        if any(rates):
            rows.append([title, *map(_cell, rates)])

    def accuracies(outcomes: Sequence[Outcome]) -> list[Rate | None]:
        return [outcome.accuracy for outcome in outcomes]

    if chosen.false_alarms:
        add(f"false alarms, of {chosen.false_alarms.count}", [o.false_alarms for o in ours])
    for name, rate in chosen.caught.items():
        add(f"caught {name}, of {rate.count}", [outcome.caught[name] for outcome in ours])
        add("  by max-softmax", [outcome.caught[name] for outcome in theirs])
    add("accuracy on accepted", accuracies(ours))
    add("  by max-softmax", accuracies(theirs))
    yield ""
    yield from _aligned(rows)
    yield "Figures are percent, with their 95% interval."
    if theirs:
        yield "Max-softmax flags the least confident images, up to the same false alarms."
    else:
        yield "Add --check, to measure false alarms and to compare with max-softmax."
    if evaluation.accuracy:
        yield f"Accuracy on all good images is {evaluation.accuracy.share:.1%}."
    if evaluation.by_class:
        worst = list(evaluation.by_class.items())[:_MOST_NAMED]
        title = "Class" if len(worst) == len(evaluation.by_class) else f"The worst {len(worst)}"
        lines = [[name, str(rate.count), _cell(rate)] for name, rate in worst]
        yield ""
        yield from _aligned([[title, "images", "false alarms"], *lines])


def _changes(changes: list[Change]) -> Iterator[str]:
    rows = [["Flagged, against the calibration replaced", "images", "before", "now"]]
    for change in changes:
        name = f"{change.name} (learnt from)" if change.learnt_from else change.name
        shares = (f"{n} ({n / change.images:.1%})" for n in (change.before, change.now))
        rows.append([name, str(change.images), *shares])
    yield ""
    yield from _aligned(rows)
    if all(change.learnt_from for change in changes):
        yield "Add --check and --check-ood, to see what changed on other images than these."


def _cell(rate: Rate | None) -> str:
    if rate is None:
        return "none"
    return f"{100 * rate.share:.1f} ({100 * rate.low:.0f}-{100 * rate.high:.0f})"


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for title, *rest in cells:
        yield "  ".join([title.ljust(first), *map(str.rjust, rest, widths, strict=True)])


def _labelled(label: str, texts: Sequence[str]) -> Iterator[str]:
    return (f"{label:<{_LABEL_WIDTH}}{printable(text)}" for text in texts)
