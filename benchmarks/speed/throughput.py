"""Each command's time and memory, beside the decoding and inference that it cannot avoid."""

import argparse
import math
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from benchmarks.speed.process import Measured, run_module
from benchmarks.speed.timing import best_time, processor, seconds
from benchmarks.subject import add_model_arguments, load_subject
from benchmarks.table import Cell, Table
from calibrate.features.camera import harmless_changes
from calibrate.features.copies import CHANGED, CORRUPTED, JITTERED
from calibrate.features.lean import without_statistics
from runtime import Detector
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.inputs.data import open_data
from runtime.inputs.pixels import to_picture
from runtime.system.cores import cores
from runtime.system.files import ood_file

Rows = dict[str, dict[str, Cell]]
_OUTLIERS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("--images", type=Path, nargs="+", required=True, help="distinct images, taken in turn")
    add("--calibrate", type=int, nargs="+", default=[500, 2000], metavar="N")
    add("--score", type=int, nargs="+", default=[2000, 20000], metavar="N")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    network = Network(load_subject(args, folder, args.images[0]).path, ONE_THREAD)
    samples = chain.from_iterable(open_data(data).samples for data in args.images)
    images = [network.recipe.prepare(s.source) for s in islice(samples, max(args.calibrate))]
    rows = {"export": _row(run_module("export", args.model, "-o", folder / "timed.onnx"))}
    files = _saved(images, folder / "images")
    rows |= _calibrating(network, images, files, args.calibrate, folder)
    rows |= _scoring(network, images, files, args.score, folder)
    rows |= _in_python(network, images)
    yield Table(f"{Path(args.model).name} on {cores()} cores of {processor()}", rows, digits=3)


def _calibrating(
    network: Network, images: list[Array], files: list[Path], counts: list[int], folder: Path
) -> Rows:
    """The calibration that stays is the last and largest, without --ood."""
    infer, infer_copy = (_inference(own, images) for own in (network, without_statistics(network)))
    each = _decoding(network, files) + infer
    rows: Rows = {}
    for count in sorted({min(count, len(files)) for count in counts}):
        data, copies = (
            _linked(files, count, folder / f"calibrate {count}"),
            _copies(count, images[0]),
        )
        if not rows:
            outliers = _saved([255 - image for image in images[:_OUTLIERS]], folder / "inverted")
            done = run_module("calibrate", network.path, data, "--ood", outliers[0].parent)
            floor = (count + len(outliers)) * each + copies * infer
            rows[f"calibrate {count}, with {len(outliers)} as --ood"] = _row(done, floor)
        done = run_module("calibrate", network.path, data)
        rows[f"calibrate {count}"] = _row(done, count * each + copies * infer_copy)
    return rows


def _scoring(
    network: Network, images: list[Array], files: list[Path], counts: list[int], folder: Path
) -> Rows:
    standalone, rows = ood_file(network.path, "onnx"), {}
    infer = _inference(without_statistics(network), images)
    large = _saved([_mosaic(images, 4000, 3000)], folder / "large")
    for name, sources, count in (
        *((f"score {count}", files, count) for count in counts),
        ("score 200 JPEGs of 12 megapixels", large * 5, 200),
    ):
        done = run_module("runtime", standalone, _linked(sources, count, folder / name))
        rows[name] = _row(done, count * (_decoding(network, sources) + infer))
    rows["first verdict"] = _row(run_module("runtime", standalone, files[0]))
    rows["first verdict, NAME.onnx"] = _row(run_module("runtime", network.path, files[0]))
    return rows


def _in_python(network: Network, images: list[Array]) -> Rows:
    detector, rows = Detector(ood_file(network.path, "onnx")), {}
    infer = _inference(without_statistics(network), images)
    for count in (8, 512):
        batch = np.stack(images[:count])
        taken = Measured(best_time(partial(detector.detect_batch, batch)), np.nan)
        rows[f"detect_batch of {len(batch)}"] = _row(taken, len(batch) * infer)
    frame = _mosaic(images, 1920, 1080)
    for name, image in (("an array of its size", images[0]), ("a 1080p array", frame)):
        rows[f"detect {name}"] = _row(Measured(best_time(partial(detector.detect, image)), np.nan))
    return rows


def _saved(images: list[Array], folder: Path) -> list[Path]:
    folder.mkdir()
    files = [folder / f"{i}.jpg" for i in range(len(images))]
    for image, file in zip(images, files, strict=True):
        to_picture(image).save(file, quality=92)
    return files


def _decoding(network: Network, files: list[Path]) -> float:
    """Seconds an image on one core, shared perfectly between the cores."""
    some = files[:200]
    return seconds(lambda: [network.recipe.prepare(file) for file in some]) / len(some) / cores()


def _inference(network: Network, images: list[Array]) -> float:
    """The same, for running the network."""
    sample = images[:50]
    return min(seconds(partial(network.features, sample)) for _ in range(2)) / len(sample) / cores()


def _row(done: Measured, floor: float | None = None) -> dict[str, Cell]:
    row: dict[str, Cell] = {"seconds": done.seconds}
    row |= {} if np.isnan(done.megabytes) else {"peak MB": round(done.megabytes)}
    return row | ({"floor, s": floor, "x floor": done.seconds / floor} if floor else {})


def _copies(count: int, image: Array) -> int:
    sizes = [min(count * quota.each, quota.total) for quota in (JITTERED, CORRUPTED, CHANGED)]
    return sizes[0] + sizes[1] + sizes[2] * len(harmless_changes(image))


def _mosaic(images: list[Array], width: int, height: int) -> Array:
    """A large image with the detail of real photos, which sets a JPEG's decoding time."""
    down, across = math.ceil(height / images[0].shape[0]), math.ceil(width / images[0].shape[1])
    index = np.arange(down * across).reshape(down, across)
    whole = np.vstack([np.hstack([images[i % len(images)] for i in row]) for row in index])
    return np.ascontiguousarray(whole[:height, :width])


def _linked(files: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for i in range(count):
        os.link(files[i % len(files)], folder / f"{i}.jpg")
    return folder
