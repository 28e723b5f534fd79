"""The members that read `early` and `deep`, against dense matrices; and how they are mixed."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.preprocessing import normalize

from calibrate.features.lean import without_statistics
from calibrate.methods.members import MEMBERS
from calibrate.methods.mix import choose_mix
from export import export
from runtime.engine.network import Network
from runtime.scorers.ops import NUMPY
from tests.calibrate.synthetic import features, fit_set
from tests.models import small_net
from tests.pictures import stripes

DATA, TEST = fit_set(150), features(30, 5)[0]
PREDICTED = TEST.logits.argmax(axis=1)


def member(name):
    return MEMBERS[name].tune(DATA)(DATA).score(NUMPY, TEST)


class Dense:
    """The pooled covariance within the leading half of the axes, and one variance outside them."""

    def __init__(self, name):
        x, labels = DATA.features[name].astype(float), DATA.labels
        width = x.shape[1]
        self.centre = x.mean(axis=0)  # the classes are of one size
        self.own, self.test = x - self.centre, TEST[name] - self.centre
        axes = np.linalg.svd(self.own)[2][: width // 2].T
        self.inside = axes @ axes.T
        outside = np.eye(width) - self.inside
        self.means = np.stack([self.own[labels == c].mean(axis=0) for c in range(3)]) @ self.inside
        within = np.cov((self.own @ self.inside - self.means[labels]).T, bias=True)
        rest = np.sum((self.own @ outside) ** 2) / len(x)
        covariance = within + outside * rest / (width - width // 2)
        self.precision = np.linalg.inv(
            covariance + 0.05 * np.trace(covariance) / width * np.eye(width)
        )

    def squared(self, x):
        return np.einsum("bi,ij,bj->b", x, self.precision, x)


@pytest.fixture(autouse=True)
def exact_axes(monkeypatch):
    """The randomised axes only come near the leading ones, and any near ones serve."""
    monkeypatch.setattr(
        "calibrate.methods.low_rank.leading_axes", lambda x, rank: np.linalg.svd(x)[2][:rank].T
    )


@pytest.mark.parametrize("name", ["early", "deep"])
def test_the_distance_is_to_the_predicted_class_in_its_own_units(name):
    dense = Dense(name)
    own = dense.squared(dense.own - dense.means[DATA.labels])
    typical = np.array([(own[DATA.labels == c].sum() + 10 * own.mean()) / 60 for c in range(3)])
    expected = dense.squared(dense.test - dense.means[PREDICTED]) / typical[PREDICTED]
    np.testing.assert_allclose(member(f"{name}-distance"), expected, rtol=1e-3)


def test_deep_class_is_a_relative_distance():
    dense = Dense("deep")
    expected = dense.squared(dense.test - dense.means[PREDICTED]) - dense.squared(dense.test)
    np.testing.assert_allclose(member("deep-class"), expected, rtol=1e-3, atol=1e-2)


def test_early_neighbours_sums_five_cosines():
    dense = Dense("early")
    root = np.linalg.cholesky(dense.precision)
    cosines = normalize(dense.test @ root) @ normalize(dense.own @ dense.inside @ root).T
    expected = -np.sort(cosines)[:, -5:].sum(axis=1)
    np.testing.assert_allclose(member("early-neighbours"), expected, rtol=1e-3)


def test_the_margin_is_the_lead_over_the_other_classes():
    ascending = np.sort(TEST.logits)
    lead = ascending[:, -1] - logsumexp(ascending[:, :-1], axis=1)
    expected = -lead / np.linalg.norm(TEST.latent, axis=1)
    np.testing.assert_allclose(member("margin"), expected, atol=1e-5)


def mix(lowest_margin, rise, classes=3, data=None):
    normal = np.random.default_rng(0).normal(size=2000)
    inliers = {"margin": -np.linspace(lowest_margin, 1, 2000), "early-neighbours": normal}
    data = data or fit_set(classes, classes=classes)
    return choose_mix(data, inliers, {"early-neighbours": normal + rise})


def test_the_mix_follows_what_the_images_show():
    assert mix(0.9, rise=2) == (0, 0, 1)
    assert mix(0.0, rise=2) == (0, 1, 0)
    assert mix(0.0, rise=0) == (1, 0, 0)
    assert mix(0.0, rise=1) == (0, 1, 0) and mix(0.0, rise=1.8, classes=10) == (1, 0, 0)
    between = mix(0.4, rise=0.55)
    assert min(between) > 0.1 and sum(between) == pytest.approx(1)


def test_learning_camera_changes_keeps_the_member_that_does():
    assert mix(0.9, rise=2, data=replace(DATA, changed=DATA.corrupted)) == (1, 0, 0)


def test_the_copies_run_without_statistics_and_get_the_same_other_features(tmp_path):
    full = Network(export(small_net(), tmp_path / "n.onnx", size=16).path)
    images = stripes(8, 1)[0]
    expected, got = full.features(images), without_statistics(full).features(images)
    assert expected.arrays.keys() - got.arrays.keys() == {"bn_mean", "bn_std"}
    for name in got.arrays:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-4, atol=1e-4)
