"""Fit the two descriptions of a frame, scaled so that frames of one scene lie within 1."""

import numpy as np

from calibrate.features.camera import DRIFT
from calibrate.features.fit_set import FitSet
from calibrate.methods.members.tap_fit import fit_tap
from runtime import picture
from runtime.arrays import Array
from runtime.picture import log_picture
from runtime.scorers.ops import NUMPY, squared_length

# More components than this are mostly a sensor's noise.
_COMPONENTS = 48
_PAIRS = 20_000
# The unit below is the squared distance within which this share of distinct scenes of a class lie.
_CLOSE_SHARE = 0.03
# The signature's bar lies this far above the distance that most frames of one scene keep within,
# but within this range. A higher one would merge the distinct scenes of a dirty lens.
_MARGIN, _BAR_RANGE = 1.2, (0.45, 1.2)
# Cells hold still for an idle camera, whatever its noise does to the signature.
# Their bar is this share of the unit, but a change of brightness within this range.
_CELL_BAR, _CELL_CHANGES = 0.15, (0.004, 0.02)


def fit_signature(fit_set: FitSet, feature: str) -> Array:
    """Return the map from `feature` onto the directions in which scenes of a class differ most."""
    axes = fit_tap(fit_set.take(fit_set.fitted_rows), feature).gaussian.axes[:, -_COMPONENTS:]
    images = fit_set.features[feature] @ axes
    drifted = fit_set.changed.take(fit_set.changed.kind == DRIFT)
    moved = squared_length(NUMPY, drifted.features[feature] @ axes - images[drifted.source])
    # A recording shows how far its own camera's scenes move.
    _, first, scene = np.unique(fit_set.scenes, return_index=True, return_inverse=True)
    later = first[scene] != np.arange(len(scene))
    recorded = squared_length(NUMPY, images - images[first[scene]])[later]
    within = [np.quantile(moved, 0.95)] if len(moved) else []
    if later.mean() > 0.5:
        within.append(np.quantile(recorded, 0.75))
    close = _close_distance(fit_set, images)
    bar = np.clip(_MARGIN * max(within, default=close / 2), *(close * np.array(_BAR_RANGE)))
    return np.ascontiguousarray(axes / np.sqrt(bar), np.float32)


def fit_cells(fit_set: FitSet) -> Array:
    """Return the map from the picture's logarithm onto its cells' brightness."""
    chosen = np.eye(len(picture.FLOORS))[:, picture.CELL_BRIGHTNESS]
    cells = log_picture(NUMPY, fit_set.features) @ chosen
    close = _close_distance(fit_set, cells - cells.mean(axis=1, keepdims=True))
    bar = np.clip(_CELL_BAR * close, *(picture.CELLS * np.square(_CELL_CHANGES)))
    return np.asarray(chosen / np.sqrt(bar), np.float32)


def _close_distance(fit_set: FitSet, described: Array) -> float:
    rows = fit_set.counted_rows
    a, b = np.random.default_rng(0).choice(rows, (2, _PAIRS))
    distinct = fit_set.scenes[a] != fit_set.scenes[b]
    alike = distinct & (fit_set.labels[a] == fit_set.labels[b])
    pairs = alike if alike.sum() > 1 / _CLOSE_SHARE else distinct
    distances = squared_length(NUMPY, described[a[pairs]] - described[b[pairs]])
    return float(np.quantile(distances, _CLOSE_SHARE)) + 1e-12
