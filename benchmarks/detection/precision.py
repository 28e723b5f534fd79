"""What int8, fp16 or a device's own arithmetic costs in accuracy, detection and false alarms."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.detection.metrics import measure
from benchmarks.subject import add_model_arguments, load_subject
from benchmarks.table import Cell, Table
from calibrate import calibrate
from runtime import Detector, InputError, Verdict
from runtime.arrays import Array
from runtime.inputs.data import open_data
from runtime.inputs.labels import match_labels

_IN_FLOAT32 = {"precision": "fp32", "target": "x86", "bn_layers": 0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("--inliers", type=Path, required=True, metavar="DATA", help="to calibrate on")
    add("--test", type=Path, required=True, metavar="DATA", help="other inliers, with labels")
    add("--ood", type=Path, nargs="+", required=True, metavar="DATA", help="sets of outliers")
    add("--device", default="cpu", help="for the reduced network (default: cpu)")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    precision = vars(args).get("precision", "fp32")
    if precision == "fp32" and args.device == "cpu":
        raise InputError("Give --precision int8 or fp16, or another --device.")
    reduced = _row(args, folder)
    in_float = _row(argparse.Namespace(**vars(args) | _IN_FLOAT32 | {"device": "cpu"}), folder)
    rows = {"fp32, cpu": in_float, f"{precision}, {args.device}": reduced}
    yield Table(f"{Path(args.model).name}, %", rows)


def _row(args: argparse.Namespace, folder: Path) -> dict[str, Cell]:
    network = load_subject(args, folder, args.inliers).path
    result = calibrate(network, args.inliers, device=args.device, keep_normalisation=True)
    detector = Detector(result.standalone, device=args.device)
    good = _verdicts(detector, args.test)
    predicted = np.array([verdict.label for verdict in good])
    given = [sample.label for sample in open_data(args.test).samples]
    labels = match_labels(given, predicted, detector.classes).labels
    row: dict[str, Cell] = {
        "accuracy": 100 * float(np.mean(predicted == labels)),
        "false alarms at 5": 100 * float(np.mean([verdict.is_ood for verdict in good])),
    }
    for path in args.ood:
        outliers = _verdicts(detector, path)
        row[f"AUROC, {path.stem}"] = measure(_scores(good), _scores(outliers))["AUROC"]
    return row


def _verdicts(detector: Detector, data: Path) -> list[Verdict]:
    verdicts = []
    for _, verdict in detector.scan(data):
        if isinstance(verdict, str):
            raise InputError(verdict)
        verdicts.append(verdict)
    return verdicts


def _scores(verdicts: list[Verdict]) -> Array:
    return np.array([verdict.score for verdict in verdicts])
