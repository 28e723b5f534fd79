"""The report's charts, as SVG. They hold no text of the user's.

Each is as wide as a phone's page, so that its text is never scaled down. Wider pages show two.
"""

import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrate.evaluation.measure import Evaluation, Outcome
from runtime.arrays import Array
from runtime.features import Features

_GOOD, _FLAGGED, _RIVAL = "#2563a8", "#d1600f", "#6b727c"
_INCHES, _BARS_BELOW, _BARS_ABOVE = 3.7, 16, 16


def score_histogram(scores: Array, good: Array, cutoff: float) -> bytes:
    """Draw these scores on the range of the `good` ones. The last bar holds all beyond it."""
    step = float(cutoff - good.min()) / _BARS_BELOW or 1.0
    places = np.clip(np.ceil((scores - cutoff) / step) - 1, -_BARS_BELOW, _BARS_ABOVE - 1)
    counts = np.bincount(places.astype(int) + _BARS_BELOW, minlength=_BARS_BELOW + _BARS_ABOVE)
    shares, middles = 100 * counts / len(scores), np.arange(-_BARS_BELOW, _BARS_ABOVE) + 0.5
    figure, axes = _chart(height=2.1)
    axes.bar(middles, shares, 0.9, color=np.where(middles > 0, _FLAGGED, _GOOD))
    axes.axvline(0, color="black", linestyle="--", linewidth=1)
    flagged = float(np.mean(scores > cutoff))
    axes.set_title(f"accepted: {1 - flagged:.1%}", loc="left", color=_GOOD, fontsize=10)
    axes.set_title(f"flagged: {flagged:.1%}", loc="right", color=_FLAGGED, fontsize=10)
    ticks = [-_BARS_BELOW + 2, 0, _BARS_ABOVE - 2]
    axes.set_xticks(ticks, ["typical", "threshold", "far out"])
    axes.tick_params(axis="x", length=0)
    axes.locator_params(axis="y", nbins=4, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.grid(axis="y", linewidth=0.4)
    return _svg(figure)


def caught_against_false_alarms(evaluation: Evaluation, name: str) -> bytes:
    """Draw the share of one set that each threshold catches, with its interval."""
    figure, axes = _chart(height=2.8)
    sides: dict[str, tuple[list[Outcome | None], str]] = {
        "oodgate": ([row.detector for row in evaluation.rates], _FLAGGED),
        "max-softmax": ([row.max_softmax for row in evaluation.rates], _RIVAL),
    }
    rates = [
        100 * (row.detector.false_alarms.share if row.detector.false_alarms else row.rate)
        for row in evaluation.rates
    ]
    for label, (outcomes, colour) in sides.items():
        if caught := [outcome.caught[name] for outcome in outcomes if outcome]:
            share, low, high = 100 * np.transpose([(c.share, c.low, c.high) for c in caught])
            axes.plot(rates, share, ".-", color=colour, label=label, clip_on=False)
            axes.fill_between(rates, low, high, color=colour, alpha=0.18, linewidth=0)
    in_use = rates[evaluation.rates.index(evaluation.chosen)]
    axes.axvline(in_use, color="black", linestyle="--", linewidth=1, label="in use")
    axes.set(xlabel="good images flagged", ylabel="outliers caught", ylim=(0, 100))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.grid(linewidth=0.4)
    _legend(figure)
    return _svg(figure)


def batch_norm_profile(good: Features[Array], outliers: Features[Array], name: str) -> bytes:
    """Draw the median of `bn_mean` or `bn_std` by layer, with the band from 5% to 95%."""
    figure, axes = _chart(height=2.4)
    for label, features, colour in (("good images", good, _GOOD), ("outliers", outliers, _FLAGGED)):
        if len(features):
            low, middle, high = np.percentile(features[name], [5, 50, 95], axis=0)
            layers = np.arange(1, len(middle) + 1)
            axes.plot(layers, middle, ".-", markersize=2, color=colour, label=label)
            axes.fill_between(layers, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.axhline(1 if name == "bn_std" else 0, color="black", linewidth=0.8, linestyle=":")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="layer", ylabel="spread" if name == "bn_std" else "mean")
    _legend(figure)
    return _svg(figure)


def _chart(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_INCHES, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return figure, axes


def _legend(figure: Figure) -> None:
    figure.legend(
        loc="outside upper center", ncols=3, frameon=False, handlelength=1.2, columnspacing=1
    )


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "oodgate"}):  # for a repeatable file
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
