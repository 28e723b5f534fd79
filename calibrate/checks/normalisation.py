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
from runtime.arrays import Array, Features, join
from runtime.engine.network import Network
from runtime.errors import InputError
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
    """`features` and `labels` belong to `inputs`, a sample of the calibration images."""
    if not network.info.normalisation:
        return
    sample = _Sample(network, inputs, features, labels)
    better = _better_conventions(sample)
    remedies = [f"--mean {_numbers(mean)} --std {_numbers(std)}" for mean, std in better]
    if not better and inputs[0].shape[2] == 3 and _prefers_swapped_channels(sample):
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
    """How far the batch norms' inputs are from mean 0 and variance 1, over all layers."""
    spread = np.sqrt(np.mean(features.bn_std.astype(np.float64) ** 2, axis=0)) + 1e-6
    return float(np.sqrt(np.mean(np.log(spread) ** 2 + features.bn_mean.mean(axis=0) ** 2)))


def _better_conventions(sample: _Sample) -> list[Convention]:
    tapped = sample.features.bn_std.size > 0
    known = sum(label is not None for label in sample.labels)
    accurate = sample.correct(sample.features).sum() >= 0.85 * known
    if misfit(sample.features) < _GOOD_FIT if tapped else accurate:
        return []
    by_fit, by_accuracy = [], []
    for convention in _CONVENTIONS:
        if sample.inputs[0].shape[2] == 1:
            convention = (float(np.mean(convention[0])),), (float(np.mean(convention[1])),)
        trial = _run(_renormalised(sample.network, convention), sample.inputs)
        gain = sample.accuracy_gain(trial)
        if tapped and gain > -2 and misfit(trial) < misfit(sample.features) / 2:
            by_fit.append((misfit(trial), convention))
        elif gain > max(3, sample.swapped_gain):
            by_accuracy.append((-gain, convention))
    close = [entry for entry in sorted(by_fit) if entry[0] < 1.7 * min(by_fit)[0]]
    return [convention for _, convention in close or sorted(by_accuracy)[:1]]


def _prefers_swapped_channels(sample: _Sample) -> bool:
    """Layer averages barely show the channel order, but the strength of the top logit does."""
    gain, ours, theirs = sample.swapped_gain, sample.features.logits, sample.swapped.logits
    rise = theirs.max(axis=1) - ours.max(axis=1)
    clear = rise.mean() > max(4 * rise.std() / np.sqrt(len(rise)), 0.2 * ours.max(axis=1).std())
    # Where colour is the class, swapping channels can make a model sure of one wrong answer.
    before, after = (entropy(np.bincount(logits.argmax(axis=1))) for logits in (ours, theirs))
    agreed = np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
    return gain > 3 or bool(clear and gain >= 0 and (agreed > 0.7 or after > before))


def _renormalised(network: Network, convention: Convention) -> Network:
    model = onnx.load_model_from_string(network.content)
    values = dict(zip(network.info.normalisation, scale_and_shift(*convention), strict=True))
    for tensor in model.graph.initializer:
        if tensor.name in values:
            array = values[tensor.name].astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return Network(network.path, threads=1, content=model.SerializeToString())


def _run(network: Network, inputs: list[Array]) -> Features[Array]:
    return join(list(ordered_map(network.features, chunked(inputs, network.chunk_size), cores())))


def _numbers(values: tuple[float, ...] | list[float]) -> str:
    return " ".join(f"{value:g}" for value in values)
