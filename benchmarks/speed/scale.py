"""Fit 1,000 classes of 2,048 dimensions on 25,000 synthetic latents, with cross-fitting."""

import argparse
import resource
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.grouping import as_calibrated
from benchmarks.speed.timing import processor
from benchmarks.table import Table
from calibrate.assemble import assemble
from calibrate.features.copies import CORRUPTED, JITTERED
from calibrate.features.fit_set import Extras, FitSet
from calibrate.methods import METHODS
from calibrate.methods.crossfit import cross_fit
from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.calibration_file import dump_calibration
from runtime.system.cores import cores
from runtime.thresholds.scenes import layouts

_RESNET_50_TAPS = {"early": 1536, "deep": 6144, "levels": 8}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add = parser.add_argument
    add("--scorer", choices=METHODS, default="fused")
    add("--classes", type=int, default=1000)
    add("--dimensions", type=int, default=2048)
    add("--latents", type=int, default=25_000)


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    random = np.random.default_rng(0)
    means = random.standard_normal((args.classes, args.dimensions), np.float32)
    spreads = np.geomspace(8, 1, args.dimensions, dtype=np.float32)
    labels = np.arange(args.latents) % args.classes

    def features(rows: Array) -> Features[Array]:
        latent = random.standard_normal((len(rows), args.dimensions), np.float32)
        latent = np.maximum(latent * spreads + means[labels[rows]], 0)
        statistics = 0.1 * random.standard_normal((2, len(rows), 53), np.float32)
        taps = {
            name: random.random((len(rows), width), np.float32) / width**0.5
            for name, width in _RESNET_50_TAPS.items()
        }
        return Features(
            logits=latent @ means.T / 100,
            latent=latent,
            bn_mean=statistics[0],
            bn_std=1 + statistics[1],
            **taps,
        )

    def copies(count: int, kinds: int) -> Extras:
        source = random.integers(args.latents, size=count)
        return Extras(features(source), source, (np.arange(count) % kinds).astype(str))

    fit_set = FitSet.of(features(np.arange(args.latents)), labels)
    fit_set = replace(
        fit_set, jittered=copies(JITTERED.total, 1), corrupted=copies(CORRUPTED.total, 11)
    )
    start = time.perf_counter()
    layout = layouts(list(random.integers(0, 256, (args.latents, 8, 8, 3), np.uint8)))
    fit_set = as_calibrated(fit_set, layout)
    fitted = cross_fit(fit_set, [args.scorer])[args.scorer]
    content = dump_calibration(assemble(fit_set, fitted, 0.05, network_hash=""))
    row = {
        "seconds": time.perf_counter() - start,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "calibration MB": len(content) / 1e6,
    }
    yield Table(f"Grouping and fitting on {cores()} cores of {processor()}", {args.scorer: row})
