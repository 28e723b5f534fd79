"""Group bursts, video frames and augmented copies into scenes, which count as one image each.

No fixed similarity tells them from distinct photos: on a small CIFAR network, distinct images of
one class reach a latent cosine of 0.99. Two inputs are linked if either holds:

- in whitened features they are far closer than their wider neighbourhood is, with more leeway
  where their coarse pixel layouts are alike; or
- both their latents and their layouts agree closely. This finds scenes so large that they are
  their own neighbourhood.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.features import Features
from runtime.inputs.pixels import to_picture
from runtime.scorers.derived import log_statistics
from runtime.scorers.ops import NUMPY

_LAYOUT_CELLS = (8, 8)
_PRINCIPAL_COMPONENTS = 256
_ROWS_AT_ONCE = 256
# An input's wider neighbourhood is this share of all inputs, and at least this many.
_NEIGHBOURHOOD, _FEWEST_NEIGHBOURS = 0.05, 20
# The first rule. A link is shorter than this share of the neighbourhood's radius; or than the
# larger share, where the layouts' cosine is above _ALIKE_LAYOUT.
_CLOSE, _CLOSE_IF_ALIKE, _ALIKE_LAYOUT = np.float32(0.03), np.float32(0.35), 0.7
# The second rule's cosines. Frames of one scene have reached 0.95, and distinct photos 0.83.
_SAME_LATENT, _SAME_LAYOUT = 0.85, 0.9
# Grouping merges up to 5% of distinct CIFAR images by accident, in groups smaller than 2% of them.
_ACCIDENTAL_EXCESS, _ACCIDENTAL_GROUP = 1.05, 0.02


def layouts(inputs: Sequence[Array]) -> Array:
    """Return each image in coarse cells, without its brightness and contrast: [count, cells].

    Vectors have no layout, and get no columns.
    """
    if inputs[0].dtype != np.uint8:
        return np.empty((len(inputs), 0), np.float32)
    small = (to_picture(pixels).resize(_LAYOUT_CELLS, Image.Resampling.BOX) for pixels in inputs)
    cells = np.stack([np.asarray(picture, np.float32).ravel() for picture in small])
    return _unit(cells - cells.mean(axis=1, keepdims=True))


def group_scenes(features: Features[Array], layout: Array, independent: bool = False) -> Array:
    """Return a scene number, from 0, for each input. With `independent`, each has its own."""
    count = len(features)
    if independent:
        return np.arange(count)
    latent, white = _principal(features.latent)
    if "bn_std" in features:
        statistics = log_statistics(NUMPY, features)
        _, white_statistics = _principal(statistics / (statistics.std(axis=0) + 1e-6))
        white = np.hstack([white, white_statistics]) * np.float32(0.5**0.5)
    layout = _unit(layout - layout.mean(axis=0))
    neighbours = min(count - 1, max(_FEWEST_NEIGHBOURS, int(_NEIGHBOURHOOD * count)))
    # Exact copies are found apart, because centring leaves nothing of a set that has no others.
    scenes = np.unique(features.latent, axis=0, return_inverse=True)[1].ravel()
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        distance = 1 - white[rows] @ white.T
        radius = np.partition(distance, neighbours, axis=1)[:, neighbours, None]
        layout_cosine, latent_cosine = layout[rows] @ layout.T, latent[rows] @ latent.T
        linked = distance < radius * np.where(
            layout_cosine > _ALIKE_LAYOUT, _CLOSE_IF_ALIKE, _CLOSE
        )
        linked |= (latent_cosine > _SAME_LATENT) & (layout_cosine > _SAME_LAYOUT)
        for links in linked[linked.sum(axis=1) > 1]:
            joined = np.unique(scenes[links])
            if len(joined) > 1:
                scenes[np.isin(scenes, joined)] = joined[0]
    return np.unique(scenes, return_inverse=True)[1]


def balanced_rows(scenes: Array) -> Array:
    """Return rows that give each scene one weight, or an idle camera's would set the threshold.

    Every scene gives as many evenly spread rows as the median scene has, so a row may repeat.
    """
    sizes = np.unique(scenes, return_counts=True)[1]
    # Look-alikes that were merged by accident are typical images, so thinning them would bias the
    # rest towards unusual ones.
    few_merged = len(scenes) < _ACCIDENTAL_EXCESS * len(sizes)
    if few_merged and sizes.max() <= _ACCIDENTAL_GROUP * len(scenes):
        return np.arange(len(scenes))
    each = int(np.median(sizes))
    within = ((np.arange(each) + 0.5) * sizes[:, None] / each).astype(int)
    starts = (np.cumsum(sizes) - sizes)[:, None]
    return np.sort(np.argsort(scenes, kind="stable")[starts + within].ravel())


def _principal(x: Array) -> tuple[Array, Array]:
    """Return the leading principal components at unit length: as they are, and half whitened."""
    centred = (x - x.mean(axis=0)).astype(np.float32)
    centred /= np.abs(centred).max() + 1e-30
    variances, axes = np.linalg.eigh(centred.T @ centred)
    components = centred @ axes[:, -_PRINCIPAL_COMPONENTS:]
    average = variances.sum() / min(*x.shape, _PRINCIPAL_COMPONENTS)
    shrunk = np.abs(variances[-_PRINCIPAL_COMPONENTS:]) + average
    return _unit(components), _unit(components / np.sqrt(shrunk + 1e-30))


def _unit(x: Array) -> Array:
    return np.asarray(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-20))
