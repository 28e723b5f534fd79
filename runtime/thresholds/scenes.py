"""Group bursts, video frames and augmented copies into scenes, which count as one image each.

Inputs are compared by what the network's taps and a coarse pixel layout say of them. No one
similarity tells frames from distinct samples that look alike, but frames give themselves away: most
have a twin, which few photos do, or lie in a run of inputs that each resemble their neighbours in
order most. A frame is linked on weaker evidence, and on weaker still to the one before or after it.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.features import Features
from runtime.inputs.pixels import to_picture
from runtime.scorers.ops import NUMPY, unit_length
from runtime.thresholds.likeness import Likeness, describe

_LAYOUT_CELLS = (8, 8)
# A layout with less contrast than this, in grey levels, is mostly noise.
_FAINT = 5
_ROWS_AT_ONCE = 256
# Cosines in fine detail. The nearest of 300 to 2,000 distinct photos passes 0.8 for one in a
# hundred. Of consecutive frames from a moving car, half pass 0.84 and 99% pass 0.45.
_TWIN, _NEAR_A_FRAME, _NEXT_FRAME = 0.85, 0.7, 0.45
# A frame reaches this many times as far as its nearest input lies: for any input, and for the one
# before or after it.
_STEPS_TO_ANY, _STEPS_TO_NEXT = 3, 10
# In a recording, the nearest input is at most this many places away, for most of a run this long.
# Among photos sorted into classes of 75, that happens in one run of a thousand.
_PLACES_AWAY, _RUN = 2, 5
# A scene that is much of the set is its own detail, and shows only in outline.
_SAME_OUTLINE = 0.93
# Sensor noise of 4 grey levels leaves the cosine of 32-pixel layouts at 0.9997.
_STILL, _FEW_OTHERS = 0.998, 20
# Grouping merges up to 7% of distinct images by accident, in groups smaller than 3% of them.
_ACCIDENTAL_EXCESS, _ACCIDENTAL_GROUP = 1.1, 0.03


def layouts(inputs: Sequence[Array]) -> Array:
    """Return each image in coarse cells, without its brightness and contrast: [count, cells].

    Vectors have no layout, and get no columns.
    """
    if inputs[0].dtype != np.uint8:
        return np.empty((len(inputs), 0), np.float32)
    small = (to_picture(pixels).resize(_LAYOUT_CELLS, Image.Resampling.BOX) for pixels in inputs)
    cells = np.stack([np.asarray(picture, np.float32).ravel() for picture in small])
    # A constant cell gives a blank frame a direction of its own, in place of its noise's.
    constant = np.full((len(cells), 1), _FAINT * np.sqrt(cells.shape[1]), np.float32)
    centred = cells - cells.mean(axis=1, keepdims=True)
    # In a small image the cells do not average noise away, so its part of the contrast is removed.
    of_noise = np.array([_cell_noise(pixels) for pixels in inputs], np.float32)
    real_share = 1 - of_noise / (np.mean(centred**2, axis=1) + 1e-6)
    centred *= np.sqrt(np.maximum(real_share, 0))[:, None]
    return np.asarray(unit_length(NUMPY, np.hstack([centred, constant])))


def _cell_noise(pixels: Array) -> float:
    """The variance that a cell would have, if all differences between neighbours were noise."""
    height, width = pixels.shape[:2]
    if width < 2:
        return 0.0
    rows = pixels[:: max(1, height // _LAYOUT_CELLS[1])].astype(np.float32)
    pixels_per_cell = max(1, height * width / np.prod(_LAYOUT_CELLS))
    return float(np.mean(np.diff(rows, axis=1) ** 2) / 2 / pixels_per_cell)


def contrasts(layout: Array) -> Array:
    """Return the standard deviation of each layout's cells, in grey levels. Vectors get zero."""
    if not layout.shape[1]:
        return np.zeros(len(layout))
    return np.asarray(_FAINT * np.linalg.norm(layout[:, :-1], axis=1) / layout[:, -1])


def group_scenes(features: Features[Array], layout: Array, independent: bool = False) -> Array:
    """Return a scene number, from 0, for each input. With `independent`, only copies share one."""
    # Exact copies say nothing about the set, and centring leaves nothing of one with no others.
    _, firsts, copy_of = np.unique(features.latent, axis=0, return_index=True, return_inverse=True)
    distinct = np.sort(firsts)
    among_distinct = distinct.searchsorted(firsts)[copy_of.ravel()]
    if independent:
        return np.asarray(among_distinct)
    if len(distinct) < len(features):
        features, layout = features.take(distinct), layout[distinct]
    scenes = _link(describe(features, layout))
    still = _one_still_view(features, layout)
    scenes[np.isin(scenes, scenes[still])] = -1
    return np.unique(scenes[among_distinct], return_inverse=True)[1]


def _one_still_view(features: Features[Array], layout: Array) -> Array:
    """Return the rows that show one view with one class, if next to all inputs do; or else none.

    Likeness is relative to the set, so among those alone it would take noise for variety.
    """
    if not layout.shape[1]:
        return np.empty(0, int)
    predicted = features.logits.argmax(axis=1)
    usual = unit_length(NUMPY, np.median(layout, axis=0))
    still = (layout @ usual > _STILL) & (predicted == np.bincount(predicted).argmax())
    return np.flatnonzero(still & (np.count_nonzero(~still) < _FEW_OTHERS))


def _link(likeness: Likeness) -> Array:
    """Return a number for each input, which it shares with all that it is linked to."""
    count = len(likeness.detail)
    is_frame, steps = _find_frames(likeness)
    # Frames that hardly differ, as a still camera's do, give no reason to reach further.
    near = np.clip(1 - _STEPS_TO_ANY * steps, _NEAR_A_FRAME, _TWIN)[:, None]
    next_frame = np.clip(1 - _STEPS_TO_NEXT * steps, _NEXT_FRAME, _TWIN)[:, None]
    scenes = np.arange(count)
    for rows in _in_batches(np.flatnonzero(is_frame)):
        cosines = likeness.detail[rows] @ likeness.detail.T
        neighbours = np.abs(rows[:, None] - np.arange(count)) == 1
        linked = (cosines > near[rows]) | (neighbours & (cosines > next_frame[rows]))
        linked |= _same_outline(likeness, rows)
        linked[np.arange(len(rows)), rows] = True
        for links in linked:
            members = np.unique(scenes[links])
            if len(members) > 1:
                scenes[np.isin(scenes, members)] = members[0]
    return scenes


def _find_frames(likeness: Likeness) -> tuple[Array, Array]:
    """Return which inputs are frames, and each one's step: 1 - its largest cosine with another."""
    count = len(likeness.detail)
    nearest = np.zeros(count)
    has_outline_twin, is_close = np.zeros((2, count), bool)
    for rows in _in_batches(np.arange(count)):
        cosines = likeness.detail[rows] @ likeness.detail.T
        same_outline = _same_outline(likeness, rows)
        itself = np.arange(len(rows)), rows
        cosines[itself], same_outline[itself] = -1, False
        nearest[rows], has_outline_twin[rows] = cosines.max(axis=1), same_outline.any(axis=1)
        is_close[rows] = np.abs(cosines.argmax(axis=1) - rows) <= _PLACES_AWAY
    follows_on = np.pad(is_close & (nearest > _NEXT_FRAME), _RUN // 2)
    in_run = np.convolve(follows_on, np.ones(_RUN), "valid") > _RUN / 2
    return (nearest > _TWIN) | has_outline_twin | in_run, 1 - nearest


def _same_outline(likeness: Likeness, rows: Array) -> Array:
    """Return whether each of these rows agrees with each input in every view's outline."""
    if not likeness.outlines:
        return np.zeros((len(rows), len(likeness.detail)), bool)
    agrees = [outline[rows] @ outline.T > _SAME_OUTLINE for outline in likeness.outlines]
    return np.asarray(np.all(agrees, axis=0))


def _in_batches(rows: Array) -> list[Array]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]


def balanced_rows(scenes: Array) -> Array:
    """Return rows in which no scene weighs much, or an idle camera's would set the threshold.

    Each scene gives evenly spread rows, and no more than the median scene has. A small scene is
    not made up to that: it is often the worst frame of a longer one, split off.
    """
    sizes = np.unique(scenes, return_counts=True)[1]
    # Look-alikes that were merged by accident are typical images, so thinning them would bias the
    # rest towards unusual ones.
    few_merged = len(scenes) < _ACCIDENTAL_EXCESS * len(sizes)
    if few_merged and sizes.max() <= _ACCIDENTAL_GROUP * len(scenes):
        return np.arange(len(scenes))
    most = int(np.median(sizes))
    by_scene = np.split(np.argsort(scenes, kind="stable"), np.cumsum(sizes)[:-1])
    middles = (np.arange(most) + 0.5) / most
    return np.unique(np.concatenate([rows[(middles * len(rows)).astype(int)] for rows in by_scene]))
