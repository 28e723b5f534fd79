"""Probabilities are never taken for logits, however the model computes them."""

import numpy as np
import pytest
import torch
from torch import nn

from export import export
from runtime import InputError
from runtime.engine.network import Network
from tests.models import by_hooks, small_net
from tests.pictures import blotches

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGES = blotches(5, 0)


class Ended(nn.Module):
    def __init__(self, ending, classes=5):
        super().__init__()
        self.body, self.ending = small_net(classes), ending

    def forward(self, x):
        return self.ending(self.body(x))


def exported_and_true_logits(module, tmp_path, as_onnx=False):
    source = module
    if as_onnx:
        source = tmp_path / "theirs.onnx"
        torch.onnx.export(module.eval(), (torch.zeros(1, 3, 16, 16),), source, dynamo=False)
    network = Network(export(source, tmp_path / "n.onnx", size=16).path)
    true = by_hooks(module.body, IMAGES, network.info.mean, network.info.std)["logits"]
    return network.features(IMAGES).logits, torch.from_numpy(true)


def by_hand(z):
    powers = (z - z.amax(1, keepdim=True)).exp()
    return 100 * powers / powers.sum(1, keepdim=True)


SQUASHED = {
    "clamp": lambda z: z.softmax(1).clamp(1e-7, 1 - 1e-7),
    "wide clamp": lambda z: z.softmax(1).clamp(0.05, 0.9),
    "exp": lambda z: z.log_softmax(1).exp(),
    "log": lambda z: z.softmax(1).log(),
    "log with epsilon": lambda z: (z.softmax(1) + 1e-6).log(),
    "exp over sum": lambda z: z.exp() / z.exp().sum(1, keepdim=True),
    "shifted exp over sum": by_hand,
    "minus logsumexp": lambda z: z - z.logsumexp(1, keepdim=True),
    "percent": lambda z: z.softmax(1) * 100,
    "twice": lambda z: z.softmax(1).softmax(1),
    "sigmoid": lambda z: z.sigmoid().clamp(1e-4, 1 - 1e-4),
    "sigmoid by hand": lambda z: 1 / (1 + (-z).exp()),
}


@pytest.mark.parametrize("as_onnx", [False, True])
@pytest.mark.parametrize("ending", SQUASHED)
def test_the_true_logits_are_recovered(tmp_path, ending, as_onnx):
    got, true = exported_and_true_logits(Ended(SQUASHED[ending]), tmp_path, as_onnx)
    np.testing.assert_allclose(got, true, atol=1e-4)


def test_a_single_clamped_probability_becomes_two_logits(tmp_path):
    got, true = exported_and_true_logits(Ended(SQUASHED["sigmoid"], classes=1), tmp_path)
    np.testing.assert_allclose(got, true * torch.tensor([-0.5, 0.5]), atol=1e-4)


def test_a_temperature_stays(tmp_path):
    got, true = exported_and_true_logits(Ended(lambda z: (z / 1.5).softmax(1) * 100), tmp_path)
    np.testing.assert_allclose(got, true / 1.5, atol=1e-4)


@pytest.mark.parametrize("as_onnx", [False, True])
@pytest.mark.parametrize("last", [lambda p: p, lambda p: 100 * p, torch.log])
def test_an_ensembles_average_becomes_its_centred_logarithms(tmp_path, last, as_onnx):
    def average(z):
        return (z.softmax(1) + (3 * z.flip(1)).softmax(1)) / 2

    got, true = exported_and_true_logits(Ended(lambda z: last(average(z))), tmp_path, as_onnx)
    logarithms = average(true).log()
    np.testing.assert_allclose(got, logarithms - logarithms.mean(1, keepdim=True), atol=1e-4)


@pytest.mark.parametrize(
    "ending",
    [lambda z: z.softmax(1)[:, :3], lambda z: (z.sigmoid() + z.flip(1).sigmoid()) / 2],
)
def test_other_probabilities_are_refused(tmp_path, ending):
    with pytest.raises(InputError, match="no logits can be recovered"):
        export(Ended(ending), tmp_path / "n.onnx", size=16)


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z / 10 + 0.2,
        lambda z: z.relu(),
        lambda z: z * z.sigmoid(),
        lambda z: 30 * (z / 30).tanh(),
        lambda z: 16 * nn.functional.normalize(z),
    ],
)
def test_logits_of_other_kinds_stay_as_they_are(tmp_path, ending):
    got, true = exported_and_true_logits(Ended(ending), tmp_path)
    np.testing.assert_allclose(got, ending(true), atol=1e-4)
