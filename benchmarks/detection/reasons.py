"""How often a flagged frame gets the right reason."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

from benchmarks.detection.study import add_study_arguments, load_study
from benchmarks.streams.footage import Random, as_bytes, with_sensor_noise
from benchmarks.streams.replay import calibrations
from benchmarks.table import Table
from calibrate.methods.temperatures import spread_rows
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.scorers.ops import NUMPY

_IMAGES = 200


def _convolved(image: Array, kernel: Array) -> Array:
    margin = len(kernel) // 2
    padded = np.pad(image, [(margin, margin), (margin, margin), (0, 0)], "reflect")
    return as_bytes(signal.fftconvolve(padded, (kernel / kernel.sum())[..., None], "valid"))


def _out_of_focus(image: Array, random: Random) -> Array:
    radius = max(2, round(len(image) * random.uniform(0.04, 0.08)))
    return _convolved(
        image, np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    )


def _shaken(image: Array, random: Random) -> Array:
    line = np.zeros([round(len(image) * random.uniform(0.12, 0.2)) | 1] * 2)
    line[len(line) // 2] = 1
    return _convolved(image, ndimage.rotate(line, random.uniform(0, 180), reshape=False, order=1))


def _speckled(image: Array, random: Random) -> Array:
    chance = random.random((*image.shape[:2], 1))
    return as_bytes(np.select([chance < 0.04, chance > 0.96], [0, 255], image.astype(int)))


# By the right reason. None of this is the code that calibration spoils its copies with.
_FAULTS: dict[str, list[Callable[[Array, Random], Array]]] = {
    "blurred": [
        _out_of_focus,
        _shaken,
        lambda x, random: with_sensor_noise(_out_of_focus(x, random), random),
    ],
    "dark": [
        lambda x, random: as_bytes(x * random.uniform(0.1, 0.25)),
        lambda x, random: with_sensor_noise(x * 0.15, random),
    ],
    "blank": [
        lambda x, random: np.full_like(x, random.choice([0, 128, 255])),
        lambda x, random: with_sensor_noise(x * 0 + random.uniform(20, 235, x.shape[2]), random),
    ],
    "noisy": [
        lambda x, random: as_bytes(x + random.normal(0, random.uniform(25, 50), x.shape)),
        lambda x, random: as_bytes(random.poisson(x / 12) * 12),
        _speckled,
    ],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_study_arguments(parser)


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    if not args.test:
        raise InputError("Give --test, the good images to spoil.")
    study, random = load_study(args, folder), np.random.default_rng(0)
    test = np.arange(study.test_start or 0, len(study.inliers))
    good = study.pixels(study.inlier_paths, test[spread_rows(len(test), _IMAGES)])
    sets = {
        reason: study.network.features([spoil(x, random) for spoil in ways for x in good])
        for reason, ways in _FAULTS.items()
    }
    sets |= {name: study.outliers[name] for name in study.near}
    given: dict[str, list[str]] = defaultdict(list)
    for _, calibration in calibrations(study):
        texts = np.array(calibration.reasons.texts if calibration.reasons else ())
        for name, features in sets.items():
            judged = calibration.judge(NUMPY, features)
            flagged = judged["p_value"] <= calibration.false_alarm_rate
            given[name] += texts[judged["reason"][flagged]].tolist()
    rows = {
        name: {"flagged": len(own)} | {r: 100 * own.count(r) / (len(own) or 1) for r in _FAULTS}
        for name, own in given.items()
    }
    yield Table(f"Percent of flagged frames with each reason, over {args.draws} draws", rows)
