"""The features that scorers are fitted on."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runtime.arrays import Array
from runtime.features import Features, join
from runtime.thresholds.scenes import balanced_rows


@dataclass(frozen=True)
class Extras:
    """Further inputs, each tied to one calibration image, whose fold it shares.

    source: that image's row.
    kind: the name of the corruption, the camera change or the --ood set.
    """

    features: Features[Array]
    source: Array
    kind: Array

    @classmethod
    def none(cls, like: Features[Array]) -> Extras:
        """Return no inputs, with the same feature names and widths as `like`."""
        return cls(like.take(slice(0)), np.empty(0, int), np.empty(0, str))

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: Array) -> Extras:
        """Return these rows."""
        return Extras(self.features.take(rows), self.source[rows], self.kind[rows])

    def followed_by(self, other: Extras) -> Extras:
        """Return these inputs and then the other's."""
        features = join([self.features, other.features])
        return Extras(
            features, np.append(self.source, other.source), np.append(self.kind, other.kind)
        )


# The fields of a FitSet that hold extras.
GROUPS = ("jittered", "corrupted", "changed", "outliers")


@dataclass(frozen=True)
class FitSet:
    """The calibration images' features, labels and scenes, with four groups of extras."""

    features: Features[Array]
    labels: Array  # the network's prediction where `labelled` is false
    labelled: Array
    scenes: Array
    # Images from --accept were picked for their high scores, so they do not set the threshold.
    accepted: Array
    jittered: Extras  # random harmless changes, fitted as inliers
    corrupted: Extras  # stand-ins for outliers
    changed: Extras  # fixed harmless changes, which are only ever scored
    outliers: Extras  # real ones, from --ood
    _fits: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, features: Features[Array], labels: Array | None = None) -> FitSet:
        """Return independent inputs without extras. Negative labels are unknown."""
        given = np.full(len(features), -1) if labels is None else np.asarray(labels)
        known = np.where(given >= 0, given, features.logits.argmax(axis=1))
        none = Extras.none(features)
        scenes, accepted = np.arange(len(known)), np.zeros(len(known), bool)
        return cls(features, known, given >= 0, scenes, accepted, none, none, none, none)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def extras(self) -> dict[str, Extras]:
        """Each group of extras, by name."""
        return {group: getattr(self, group) for group in GROUPS}

    @property
    def counted_rows(self) -> Array:
        """The rows that set the threshold. No scene has more of them than the median one."""
        own = np.flatnonzero(~self.accepted)
        return np.asarray(own[balanced_rows(self.scenes[own])])

    @property
    def counted_scenes(self) -> int:
        """How many scenes set the threshold."""
        return len(np.unique(self.scenes[~self.accepted]))

    @property
    def fitted_rows(self) -> Array:
        """The rows that scorers learn from: the counted ones, and the accepted ones by scene."""
        accepted = np.flatnonzero(self.accepted)
        if len(accepted):
            accepted = accepted[balanced_rows(self.scenes[accepted])]
        return np.union1d(self.counted_rows, accepted)

    @property
    def inliers(self) -> Features[Array]:
        """The images and then their jittered copies."""
        return join([self.features, self.jittered.features])

    @property
    def inlier_sources(self) -> Array:
        """For each of `inliers`, the row of its image."""
        return np.append(np.arange(len(self)), self.jittered.source)

    def take(self, rows: Array, features: Features[Array] | None = None) -> FitSet:
        """Return these images, with the extras that are tied to them.

        `features` are those of these rows, if they are already at hand.
        """
        position = np.full(len(self), -1)
        position[rows] = np.arange(len(rows))
        groups = {}
        for group, extras in self.extras.items():
            renumbered = replace(extras, source=position[extras.source])
            groups[group] = renumbered.take(renumbered.source >= 0)
        by_row = (self.labels, self.labelled, self.scenes, self.accepted)
        labels, labelled, scenes, accepted = (array[rows] for array in by_row)
        features = self.features.take(rows) if features is None else features
        return FitSet(features, labels, labelled, scenes, accepted, **groups)

    def only(self, names: Sequence[str]) -> FitSet:
        """Return this set with only these features."""
        groups: dict[str, Any] = {
            group: replace(extras, features=extras.features.only(names))
            for group, extras in self.extras.items()
        }
        return replace(self, features=self.features.only(names), **groups)

    def with_outliers(self, features: Features[Array], kind: Array, scenes: Array) -> FitSet:
        """Add real outliers. Each scene is tied to an arbitrary image, and so to a fold."""
        anchors = np.random.default_rng(0).permutation(self.fitted_rows)
        return replace(self, outliers=Extras(features, anchors[scenes % len(anchors)], kind))

    def once[Result](self, fit: Callable[..., Result], *settings: Hashable) -> Result:
        """Return `fit(self, *settings)`, computed once however many scorers ask for it."""
        key = (fit, *settings)
        if key not in self._fits:
            self._fits[key] = fit(self, *settings)
        result: Result = self._fits[key]
        return result
