"""The Monitor's delays and false alarms, beside k-of-n and alibi-detect's online MMD."""

import argparse
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.detection.study import Study, add_study_arguments, load_study
from benchmarks.streams import online_mmd
from benchmarks.streams.chart import plot_stream
from benchmarks.streams.clips import UNKNOWN, Footage, Material, make_material
from benchmarks.streams.k_of_n import allowed_settings
from benchmarks.streams.replay import Clip, Replay, calibrations
from benchmarks.table import Cell, Table
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.monitor import CAMERA, OUTLIERS

_IDLE_FRAMES = 10 * 60 * 30
# Each fault follows this many clean scenes. Unknown objects get this many scenes to be noticed.
_LEAD, _MIXED_SCENES, _UNKNOWN_SHARE = 20, 400, 0.2

Results = dict[tuple[str, str], list[float]]  # by row and column


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)
    add = parser.add_argument
    add("--every", type=int, nargs="+", default=[10_000, 1000], metavar="SCENES")
    add("--streams", type=int, default=9, metavar="N", help="of each kind, for each draw")
    add("--objects", type=int, default=200, metavar="N", help="in the clean video")
    add("--alibi-python", metavar="PYTHON", help="one with alibi-detect, for the last of --every")
    add("--plot", type=Path, metavar="FILE", help="one stream with its alarms")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    if not (args.near and args.test):
        raise InputError("Give --test and --near, the good and the unknown objects of the streams.")
    study = load_study(args, folder)
    yield from measure(study, make_material(study, args.objects), args, folder)


def measure(
    study: Study, material: Material, args: argparse.Namespace, folder: Path
) -> Iterator[Table]:
    """Yield two tables for each of --every."""
    clean: dict[int, Results] = defaultdict(lambda: defaultdict(list))
    delays: dict[int, Results] = defaultdict(lambda: defaultdict(list))
    for draw, (fit_set, calibration) in enumerate(calibrations(study)):
        replay = Replay(study.network, calibration, folder)
        for every in args.every:
            trial = _Trial(replay, every, args.streams, np.random.default_rng(draw))
            if args.alibi_python and draw == 0 and every == args.every[-1]:
                reference = fit_set.features.latent[fit_set.counted_rows]
                trial = replace(trial, mmd=_Mmd(args.alibi_python, reference, folder))
            for view, footage in material.views.items():
                trial.clean_streams(view, footage, clean[every])
                trial.faulty_streams(view, footage, delays[every])
            trial.still_views(material, clean[every], delays[every])
        if args.plot and draw == 0:
            plot_stream(args.plot, replay, material.views["video"], args.every[0])
    for every in args.every:
        yield Table(f"Clean streams, at one false alarm in {every}", _rows(clean[every]), digits=0)
        yield Table(f"Median delay in objects, at one in {every}", _rows(delays[every]))


def _rows(results: Results) -> dict[str, dict[str, Cell]]:
    rows: dict[str, dict[str, Cell]] = defaultdict(dict)
    for (row, column), values in results.items():
        summary = np.sum if "alarms" in column or "objects" in column else np.median
        rows[row][column] = float(np.mean(values) if column.endswith("%") else summary(values))
    return rows


@dataclass(frozen=True)
class _Mmd:
    python: str
    reference: Array
    folder: Path

    def first_alarms(self, streams: Sequence[Sequence[Clip]], every: int) -> list[int]:
        """For each stream, how many clips pass until it alarms, or one more than there are."""
        source, target = self.folder / "streams.npz", self.folder / "alarms.npy"
        latents: dict[str, Any] = {
            str(i): np.vstack([clip.latents for clip in stream]) for i, stream in enumerate(streams)
        }
        np.savez(source, reference=self.reference, every=every, **latents)
        subprocess.run([self.python, "-I", online_mmd.__file__, source, target], check=True)
        # Only independent images are given, so a frame is a clip.
        found = zip(np.load(target).tolist(), streams, strict=True)
        return [frame + 1 if frame >= 0 else len(stream) + 1 for frame, stream in found]


@dataclass(frozen=True)
class _Trial:
    """The streams of one calibration, at one rate of false alarms."""

    replay: Replay
    every: int
    streams: int
    random: np.random.Generator
    mmd: _Mmd | None = None

    def clean_streams(self, view: str, footage: Footage, results: Results) -> None:
        clips = self.replay.clips(footage.clean)
        # Where the frames' noise breaks the classifier, an alarm is not false.
        predicted = [clip.frames[0].verdict.label for clip in clips]
        results[view, "accuracy, %"].append(100 * float(np.mean(predicted == footage.labels)))
        for _ in range(self.streams):
            order = self.random.permutation(len(clips))
            ranks = self.random.permutation(footage.labels.max() + 1)[footage.labels]
            by_class = order[np.argsort(ranks[order], kind="stable")]
            for row, rows in ((view, order), (f"{view}, sorted by class", by_class)):
                starts, scenes = self.replay.run([clips[i] for i in rows], self.every)
                results[row, "objects"].append(len(rows))
                results[row, "objects, as counted"].append(scenes)
                results[row, "alarms"].append(len(starts))

    def faulty_streams(self, view: str, footage: Footage, results: Results) -> None:
        clean = self.replay.clips(footage.clean)
        settings = list(allowed_settings([clip.p_values for clip in clean], self.every))
        cases = self._cases(footage, clean)
        for fault, streams in cases.items():
            row, right_kind = f"{view}: {fault}", OUTLIERS if fault == UNKNOWN else CAMERA
            for stream in streams:
                starts, _ = self.replay.run(self._some(clean, _LEAD) + stream, self.every, _LEAD)
                results[row, "Monitor"].append(starts[0].clip + 1 if starts else len(stream) + 1)
                if starts:
                    results[row, "right kind, %"].append(100 * (starts[0].kind == right_kind))
            p_values = [[clip.p_values for clip in stream] for stream in streams]
            by_setting = [[setting.delay(own) for own in p_values] for setting in settings]
            results[row, "k of n"] += min(
                by_setting, key=lambda own: float(np.median(own)), default=[]
            )
        if self.mmd and view == "images":
            self._mmd_streams(self.mmd, clean, cases, results)

    def _mmd_streams(
        self, mmd: _Mmd, clean: list[Clip], cases: dict[str, list[list[Clip]]], results: Results
    ) -> None:
        cases = cases | {"clean": [self._some(clean, len(clean)) for _ in range(self.streams)]}
        found = iter(mmd.first_alarms([s for own in cases.values() for s in own], self.every))
        for fault, streams in cases.items():
            delays = [next(found) for _ in streams]
            if fault == "clean":
                results["images: clean", "MMD's objects"] += [min(d, len(clean)) for d in delays]
                results["images: clean", "MMD's alarms"] += [d <= len(clean) for d in delays]
            else:
                results[f"images: {fault}", "MMD"] += delays

    def still_views(self, material: Material, clean: Results, delays: Results) -> None:
        for view in self.replay.clips(material.idle):
            # Its frames differ only in their noise, so they can be shown in any order.
            frames = view.take(self.random.integers(len(view.p_values), size=_IDLE_FRAMES))
            starts, scenes = self.replay.run([frames], self.every)
            for column, count in (
                ("objects", 1),
                ("objects, as counted", scenes),
                ("alarms", len(starts)),
            ):
                clean["idle for ten minutes", column].append(count)
        lead = self.replay.clips(material.views["video"].clean)
        for view in self.replay.clips(material.covered):
            starts, _ = self.replay.run([*self._some(lead, _LEAD), view], self.every, _LEAD)
            row = "covered lens, in frames"
            delays[row, "Monitor"].append(starts[0].frame + 1 if starts else len(view.p_values) + 1)
            delays[row, "right kind, %"].append(100 * (bool(starts) and starts[0].kind == CAMERA))

    def _cases(self, footage: Footage, clean: list[Clip]) -> dict[str, list[list[Clip]]]:
        cases = {}
        for fault, variants in footage.faults.items():
            spoilt = [self.replay.clips(variant) for variant in variants]
            chosen = (spoilt[number % len(spoilt)] for number in range(self.streams))
            cases[fault] = [self._some(clips, len(clips)) for clips in chosen]
        unknown = self.replay.clips(footage.unknown)
        cases[UNKNOWN] = []
        for _ in range(self.streams):
            good, bad = (iter(self._some(own, _MIXED_SCENES)) for own in (clean, unknown))
            is_bad = self.random.random(_MIXED_SCENES) < _UNKNOWN_SHARE
            cases[UNKNOWN].append([next(bad if flag else good) for flag in is_bad])
        return cases

    def _some(self, clips: list[Clip], count: int) -> list[Clip]:
        """None comes again before all have been shown."""
        return [clips[index] for index in np.resize(self.random.permutation(len(clips)), count)]
