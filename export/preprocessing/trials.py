"""Try settings on a sample of images, and compare them by batch norm and by labels."""

import numpy as np
from scipy.special import softmax

from export.input_spec import InputSpec
from export.preprocessing.probe import Probe, Response
from export.preprocessing.rivals import recipe_of
from export.preprocessing.sample import ImageSample
from runtime.arrays import Array
from runtime.inputs.labels import match_labels

# How many images a glance, the statistics and the labels get. A slow network gets fewer.
# The keys are the multiplications that one image takes at least.
_COUNTS = {0: (12, 64, 256), 1.5e9: (10, 32, 128), 3.5e9: (6, 20, 64)}
# A glance is enough to rule out a setting whose misfit is this large.
FAR_OFF = 0.2
# At the right settings, fifteen real models measured 0.004 to 0.035, and a frozen one 0.19.
_REMEMBERED = 0.06
# A gain below this, in standard errors, speaks against a rival.
CLEAR_LOSS = -2.0
_ABOVE_CHANCE = 0.25  # of the way to perfect
# Training zooms in at random, up to some limit, which would otherwise pass for a larger size.
_ZOOMS = (1.0, 1.3, 1.8)


class Trials:
    """Runs each setting once, however often it is asked about."""

    def __init__(self, probe: Probe, sample: ImageSample, classes: list[str]) -> None:
        self.probe, self.sample, self._classes = probe, sample, classes
        speed = max(least for least in _COUNTS if least <= probe.multiplications)
        self._fewest, self._few, self._most = _COUNTS[speed]
        self._responses: dict[object, Response] = {}

    def misfit(self, spec: InputSpec, zoom: float = 1.0) -> float:
        """How far the batch norms' inputs are from their running statistics."""
        if not self.probe.has_batch_norm:
            return np.inf
        if self.glance(spec) > FAR_OFF:
            return self.glance(spec)
        return self._respond(spec, range(self._few), zoom).misfit

    def glance(self, spec: InputSpec) -> float:
        """The misfit on a few images, which is quick, and higher by their chance differences."""
        return self._respond(spec, range(self._fewest)).misfit

    def fit(self, spec: InputSpec) -> float:
        """The misfit at the best zoom."""
        return self.misfit(spec, self._best_zoom(spec))

    def remembered(self, spec: InputSpec) -> float | None:
        """The misfit, if it is so small that batch norm was trained on such images."""
        misfit = self.misfit(spec)
        if misfit >= _REMEMBERED:
            misfit = self.fit(spec)
        return misfit if misfit < _REMEMBERED else None

    def margin(self, spec: InputSpec, rival: InputSpec) -> float:
        """How many times better `spec` fits than `rival` does."""
        if spec.recipe.shape != rival.recipe.shape:
            return self.fit(rival) / self.fit(spec)
        zoom = self._best_zoom(min(spec, rival, key=self.misfit))
        return self.misfit(rival, zoom) / self.misfit(spec, zoom)

    def _best_zoom(self, spec: InputSpec) -> float:
        """The zoom at which the images look most like the training images."""
        best = _ZOOMS[0]
        for zoom in _ZOOMS[1:]:
            if not self.misfit(spec, zoom) < self.misfit(spec, best):
                break
            best = zoom
        return best

    def logits(self, spec: InputSpec, every: bool = False) -> Array | None:
        """The logits of the first images, or of every one."""
        first = self._respond(spec, range(self._few)).logits
        if first is None or not every or len(first) == len(self.sample.images):
            return first
        rest = self._respond(spec, range(self._few, self._most)).logits
        return None if rest is None else np.vstack([first, rest])

    def truth(self, *logits: Array) -> Array:
        """Each image's class, or a negative number, as the best of these predictions bears out.

        Under a wrong setting, right labels match nothing. As many as there are classes are then
        taken in sorted order.
        """
        readings, names = [], sorted(set(self.sample.labels) - {None}, key=str)
        for scores in logits:
            predicted, given = scores.argmax(axis=1), self.sample.labels[: len(scores)]
            labels = match_labels(given, predicted, self._classes).labels
            if (labels < 0).all() and len(names) == len(self._classes):
                labels = np.array([names.index(x) if x in names else -1 for x in given])
            readings.append((int(np.sum(labels == predicted)), labels))
        return max(readings, key=lambda reading: reading[0])[1]

    @property
    def labelled(self) -> bool:
        return any(label is not None for label in self.sample.labels)

    def accuracy(self, spec: InputSpec, every: bool = True) -> float | None:
        """The accuracy on the first labelled images or on every one, if the labels are classes."""
        logits = self.logits(spec, every) if self.labelled else None
        if logits is None or not (known := (truth := self.truth(logits)) >= 0).any():
            return None
        return float(np.mean((logits.argmax(axis=1) == truth)[known]))

    def beats_chance(self, spec: InputSpec) -> bool:
        """Whether the accuracy is well above a guess's."""
        chance = 1 / len(self._classes)
        return (self.accuracy(spec) or 0) > chance + _ABOVE_CHANCE * (1 - chance)

    def gain(self, current: InputSpec, rival: InputSpec, other: Trials | None = None) -> float:
        """By how many standard errors `rival` predicts the labels better. Zero without labels.

        `other` is the network to run `rival` on, if it is not this one.
        """
        gain = 0.0
        for every in (False, True) if self.labelled else ():
            ours, theirs = self.logits(current, every), (other or self).logits(rival, every)
            if ours is None or theirs is None:
                break
            count = min(len(ours), len(theirs))
            ours, theirs = ours[:count], theirs[:count]
            gain = _paired_gain(ours, theirs, self.truth(ours, theirs))
            if gain <= 0:  # more images would hardly turn that into a clear gain
                break
        return gain

    def _respond(self, spec: InputSpec, rows: range, zoom: float = 1.0) -> Response:
        """The images are zoomed by different amounts, up to `zoom`."""
        recipe = recipe_of(spec)
        key = (recipe, *spec.mean, *spec.std, spec.bgr, zoom, rows)
        if key not in self._responses:
            images = self.sample.images[rows.start : rows.stop]
            zooms = np.linspace(1, zoom, len(images))
            pixels = np.stack([x.prepare(recipe, z) for x, z in zip(images, zooms, strict=True)])
            self._responses[key] = self.probe.respond(self._floats(spec, pixels))
        return self._responses[key]

    def _floats(self, spec: InputSpec, pixels: Array) -> Array:
        """The graph still swaps the channels if it was exported to, so only a change is made."""
        swap = spec.bgr != self.probe.swaps_channels
        return InputSpec(spec.recipe, spec.mean, spec.std, bgr=swap).for_source(pixels)


def times_better(factor: float, than: str) -> str:
    """Return a margin in words."""
    times = "over 100" if factor > 100 else f"{factor:.1f}"
    return f"batch norm fits {times} times better than {than}"


def _paired_gain(ours: Array, theirs: Array, truth: Array) -> float:
    """A paired test of Brier scores. Being less sure of the same mistakes is no gain."""
    known = np.flatnonzero(truth >= 0)
    if len(known) < 2:
        return 0.0
    losses, right = [], []
    for logits in (ours, theirs):
        errors = softmax(np.nan_to_num(logits[known].astype(np.float64)), axis=1)
        right.append(np.sum(errors.argmax(axis=1) == truth[known]))
        errors[np.arange(len(known)), truth[known]] -= 1
        losses.append(np.sum(errors**2, axis=1))
    change = losses[0] - losses[1]
    # The floor keeps a tiny but steady change of confidence from counting.
    gain = float(change.mean() / np.sqrt((change.var() + 0.01) / len(known)))
    return gain if gain * (right[1] - right[0]) > 0 else 0.0
