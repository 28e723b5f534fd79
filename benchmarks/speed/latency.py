"""Time per call, from an image in memory to its verdict, beside other ways to get one."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from threadpoolctl import threadpool_limits

from benchmarks.baselines.rivals import BARE, OPENVINO, plain_export, rivals
from benchmarks.charts import plot_latency
from benchmarks.speed.timing import Call, interleave, processor, synthetic_images
from benchmarks.subject import Subject, add_model_arguments, load_subject
from benchmarks.table import Cell, Table
from calibrate.assemble import assemble
from calibrate.features.copies import Plan, Quota, with_copies
from calibrate.features.extract import extract
from calibrate.features.fit_set import FitSet
from calibrate.methods.crossfit import cross_fit
from calibrate.standalone.compiler import compile_standalone
from export.reduced import FEWEST_FOR_INT8
from runtime import Detector
from runtime.arrays import Array
from runtime.engine.backend import Device
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features
from runtime.formats.calibration_file import dump_calibration
from runtime.inputs.data import open_data
from runtime.system.files import ood_file, write_files

_DISTINCT_IMAGES = 55


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_model_arguments(parser, several=True)
    parser.epilog = "--bn-layers, --precision and --companion add one Detector, --winograd another."
    add = parser.add_argument
    add("--device", nargs="+", default=["cpu"], help="cpu, openvino or both; or else cuda")
    add("--threads", type=int, nargs="+", default=[1])
    add("--batch", type=int, nargs="+", default=[1])
    add("--seconds", type=float, default=10, help="for each table (default: 10)")
    add("--plot", type=Path, metavar="FILE", help="a chart of each model's first table")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    on_host = set(args.device) <= {"cpu", OPENVINO}
    if not on_host and len(args.device) > 1:
        raise InputError("Time a GPU on its own, since the bare classifier runs there too.")
    hardware = processor() if on_host else _gpu(args.device[0])
    software = f"onnxruntime {onnxruntime.__version__}, torch {torch.__version__}"
    ratios: dict[str, dict[str, float]] = {}
    for model in args.model:
        subjects = _subjects(args, model, folder)
        subject, name = subjects["Detector"], Path(model).name
        files = _calibrated_files(subjects, args.device)
        for batch in args.batch:
            images = synthetic_images(batch, subject.info.recipe.shape)
            bare = plain_export(subject, images)
            for threads in args.threads:
                calls = _detectors(files, images, threads)
                calls = rivals(subject, bare, images, args.device, threads) | calls
                with threadpool_limits(threads):
                    rows = _rows(interleave(calls, args.seconds), batch)
                ratios.setdefault(name, {key: float(row["x bare"]) for key, row in rows.items()})
                setting = f"{len(subject.info.classes)} classes, batch {batch}, {threads} thread(s)"
                yield Table(f"{name}: {setting}; {hardware}; {software}", rows, digits=2)
    if args.plot:
        short = {name.split(".")[0]: row for name, row in ratios.items()}
        plot_latency(
            args.plot, short, f"{hardware}, batch {args.batch[0]}, {args.threads[0]} thread(s)."
        )


def _gpu(device: str) -> str:
    if not torch.cuda.is_available():
        raise InputError("PyTorch sees no GPU, so --device cuda cannot be timed.")
    return torch.cuda.get_device_name(device)


def _subjects(args: argparse.Namespace, model: str, folder: Path) -> dict[str, Subject]:
    default = {"bn_layers": None, "bn_deepest": False, "precision": "fp32", "winograd": False}
    default |= {"companion": None, "companion_size": None}
    variants: dict[str, Mapping[str, object]] = {"Detector": default}
    given = default | vars(args)
    parts = [] if given["bn_layers"] is None else [f"{given['bn_layers']} layers"]
    if given["precision"] != "fp32":
        parts.append(str(given["precision"]))
    if given["companion"]:
        parts.append("companion")
    if parts:
        variants[f"Detector, {', '.join(parts)}"] = {"winograd": False}
    if given["winograd"]:
        variants["Detector, Winograd"] = default | {"winograd": True}
    # Copies of one image cannot show int8 to be inaccurate, which is not at issue here.
    subjects, one_image = {}, synthetic_images(1, (224, 224, 3)).repeat(FEWEST_FOR_INT8, axis=0)
    for name, changes in variants.items():
        settings = argparse.Namespace(**{**vars(args), **changes, "model": model})
        own = Path(tempfile.mkdtemp(dir=folder))
        try:
            subjects[name] = load_subject(settings, own, one_image)
        except InputError as error:
            if name == "Detector":
                raise
            print(f"{name} is left out. {error}", file=sys.stderr)
    return subjects


def _calibrated_files(
    subjects: dict[str, Subject], devices: list[str]
) -> dict[str, tuple[Path, str]]:
    """Return each row's file and device. A device gets a copy, since it may need its own fit."""
    files = {}
    for name, subject in subjects.items():
        for number, device in enumerate(devices):
            path = subject.path.with_stem(f"model-{number}")
            shutil.copy(subject.path, path)
            _calibrate(Network(path, Device(device, threads=1)))
            label = f"{name}, OpenVINO" if device == OPENVINO else name
            files[label] = path, device
            files[f"{label}, standalone"] = ood_file(path, "onnx"), device
    return files


def _calibrate(network: Network) -> None:
    """The default scorer on 500 inputs or one a class. Its size is all that matters here."""
    classes, images = (
        len(network.info.classes),
        synthetic_images(_DISTINCT_IMAGES, network.recipe.shape),
    )
    found, rows = extract(network, open_data(images), keep=True), np.arange(max(500, classes))
    repeated, random = found.features.take(rows % len(found)), np.random.default_rng(0)
    varied = {
        name: array * (1 + random.random(array.shape, np.float32) / 10)
        for name, array in repeated.arrays.items()
    }
    fit_set = FitSet.of(Features(**varied), rows % classes)
    fit_set = with_copies(fit_set, network, found.kept, Plan(corrupted=Quota(1, _DISTINCT_IMAGES)))
    fitted = cross_fit(fit_set, ["fused"])["fused"]
    calibration = assemble(fit_set, fitted, 0.05, network.hash)
    calibration = replace(calibration, arithmetic=network.backend.arithmetic)
    standalone = compile_standalone(network, calibration, list(images[:2]))
    path = partial(ood_file, network.path)
    write_files({path("npz"): dump_calibration(calibration), path("onnx"): standalone})


def _detectors(files: dict[str, tuple[Path, str]], images: Array, threads: int) -> dict[str, Call]:
    calls: dict[str, Call] = {}
    for label, (path, device) in files.items():
        detector = Detector(path, device=device, threads=threads)
        single = partial(detector.detect, images[0])
        calls[label] = single if len(images) == 1 else partial(detector.detect_batch, images)
    return calls


def _rows(times: dict[str, Array], batch: int) -> dict[str, dict[str, Cell]]:
    medians = {name: float(np.median(values)) for name, values in times.items()}
    return {
        name: {
            "median ms": 1000 * medians[name],
            "p99 ms": 1000 * float(np.percentile(times[name], 99)),
            "runs": len(times[name]),
            "images/s": batch / medians[name],
            "x bare": medians[name] / medians[BARE],
            "ODIN / this": medians["pytorch-ood ODIN"] / medians[name],
        }
        for name in sorted(times, key=lambda name: (name != BARE, not name.startswith("Detector")))
    }
