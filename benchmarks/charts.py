"""The benchmarks' charts."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def plot_sizes(path: Path, curves: Mapping[str, Mapping[str, float]]) -> None:
    """Mean FPR95 by scorer, then by calibration size."""
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        sizes = list(map(int, curve))
        style = "--" if name.startswith("pytorch-ood") else "-"
        width = 3 if name == "fused" else 1.3
        axes.plot(sizes, list(curve.values()), style, marker=".", linewidth=width, label=name)
    axes.set(xscale="log", xlabel="calibration images", ylabel="outliers missed (mean FPR95, %)")
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def plot_latency(path: Path, ratios: Mapping[str, Mapping[str, float]], hardware: str) -> None:
    """Time as a multiple of the bare classifier's, by model and then by method."""
    # A model lacks the methods that it refuses, so the fullest row gives the order.
    fullest_first = sorted(ratios.values(), key=len, reverse=True)
    methods = list(dict.fromkeys(name for row in fullest_first for name in row))
    figure = Figure(
        figsize=(2.4 + 1.55 * max(len(ratios), 3), 1.2 + 0.33 * len(methods)), layout="constrained"
    )
    panels = figure.subplots(1, len(ratios), sharey=True, squeeze=False)[0]
    colours = ["#2563a8" if name.startswith("Detector") else "#a4a9b1" for name in methods]
    for axes, (model, row) in zip(panels, ratios.items(), strict=True):
        values = [row.get(name, 0) for name in methods]
        labels = [f"{value:.2f}" if value else "" for value in values]
        axes.bar_label(axes.barh(methods, values, color=colours), labels, padding=2, fontsize=8)
        axes.set(xlim=(0, 1.4 * max(values)), xticks=[], ylim=(len(methods) - 0.4, -0.6))
        axes.set_title(model, fontsize=9, loc="left")
        axes.tick_params(axis="y", labelsize=9, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"Time as a multiple of the bare classifier's. {hardware}", fontsize=9)
    figure.savefig(path, dpi=120)
