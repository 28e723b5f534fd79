"""Group bursts, video frames and augmented copies, which count as one independent image.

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

from runtime.arrays import Array, Features
from runtime.inputs.pixels import to_picture
from runtime.scorers.fused import log_statistics
from runtime.scorers.ops import NUMPY

_NEIGHBOURHOOD = 0.05
_DIMENSIONS = 256


def layouts(inputs: Sequence[Array]) -> Array:
    """Each image in 8 x 8 cells, without its brightness and contrast. Vectors have no layout."""
    if inputs[0].dtype != np.uint8:
        return np.empty((len(inputs), 0), np.float32)
    small = (to_picture(pixels).resize((8, 8), Image.Resampling.BOX) for pixels in inputs)
    cells = np.stack([np.asarray(picture, np.float32).ravel() for picture in small])
    return _unit(cells - cells.mean(axis=1, keepdims=True))


def group_scenes(features: Features[Array], layout: Array, independent: bool = False) -> Array:
    """A scene number for each input. With `independent`, each is a scene of its own."""
    count = len(features)
    if independent:
        return np.arange(count)
    latent, white = _principal(features.latent)
    if features.bn_std.size:
        statistics = log_statistics(NUMPY, features)
        standard = statistics / (statistics.std(axis=0) + 1e-6)
        white = np.hstack([white, _principal(standard)[1]]) * np.float32(0.5**0.5)
    layout = _unit(layout - layout.mean(axis=0))
    rank = min(count - 1, max(20, int(_NEIGHBOURHOOD * count)))
    # Exact copies are found apart, because centring leaves nothing of a set that has no others.
    scenes = np.unique(features.latent, axis=0, return_inverse=True)[1].ravel()
    for start in range(0, count, 256):
        rows = slice(start, start + 256)
        distance, cosine = 1 - white[rows] @ white.T, latent[rows] @ latent.T
        wider = np.partition(distance, rank, axis=1)[:, rank, None]
        alike = layout[rows] @ layout.T
        linked = distance < wider * np.where(alike > 0.7, np.float32(0.35), np.float32(0.03))
        linked |= (cosine > 0.85) & (alike > 0.9)
        for row in linked[linked.sum(axis=1) > 1]:
            if len(found := np.unique(scenes[row])) > 1:
                scenes[np.isin(scenes, found)] = found[0]
    return np.unique(scenes, return_inverse=True)[1]


def balanced_rows(scenes: Array) -> Array:
    """Rows that give every scene the same weight, or an idle camera's would set the threshold."""
    sizes = np.unique(scenes, return_counts=True)[1]
    # A few small groups are look-alikes merged by accident. They are typical images, so thinning
    # them would bias the rest towards unusual ones.
    if len(scenes) < 1.05 * len(sizes) and sizes.max() <= 0.02 * len(scenes):
        return np.arange(len(scenes))
    each = int(np.median(sizes))
    within = ((np.arange(each) + 0.5) * sizes[:, None] / each).astype(int)
    starts = (np.cumsum(sizes) - sizes)[:, None]
    return np.sort(np.argsort(scenes, kind="stable")[starts + within].ravel())


def _principal(x: Array) -> tuple[Array, Array]:
    """The leading principal components at unit length: as they are, and half whitened."""
    centred = (x - x.mean(axis=0)).astype(np.float32)
    centred /= np.abs(centred).max() + 1e-30
    variances, axes = np.linalg.eigh(centred.T @ centred)
    components = centred @ axes[:, -_DIMENSIONS:]
    shrunk = np.abs(variances[-_DIMENSIONS:]) + variances.sum() / min(*x.shape, _DIMENSIONS)
    return _unit(components), _unit(components / np.sqrt(shrunk + 1e-30))


def _unit(x: Array) -> Array:
    return np.asarray(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-20))
