"""Features with known structure, without a network."""

from dataclasses import replace

import numpy as np

from calibrate.features.fit_set import Extras, FitSet
from runtime.features import Features


def features(count, seed, dimensions=12, classes=3, outlying=False, taps=True):
    """Without `taps`, they are those of a network of format version 1."""
    means = np.random.default_rng(0).normal(0, 1, (classes, dimensions)) + 1
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    spread = np.geomspace(1, 0.1, dimensions)
    latent = means[labels] + random.normal(0, 1, (count, dimensions)) * spread
    if outlying:
        latent = 0.3 * means.mean(axis=0) + random.normal(0, 0.4, latent.shape)
    head = (means - means.mean(axis=0)) * 12 / dimensions
    logits = latent @ head.T + random.normal(0, 1.5, (count, classes)) * (not outlying)
    statistics = random.normal(0, 0.1, (2, count, 5)) + 0.3 * outlying
    arrays = {"logits": logits, "latent": latent}
    arrays |= {"bn_mean": statistics[0], "bn_std": np.abs(1 + statistics[1])}
    for name, width in {"early": 16, "deep": 24, "levels": 4}.items() if taps else ():
        centres = np.random.default_rng(width).normal(0, 0.3, (classes, width)) + 1
        values = centres[labels] + random.normal(0, 0.1, (count, width)) * np.linspace(2, 1, width)
        arrays[name] = values + outlying * random.normal(0.1, 0.25, values.shape)
    return Features(**{name: array.astype(np.float32) for name, array in arrays.items()}), labels


def fit_set(count=150, seed=1, **shape):
    corrupted = features(count, seed + 100, outlying=True, **shape)[0]
    copies = Extras(corrupted, np.arange(count), (np.arange(count) % 2).astype(str))
    return replace(FitSet.of(*features(count, seed, **shape)), corrupted=copies)
