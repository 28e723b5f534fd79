"""Train a small DenseNet on the digits 0 to 5, then show it other digits and patches of photos."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images
from torch import Tensor

from benchmarks.table import Cell, Table
from benchmarks.train import as_floats, shifted, train
from export.architectures.cifar import DenseNet
from export.preprocessing.presets import CIFAR
from runtime.arrays import Array
from runtime.errors import InputError

_KNOWN, _SIDE = 6, 16
_SETS = ("known digits", "unseen digits", "photo patches")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("-o", "--output", type=Path, default=Path("demo-output"), metavar="FOLDER")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    out: Path = args.output
    if out.exists() and any(out.iterdir()) and not (out / "digits.pt").exists():
        raise InputError(f"{out} holds other files. Choose an empty folder with -o.")
    images, labels = _digits()
    fit, own, test = np.split(np.flatnonzero(labels < _KNOWN), [600, 900])
    groups = dict(
        zip(_SETS, (images[test], images[labels >= _KNOWN][:200], _patches(200)), strict=True)
    )
    for row in own:
        _save(images[row], out / "calibration" / str(labels[row]) / f"{row}.png")
    for name, group in groups.items():
        for index, image in enumerate(group):
            _save(image, out / "photos" / name / f"{index:03}.png")

    print(
        f"Training a DenseNet on {len(fit)} images of the digits 0 to {_KNOWN - 1}...", flush=True
    )
    torch.manual_seed(0)
    module = DenseNet(layers=2, growth=12, widths=(24, 32, 48), classes=_KNOWN)
    train(module, torch.from_numpy(images[fit]), torch.from_numpy(labels[fit]), 20, _augmented)
    torch.save(module.state_dict(), out / "digits.pt")

    _command("export", out / "digits.pt", "--size", _SIDE)
    _command("calibrate", out / "digits.onnx", out / "calibration")
    lines = _command(
        "runtime", out / "digits.onnx", out / "photos", "--format", "jsonl", show=False
    )
    verdicts = [json.loads(line) for line in lines.splitlines()]
    by_set = {name: [v for v in verdicts if Path(v["image"]).parent.name == name] for name in _SETS}
    _draw(by_set, out / "demo.png")
    rows: dict[str, dict[str, Cell]] = {
        name: {
            "images": len(found),
            "classifier's mean confidence, %": 100
            * float(np.mean([v["confidence"] for v in found])),
            "flagged, %": 100 * float(np.mean([v["is_ood"] for v in found])),
        }
        for name, found in by_set.items()
    }
    yield Table(f"\nSee {out / 'demo.png'} and {out / 'digits.ood.html'}.", rows)


def _augmented(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Shifted, and dimmed or brightened, as a network that runs on a camera is trained."""
    gains = torch.empty(len(images), 1, 1, 1).uniform_(0.4, 1.4)
    return shifted(as_floats((images * gains).clamp(0, 255), CIFAR.mean, CIFAR.std), 1), labels


def _digits() -> tuple[Array, Array]:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    small = (Image.fromarray((digits.images[i] * 255 / 16).astype(np.uint8)) for i in order)
    images = [np.asarray(image.resize((_SIDE, _SIDE)).convert("RGB")) for image in small]
    return np.stack(images), digits.target[order]


def _patches(count: int) -> Array:
    photos, random = load_sample_images().images, np.random.default_rng(0)
    corners = random.integers(0, (360, 570), (count, 2))
    cuts = (
        photos[i % 2][top : top + 64, left : left + 64] for i, (top, left) in enumerate(corners)
    )
    return np.stack([np.asarray(Image.fromarray(cut).resize((_SIDE, _SIDE))) for cut in cuts])


def _save(image: Array, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def _command(*arguments: object, show: bool = True) -> str:
    words = ["-m", *map(str, arguments)]
    print(f"\n$ python {shlex.join(words)}", flush=True)
    output = None if show else subprocess.PIPE
    done = subprocess.run([sys.executable, *words], stdout=output, text=True, check=False)
    if done.returncode:
        raise InputError(f"The demo's {arguments[0]} step failed.")
    return done.stdout


def _draw(by_set: dict[str, list[dict[str, Any]]], path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for row, (name, verdicts) in zip(figure.subplots(len(by_set), 10), by_set.items(), strict=True):
        row[0].set_ylabel(name, fontsize=9)
        for axes, verdict in zip(row, verdicts, strict=False):
            with Image.open(verdict["image"]) as image:
                axes.imshow(image)
            word, colour = ("flagged", "#c5302a") if verdict["is_ood"] else ("ok", "#23863b")
            guess = f"{verdict['class_name']} at {verdict['confidence']:.0%}"
            axes.set_title(f"{word}\n{guess}", color=colour, fontsize=9)
            axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=100)
