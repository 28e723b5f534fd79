"""Catch a network that was exported with the wrong mean, std or channel order.

A model fine-tuned with frozen batch norm may sit far from its running statistics and be right. So
a misfit alone is no objection: another convention must fit clearly better.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from scipy.stats import entropy

from export.options import CIFAR, IMAGENET, UNIT
from export.passes.image_input import scale_and_shift
from runtime.arrays import Array
from runtime.engine.network import ONE_THREAD, Network
from runtime.errors import InputError
from runtime.features import Features, join
from runtime.inputs.labels import match_labels
from runtime.system.cores import cores
from runtime.system.parallel import chunked, ordered_map

Convention = tuple[tuple[float, ...], tuple[float, ...]]

_CONVENTIONS: tuple[Convention, ...] = (
    (IMAGENET.mean, IMAGENET.std),
    (CIFAR.mean, CIFAR.std),
    ((0.5,) * 3, (0.5,) * 3),
    (UNIT.mean, UNIT.std),
    ((0.0,) * 3, (1 / 255,) * 3),
    (IMAGENET.mean, (1 / 255,) * 3),
)
# Real models measure 0.09 to 0.15 when rightly exported, and 0.37 or more with another family's
# convention.
_GOOD_FIT = 0.25
# Without batch norm, a network that gets this share of the labels right is not questioned.
_GOOD_ACCURACY = 0.85
# McNemar's z, above which a trial is clearly more accurate, and below which clearly less.
_CLEAR_GAIN, _CLEAR_LOSS = 3, -2
# A convention is suggested if it divides the misfit by this, and comes within this factor of the
# best one.
_CLEARLY_BETTER_FIT, _NEARLY_AS_GOOD_FIT = 2, 1.7
# Where the export is refused anyway, this is enough to suggest it.
_BETTER_FIT = 1.5
# Swapped channels must raise the top logit by this many standard errors, and by this share of its
# spread over the images.
_RISE_IN_ERRORS, _RISE_IN_SPREADS = 4, 0.2
# They must also leave this share of the predictions as they are, or else spread them further.
_SAME_PREDICTIONS = 0.7


@dataclass(frozen=True)
class _Sample:
    network: Network
    inputs: list[Array]
    features: Features[Array]
    labels: list[str | int | None]

    @cached_property
    def swapped(self) -> Features[Array]:
        """The features with red and blue exchanged."""
        return _run(self.network, [pixels[..., ::-1] for pixels in self.inputs])

    @cached_property
    def swapped_gain(self) -> float:
        return self.accuracy_gain(self.swapped)

    def correct(self, features: Features[Array]) -> Array:
        # Matched anew for each trial: under a wrong convention, right labels match nothing.
        predicted = features.logits.argmax(axis=1)
        matched = match_labels(self.labels, predicted, self.network.info.classes)
        return np.asarray(predicted == matched.labels)

    def accuracy_gain(self, other: Features[Array]) -> float:
        """McNemar's z for `other` against the network as it was exported."""
        ours, theirs = self.correct(self.features), self.correct(other)
        return float((theirs.sum() - ours.sum()) / np.sqrt(max(1, np.sum(ours != theirs))))


def check_normalisation(
    network: Network, inputs: list[Array], features: Features[Array], labels: list[str | int | None]
) -> None:
    """Refuse a network that clearly fits these images better under other export options.

    `features` and `labels` belong to `inputs`, a sample of the calibration images.
    """
    if not network.info.takes_images:
        return
    sample = _Sample(network, inputs, features, labels)
    better = _better_conventions(sample, _CLEARLY_BETTER_FIT)
    swap = not better and inputs[0].shape[2] == 3 and _prefers_swapped_channels(sample)
    if swap:
        # Under a wrong mean and std, a model may prefer either order.
        better = _better_conventions(sample, _BETTER_FIT)
    remedies = [f"--mean {_numbers(mean)} --std {_numbers(std)}" for mean, std in better]
    if swap and not better:
        remedies = ["no --bgr" if network.info.model_bgr else "--bgr"]
    if remedies:
        info = network.info
        raise InputError(
            f"{network.path} was exported with mean {_numbers(info.mean)}, "
            f"std {_numbers(info.std)} "
            f"and {'BGR' if info.model_bgr else 'RGB'} order, but these images fit the model "
            f"clearly better otherwise. Export it again with {' or with '.join(remedies)}"
            f"{'' if better else ' (or, if your arrays are BGR, convert them to RGB)'}. "
            "If the export is right, add --keep-normalisation."
        )


def misfit(features: Features[Array]) -> float:
    """Return how far the batch norms' inputs are from mean 0 and variance 1, over all layers."""
    spread = np.sqrt(np.mean(features["bn_std"].astype(np.float64) ** 2, axis=0)) + 1e-6
    return float(np.sqrt(np.mean(np.log(spread) ** 2 + features["bn_mean"].mean(axis=0) ** 2)))


def _better_conventions(sample: _Sample, factor: float) -> list[Convention]:
    tapped = "bn_std" in sample.features
    known = sum(label is not None for label in sample.labels)
    accurate = sample.correct(sample.features).sum() >= _GOOD_ACCURACY * known
    in_order = misfit(sample.features) < _GOOD_FIT if tapped else accurate
    if in_order:
        return []
    by_fit, by_accuracy = [], []
    for convention in _CONVENTIONS:
        if sample.inputs[0].shape[2] == 1:
            convention = (float(np.mean(convention[0])),), (float(np.mean(convention[1])),)
        trial = _run(_renormalised(sample.network, convention), sample.inputs)
        gain = sample.accuracy_gain(trial)
        fits_better = tapped and misfit(trial) < misfit(sample.features) / factor
        if fits_better and gain > _CLEAR_LOSS:
            by_fit.append((misfit(trial), convention))
        elif gain > max(_CLEAR_GAIN, sample.swapped_gain):
            by_accuracy.append(((-round(gain), misfit(trial) if tapped else -gain), convention))
    close = [entry for entry in sorted(by_fit) if entry[0] < _NEARLY_AS_GOOD_FIT * min(by_fit)[0]]
    most_accurate = [convention for _, convention in sorted(by_accuracy)[:1]]
    return [convention for _, convention in close] or most_accurate


def _prefers_swapped_channels(sample: _Sample) -> bool:
    """Layer averages barely show the channel order, but the strength of the top logit does."""
    gain, ours, theirs = sample.swapped_gain, sample.features.logits, sample.swapped.logits
    rise = theirs.max(axis=1) - ours.max(axis=1)
    error, spread = rise.std() / np.sqrt(len(rise)), ours.max(axis=1).std()
    clear = rise.mean() > max(_RISE_IN_ERRORS * error, _RISE_IN_SPREADS * spread)
    # Where colour is the class, swapping channels can make a model sure of one wrong answer.
    before, after = (entropy(np.bincount(logits.argmax(axis=1))) for logits in (ours, theirs))
    agreed = np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
    plausible = agreed > _SAME_PREDICTIONS or after > before
    return gain > _CLEAR_GAIN or bool(clear and gain >= 0 and plausible)


def _renormalised(network: Network, convention: Convention) -> Network:
    model = onnx.load_model_from_string(network.content)
    values = dict(zip(network.info.normalisation, scale_and_shift(*convention), strict=True))
    for tensor in model.graph.initializer:
        if tensor.name in values:
            array = values[tensor.name].astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return Network(network.path, ONE_THREAD, content=model.SerializeToString())


def _run(network: Network, inputs: list[Array]) -> Features[Array]:
    return join(list(ordered_map(network.features, chunked(inputs, network.chunk_size), cores())))


def _numbers(values: tuple[float, ...] | list[float]) -> str:
    return " ".join(f"{value:g}" for value in values)
