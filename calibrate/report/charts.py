"""The report's charts, as SVG. They hold no text of the user's."""

import io

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from runtime.arrays import Array
from runtime.features import Features

_COLOURS = {"calibration images": "#2563a8", "corrupted copies": "#8a8f98", "outliers": "#d1600f"}


def score_histograms(scores: dict[str, Array], cutoff: float) -> bytes:
    """Draw each group's scores. The first sets the range, and the last bin holds all beyond it."""
    inliers = next(iter(scores.values()))
    low, spread = float(inliers.min()), float(cutoff - inliers.min()) or 1.0
    highest = max(float(group.max()) for group in scores.values() if len(group))
    edges = np.linspace(low, max(min(highest, cutoff + 1.5 * spread), cutoff + 0.05 * spread), 51)
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    axes = figure.subplots()
    for name, group in scores.items():
        if len(group):
            shares = 100 * np.histogram(np.clip(group, low, edges[-1]), edges)[0] / len(group)
            axes.stairs(shares, edges, fill=True, alpha=0.55, color=_COLOURS[name], label=name)
    axes.axvline(cutoff, color="black", linestyle="--", label="threshold")
    axes.set_xlabel("score (the last bar holds all higher scores)")
    axes.set_ylabel("% of images")
    axes.set_yscale("symlog", linthresh=10, linscale=2)
    axes.yaxis.set_major_formatter("{x:g}")
    return _svg(figure)


def batch_norm_profile(groups: dict[str, Features[Array]]) -> bytes:
    """Draw each group's median statistics by layer, with the band from 5% to 95%."""
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    for axes, field, expected in zip(
        figure.subplots(1, 2), ("bn_mean", "bn_std"), (0, 1), strict=True
    ):
        for name, features in groups.items():
            if len(features):
                low, middle, high = np.percentile(features[field], [5, 50, 95], axis=0)
                layers = np.arange(1, len(middle) + 1)
                axes.plot(layers, middle, ".-", markersize=2, color=_COLOURS[name], label=name)
                axes.fill_between(layers, low, high, color=_COLOURS[name], alpha=0.2, linewidth=0)
        axes.axhline(expected, color="black", linewidth=0.8, linestyle=":")
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="layer", ylabel=field)
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "oodgate"}):  # for a repeatable file
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
