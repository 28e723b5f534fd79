"""The features that scorers are fitted on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibrate.methods.covariance import ClassGaussians, fit_gaussians
from runtime.arrays import Array, Features
from runtime.thresholds.scenes import balanced_rows


@dataclass(frozen=True)
class Extras:
    """Further inputs, each tied to one calibration image, whose fold it shares."""

    features: Features[Array]
    source: Array
    kind: Array

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Array) -> "Extras":
        return Extras(self.features[rows], self.source[rows], self.kind[rows])

    @classmethod
    def none(cls, like: Features[Array]) -> "Extras":
        return cls(like[:0], np.empty(0, int), np.empty(0, str))


EXTRAS = ("jittered", "corrupted", "changed", "outliers")


@dataclass(frozen=True)
class Training:
    features: Features[Array]
    labels: Array  # the network's prediction where `labelled` is false
    labelled: Array
    scenes: Array
    jittered: Extras  # random harmless changes, fitted as inliers
    corrupted: Extras  # stand-ins for outliers
    changed: Extras  # fixed harmless changes, which are only ever scored
    outliers: Extras  # real ones, from --ood

    @classmethod
    def of(cls, features: Features[Array], labels: Array | None = None) -> "Training":
        """Independent inputs without extras. Negative labels are unknown."""
        given = np.full(len(features), -1) if labels is None else np.asarray(labels)
        known = np.where(given >= 0, given, features.logits.argmax(axis=1))
        none = Extras.none(features)
        return cls(features, known, given >= 0, np.arange(len(known)), none, none, none, none)

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Array) -> "Training":
        """These images, with the extras tied to them."""
        position = np.full(len(self), -1)
        position[rows] = np.arange(len(rows))
        extras = []
        for name in EXTRAS:
            renumbered = replace(getattr(self, name), source=position[getattr(self, name).source])
            extras.append(renumbered[renumbered.source >= 0])
        own = (self.features[rows], self.labels[rows], self.labelled[rows], self.scenes[rows])
        return Training(*own, *extras)

    def with_outliers(self, features: Features[Array], kind: Array, scenes: Array) -> "Training":
        """Each scene of outliers is tied to an arbitrary image, which spreads them over folds."""
        anchors = np.random.default_rng(0).permutation(np.unique(balanced_rows(self.scenes)))
        return replace(self, outliers=Extras(features, anchors[scenes % len(anchors)], kind))

    @cached_property
    def gaussians(self) -> ClassGaussians:
        """Fitted once for all the scorers that use it."""
        return fit_gaussians(self.features.latent, self.labels)
