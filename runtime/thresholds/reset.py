"""A new threshold for a fitted scorer, from good frames recorded on site."""

from collections.abc import Callable, Iterator

import numpy as np

from runtime.arrays import Array
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.features import Features, join
from runtime.inputs.bit_depth import check_range_is_used
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.samples import Dataset
from runtime.thresholds.scenes import balanced_rows, group_scenes, layouts
from runtime.thresholds.threshold import Threshold, check_enough

# From prepared inputs to the network's outputs, with their scores and p-values.
Judge = Callable[[list[Array]], dict[str, Array]]

# Measured on a CIFAR-10 ResNet-20: dimming, JPEG compression and slight blur or noise have 7% to
# 17% of the frames flagged at this rate, CIFAR-100 has 43%, and textures 90%.
_REFERENCE_RATE, _MOST_FLAGGED = 0.05, 0.25
# As a multiple of the distance from the median score to the threshold. Those mild changes raise
# the threshold by up to 0.6 of it, and a tenth of textures among good frames by 1.8.
_MOST_RISE = 0.9
# A rare frame's p-value is below this share of the rate, or is the lowest of all.
_RARE = 0.2
# Fewer far frames than this may be chance.
_FEWEST_FAR_FRAMES = 3
# Below 1, since a few hundred frames give the mean only roughly.
_MOST_MEAN_ODDS = 0.7


def threshold_from(
    dataset: Dataset, network: Network, judge: Judge, rate: float, bgr: bool, independent: bool
) -> tuple[Threshold, list[str]]:
    """Return the threshold, and the reason for each file that was skipped."""
    brightest: list[int] = []

    def work(chunk: list[Prepared]) -> Iterator[tuple[Features[Array], Array, float, float, Array]]:
        brightest.extend(item.brightest for item in chunk if item.brightest is not None)
        inputs = [item.pixels for item in chunk]
        judged, cells = judge(inputs), layouts(inputs)
        features = network.features_among(judged)
        evidence = judged.get("camera_evidence", np.empty((len(chunk), 0)))
        for row in range(len(chunk)):
            yield (
                features.take(slice(row, row + 1)),
                cells[row],
                judged["score"][row],
                judged["p_value"][row],
                evidence[row],
            )

    results = list(map_prepared(work, dataset.samples, network.recipe, network.chunk_size, bgr=bgr))
    skipped = [result.reason for result in results if isinstance(result, Skipped)]
    frames = [result for result in results if not isinstance(result, Skipped)]
    check_enough(dataset.name, len(frames), len(frames), rate)
    check_range_is_used(dataset.name, brightest)
    parts, cells, scores, p_values, evidence = zip(*frames, strict=True)
    features = join(parts)
    if not features.finite().all():
        raise InputError(f"{dataset.name} holds inputs that give NaN or infinite activations.")
    scenes = group_scenes(features, np.stack(cells), independent)
    distinct, rows = len(np.unique(scenes)), balanced_rows(scenes)
    order = rows[np.argsort(np.array(scores)[rows])]
    ascending, old_p_values = np.array(scores)[order], np.array(p_values)[order]
    _refuse_other_images(dataset.name, old_p_values)
    check_enough(dataset.name, len(frames), distinct, rate)
    _refuse_junk_among_them(dataset.name, ascending, old_p_values, rate)
    return Threshold(ascending, distinct, _allowances(np.stack(evidence)[rows])), skipped


def _allowances(evidence: Array) -> tuple[float, ...]:
    """What to take off each fault's evidence, so that these frames' mean odds stay low."""
    excess = np.log(np.exp(evidence).mean(axis=0) / _MOST_MEAN_ODDS)
    return tuple(np.maximum(excess, 0).tolist())


def _refuse_other_images(name: str, p_values: Array) -> None:
    flagged = float(np.mean(p_values <= _REFERENCE_RATE))
    if flagged > _MOST_FLAGGED:
        raise InputError(
            f"{flagged:.0%} of {name} is flagged, where {_REFERENCE_RATE:.0%} of good frames "
            "would be. A threshold that accepts these would accept outliers too. If they are "
            "good frames, run `python -m calibrate` on them instead."
        )


def _refuse_junk_among_them(name: str, ascending: Array, p_values: Array, rate: float) -> None:
    """Where more frames than the rate lie far out, the new threshold would lie among them."""
    # A standalone file does not give up its threshold, but its p-values show where that lies.
    rising_p, falling_scores = p_values[::-1], ascending[::-1]
    median, cutoff = np.interp([0.5, min(rate, _REFERENCE_RATE)], rising_p, falling_scores)
    # Some scorers have long tails, so a far frame must also be a rare one.
    rare = p_values <= max(rate * _RARE, p_values.min())
    far = np.count_nonzero(rare & (ascending > cutoff + _MOST_RISE * (cutoff - median)))
    if far >= max(_FEWEST_FAR_FRAMES, rate * len(ascending)):
        raise InputError(
            f"{far / len(ascending):.0%} of {name} scores far beyond the threshold, as outliers "
            "do, and a threshold that accepts those would accept outliers too. Score the frames, "
            "and remove the junk among the flagged ones."
        )
