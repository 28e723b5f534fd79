"""The CDR paper's self-supervised detector: a network that tells four rotations apart."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.detection.evaluation import by_set, fit_ours
from benchmarks.detection.metrics import measure
from benchmarks.table import Table
from benchmarks.train import as_floats, shifted, train
from calibrate.features.extract import extract
from calibrate.features.fit_set import FitSet
from export import export
from export.architectures.cifar import ResNet
from export.preprocessing.presets import CIFAR
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.features import Features
from runtime.inputs.data import open_data
from runtime.inputs.recipes import ImageRecipe

_SCORERS = ("cdr-mahalanobis", "cdr-kde", "energy", "mahalanobis")
_CALIBRATION = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add = parser.add_argument
    add("--train", type=Path, required=True, metavar="DATA", help="their labels are not used")
    add("--inliers", type=Path, required=True, metavar="DATA")
    add("--ood", type=Path, nargs="+", required=True, metavar="DATA")
    add("--epochs", type=int, default=20)
    add("--images", type=int, default=2000, metavar="N", help="to test on, from each set")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    torch.manual_seed(0)
    inputs = as_floats(torch.from_numpy(_read(args.train)), CIFAR.mean, CIFAR.std)
    module = ResNet([1, 1, 1], [16, 16, 32, 64], classes=4, project=True)
    train(module, inputs, torch.zeros(len(inputs)), args.epochs, _turned)
    path = export(module, folder / "rotation.onnx", mean=CIFAR.mean, std=CIFAR.std, size=32).path
    network = Network(path, ONE_THREAD)

    def features(images: Array) -> Features[Array]:
        """Four rows an image."""
        turns = (np.stack([np.rot90(image, k) for k in range(4)]) for image in images)
        return extract(network, open_data(turns)).features

    inliers = _read(args.inliers)
    cut = min(_CALIBRATION, len(inliers) // 2)
    own, test = features(inliers[:cut]), features(inliers[cut : cut + args.images])
    fit_set = replace(FitSet.of(own, np.arange(4 * cut) % 4), scenes=np.arange(4 * cut) // 4)
    outliers = {path.stem: features(_read(path)[: args.images]) for path in args.ood}
    rows = {}
    for name, score in fit_ours(fit_set, _SCORERS).items():
        normal, *odd = (score(x).reshape(-1, 4).mean(axis=1) for x in (test, *outliers.values()))
        results = {set_name: measure(normal, s) for set_name, s in zip(outliers, odd, strict=True)}
        rows[name] = by_set(results, "AUROC")
    accuracy = np.mean(test.logits.argmax(axis=1) == np.arange(len(test)) % 4)
    yield Table(f"AUROC (the network tells {accuracy:.1%} of rotations)", rows)


def _read(path: Path) -> Array:
    return np.stack(
        [ImageRecipe(32, 32).prepare(sample.source) for sample in open_data(path).samples]
    )


def _turned(x: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    parts = shifted(x.flip(3) if torch.rand(1) < 0.5 else x, 2).tensor_split(4)
    labels = torch.cat([torch.full((len(part),), k) for k, part in enumerate(parts)])
    return torch.cat([part.rot90(k, (2, 3)) for k, part in enumerate(parts)]), labels
