"""Judge each frame once, and play the results to any number of Monitors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.detection.study import Study
from benchmarks.grouping import as_calibrated
from benchmarks.streams.clips import Clips
from calibrate.assemble import assemble
from calibrate.features.camera import DRIFT, drift
from calibrate.features.copies import CHANGED, Plan, Quota, with_copies
from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import cross_fit
from runtime import Detector, Monitor
from runtime.arrays import Array
from runtime.calibration import Calibration
from runtime.engine.network import Network
from runtime.formats.calibration_file import dump_calibration
from runtime.scorers.ops import NUMPY
from runtime.verdict import Inspection

_RATE = 0.05


def calibrations(study: Study) -> Iterator[tuple[FitSet, Calibration]]:
    """Yield each draw's images and calibration, with its reasons and what streams need."""
    pool = np.arange(study.test_start or len(study.inliers))
    pixels = dict(enumerate(study.pixels(study.inlier_paths, pool)))
    quota = Quota(1, CHANGED.total * len(pool) // study.size)
    plan = Plan(changed=quota, changes=lambda _: {DRIFT: drift})
    inliers = with_copies(study.inliers, study.network, pixels, plan)
    for draw in study.draws():
        rows = draw.calibration_rows
        fit_set = as_calibrated(inliers.take(rows), study.layouts[rows])
        fitted = cross_fit(fit_set, ["fused"])["fused"]
        yield fit_set, assemble(fit_set, fitted, _RATE, study.network.hash)


@dataclass(frozen=True)
class Clip:
    """One object's frames, as the detector judged them."""

    frames: list[Inspection]
    p_values: Array
    latents: Array

    def take(self, rows: Array) -> Clip:
        return Clip([self.frames[row] for row in rows], self.p_values[rows], self.latents[rows])


@dataclass(frozen=True)
class Start:
    """An alarm's start. Its clip and its frame count from the end of the lead."""

    kind: str
    clip: int
    frame: int


class Replay:
    """A calibration, as a Detector that needs no further run of the network."""

    def __init__(self, network: Network, calibration: Calibration, folder: Path) -> None:
        (folder / "replay.npz").write_bytes(dump_calibration(calibration))
        self.detector, self._calibration = (
            Detector(network.path, folder / "replay.npz"),
            calibration,
        )

    def clips(self, clips: Clips) -> list[Clip]:
        """Return the clips with their verdicts."""
        judged = self._calibration.judge(NUMPY, clips.features)
        legend, no_pixels = self._calibration.legend(self.detector.classes), np.empty(0)
        frames = [
            legend.inspection(judged, row, _RATE, no_pixels) for row in range(len(clips.features))
        ]
        whole = Clip(frames, judged["p_value"], clips.features.latent)
        return [whole.take(rows) for rows in clips.rows]

    def run(self, clips: Sequence[Clip], every: int, lead: int = 0) -> tuple[list[Start], int]:
        """Return the alarms that a new Monitor starts after `lead` clips, and its count of scenes.

        After a lead, it stops at the first.
        """
        monitor, starts, scenes = Monitor(self.detector, every), [], 0
        number = -sum(len(clip.frames) for clip in clips[:lead])
        for place, clip in enumerate(clips, -lead):
            for frame in clip.frames:
                seen = monitor.add(frame, 0.0)
                scenes += seen.new_scene
                if seen.started and place >= 0:
                    starts.append(Start(seen.started.kind, place, number))
                    if lead:
                        return starts, scenes
                number += 1
        return starts, scenes
