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
from benchmarks.speed.timing import processor, seconds
from benchmarks.subject import add_model_arguments, load_subject
from benchmarks.table import Cell, Table
from calibrate.features.camera import harmless_changes
from calibrate.features.copies import CHANGED, CORRUPTED, JITTERED
from runtime import Detector
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.inputs.data import open_data
from runtime.inputs.pixels import to_picture
from runtime.system.cores import cores
from runtime.system.files import companion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("--images", type=Path, nargs="+", required=True, help="distinct images, taken in turn")
    add("--calibrate", type=int, nargs="+", default=[500, 2000], metavar="N")
    add("--score", type=int, nargs="+", default=[2000, 20000], metavar="N")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    path = load_subject(args, folder, args.images[0]).path
    network = Network(path, ONE_THREAD)
    samples = chain.from_iterable(open_data(data).samples for data in args.images)
    images = [network.recipe.prepare(s.source) for s in islice(samples, max(args.calibrate))]
    files = [folder / f"{i}.jpg" for i in range(len(images))]
    for image, file in zip(images, files, strict=True):
        to_picture(image).save(file, quality=95)
    large = folder / "large.jpg"
    to_picture(_mosaic(images)).save(large, quality=90)

    # Seconds an image on one core, shared perfectly between the cores.
    sample = images[:200]
    infer = (
        min(seconds(partial(network.features, sample)) for _ in range(2)) / len(sample) / cores()
    )

    def decode(some: list[Path]) -> float:
        return (
            seconds(lambda: [network.recipe.prepare(file) for file in some]) / len(some) / cores()
        )

    rows = {"export": _row(run_module("export", args.model, "-o", folder / "timed.onnx"))}
    for count in sorted({min(count, len(files)) for count in args.calibrate}):
        floor = count * decode(files[:200]) + (count + _copies(count, images[0])) * infer
        done = run_module("calibrate", path, _linked(files, count, folder / f"calibrate {count}"))
        rows[f"calibrate {count}"] = _row(done, floor)
    for name, sources, count in (
        *((f"score {count}", files, count) for count in args.score),
        ("score 200 JPEGs of 12 megapixels", [large] * 5, 200),
    ):
        done = run_module("runtime", path, _linked(sources, count, folder / name))
        rows[name] = _row(done, count * (decode(sources[:200]) + infer))
    for name, file in (
        ("first verdict", path),
        ("first verdict, standalone", companion(path, "onnx")),
    ):
        rows[name] = _row(run_module("runtime", file, files[0]))
    detector = Detector(path)
    for count in (8, 512):
        batch = np.stack(images[:count])
        taken = min(seconds(partial(detector.detect_batch, batch)) for _ in range(2))
        rows[f"detect_batch of {len(batch)}"] = _row(Measured(taken, np.nan), len(batch) * infer)
    yield Table(f"{Path(args.model).name} on {cores()} cores of {processor()}", rows, digits=2)


def _row(done: Measured, floor: float | None = None) -> dict[str, Cell]:
    row: dict[str, Cell] = {"seconds": done.seconds}
    row |= {} if np.isnan(done.megabytes) else {"peak MB": round(done.megabytes)}
    return row | ({"floor, s": floor, "x floor": done.seconds / floor} if floor else {})


def _copies(count: int, image: Array) -> int:
    sizes = [min(count * quota.each, quota.total) for quota in (JITTERED, CORRUPTED, CHANGED)]
    return sizes[0] + sizes[1] + sizes[2] * len(harmless_changes(image))


def _mosaic(images: list[Array]) -> Array:
    """4000 x 3000 pixels with the detail of real photos, which sets a JPEG's decoding time."""
    height, width = images[0].shape[:2]
    down, across = math.ceil(3000 / height), math.ceil(4000 / width)
    index = np.arange(down * across).reshape(down, across)
    return np.vstack([np.hstack([images[i % len(images)] for i in row]) for row in index])[
        :3000, :4000
    ]


def _linked(files: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for i in range(count):
        os.link(files[i % len(files)], folder / f"{i}.jpg")
    return folder
