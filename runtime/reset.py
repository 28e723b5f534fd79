"""A new threshold for a fitted scorer, from good frames recorded on site."""

import numpy as np

from runtime.arrays import join
from runtime.data import Dataset
from runtime.errors import InputError
from runtime.network import Network
from runtime.parallel import chunked
from runtime.scenes import balanced_rows, group_scenes, layouts
from runtime.scorers import Scorer, score_all
from runtime.threshold import Threshold, check_enough


def threshold_from(
    dataset: Dataset, network: Network, scorer: Scorer, rate: float, bgr: bool, independent: bool
) -> tuple[Threshold, list[str]]:
    """The threshold, and the reason for each file that was skipped."""
    parts, cells, skipped = [], [], []
    for chunk in chunked(dataset.samples, network.chunk_size):
        prepared = network.prepare_each(chunk, bgr)
        skipped += [item for item in prepared if isinstance(item, str)]
        if inputs := [item for item in prepared if not isinstance(item, str)]:
            parts.append(network.features(inputs))
            cells.append(layouts(inputs))
    count = sum(map(len, parts))
    check_enough(dataset.name, count, count, rate)
    features = join(parts)
    if not features.finite().all():
        raise InputError(f"{dataset.name} holds inputs that give NaN or infinite activations.")
    scenes = group_scenes(features, np.vstack(cells), independent)
    distinct = len(np.unique(scenes))
    check_enough(dataset.name, count, distinct, rate)
    return Threshold(np.sort(score_all(scorer, features)[balanced_rows(scenes)]), distinct), skipped
