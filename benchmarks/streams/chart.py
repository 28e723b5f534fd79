"""Draw one video with its flagged frames and its alarms."""

from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.streams.clips import Footage
from benchmarks.streams.replay import Replay
from runtime import Monitor

_FRAMES_A_MINUTE = 30 * 60
_COLOURS = {"camera": "#7a3fa0", "outliers": "#d1600f"}


def plot_stream(path: Path, replay: Replay, video: Footage, every: int) -> None:
    """The stream is clean, then has dirt on the lens, and later one unknown object in five."""
    random = np.random.default_rng(0)
    clean, unknown, dirty = (
        [clips[i] for i in random.permutation(len(clips))]
        for clips in map(replay.clips, (video.clean, video.unknown, video.faults["blot"][0]))
    )
    mixed = [unknown[i // 5 % len(unknown)] if i % 5 == 0 else c for i, c in enumerate(clean)]
    parts = [("clean", clean[:70]), ("dirty lens", dirty), ("clean", clean[70:])]
    parts += [("one object in five is unknown", mixed), ("clean", clean[::-1])]
    monitor = Monitor(replay.detector, every)
    seen = [monitor.add(frame) for _, clips in parts for clip in clips for frame in clip.frames]
    minutes = np.arange(len(seen)) / _FRAMES_A_MINUTE

    figure = Figure(figsize=(8.5, 2.5), layout="constrained")
    axes = figure.subplots()
    start = 0.0
    for name, clips in parts:
        length = sum(len(clip.frames) for clip in clips) / _FRAMES_A_MINUTE
        axes.barh(2, length, 0.5, start, color="#e8ebef" if name == "clean" else "#9aa1ab")
        axes.text(start + length / 2, 2.32, "" if name == "clean" else name, ha="center")
        start += length
    axes.vlines(minutes[[s.verdict.is_ood for s in seen]], 0.75, 1.25, "#2563a8", linewidth=0.3)
    for alarm, run in groupby(zip(seen, minutes, strict=True), key=lambda pair: pair[0].alarm):
        if alarm:
            times, colour = [minute for _, minute in run], _COLOURS[alarm.kind]
            axes.barh(0, times[-1] - times[0], 0.5, times[0], color=colour)
            axes.text(times[0], 0.32, f"{alarm.kind}: {alarm.reason}", color=colour)
    axes.set_yticks([2, 1, 0], ["the stream", "flagged frames", "alarms"])
    axes.set(xlabel="minutes", xlim=(0, start), ylim=(-0.4, 2.7))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)
