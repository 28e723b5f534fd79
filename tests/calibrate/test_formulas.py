"""Each formula against SciPy, scikit-learn, autograd or plain loops."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import norm
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import OneClassSVM

from calibrate.methods import METHODS, cdr
from calibrate.methods.batch_norm import fit_logistic
from calibrate.methods.covariance import fit_gaussians
from calibrate.methods.crossfit import cross_fit
from calibrate.methods.fused import fuse
from calibrate.methods.members import MEMBERS
from calibrate.methods.members.class_angle import fit_class_angle
from calibrate.methods.members.density import fit_density
from calibrate.methods.temperatures import GRID, logit_temperature
from runtime.scorers.fused import Taught
from runtime.scorers.members.logit_angle import LogitAngle
from runtime.scorers.ops import NUMPY
from runtime.scorers.softmax import Energy
from runtime.thresholds.threshold import Threshold
from tests.calibrate.synthetic import features, fit_set

DATA = fit_set(100, taps=False)
Z, Y = DATA.features.latent.astype(float), DATA.labels
TEST = features(30, 5, taps=False)[0]
LOGITS = TEST.logits.astype(float)


def scores(name):
    return METHODS[name].tune(DATA)(DATA).score(NUMPY, TEST)


def class_means(latent, labels):
    return np.stack([latent[labels == c].mean(axis=0) for c in range(3)])


def precision(latent, labels):
    return (
        LedoitWolf(assume_centered=True)
        .fit(latent - class_means(latent, labels)[labels])
        .precision_
    )


def squared(a, b, matrix=None):
    return cdist(a, b, "mahalanobis", VI=precision(Z, Y) if matrix is None else matrix) ** 2


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("dimensions", [5, 50, 200])
def test_whitening_is_ledoit_wolfs(dimensions):
    x, labels = features(45, 1, dimensions)
    latent, others = x.latent.astype(float), features(9, 2, dimensions)[0].latent
    whiten = fit_gaussians(latent, labels).whitening()
    close(
        cdist(whiten(others), whiten(latent)) ** 2,
        squared(others, latent, precision(latent, labels)),
    )


@pytest.mark.parametrize(("count", "distinct"), [(900, 900), (250, 250), (900, 12), (250, 12)])
def test_a_few_leading_axes_are_those_of_the_full_fit(count, distinct):
    random, rank, dimensions = np.random.default_rng(0), 40, 320
    rotation = np.linalg.qr(random.normal(size=(dimensions, dimensions)))[0]
    rows = random.normal(size=(distinct, dimensions)) / np.arange(1, dimensions + 1) @ rotation
    latent, labels = rows[np.arange(count) % distinct], np.arange(count) % 3
    full, few = fit_gaussians(latent, labels), fit_gaussians(latent, labels, rank)
    kept = min(rank, len(full.variances))
    others = np.pad(
        full.variances, (0, dimensions - len(full.variances)), constant_values=full.rest
    )
    np.testing.assert_allclose(few.variances, full.variances[:kept], rtol=1e-3)
    np.testing.assert_allclose(few.rest, others[kept:].mean(), rtol=1e-3)
    overlaps = np.linalg.svd(few.axes.T @ full.axes[:, :kept], compute_uv=False)
    np.testing.assert_allclose(overlaps, 1, atol=1e-3)


def test_leading_axes_of_identical_latents_are_none():
    assert fit_gaussians(np.ones((400, 320)), np.zeros(400, int), 40).axes.shape == (320, 0)


def test_msp_and_energy():
    np.testing.assert_allclose(scores("msp"), 1 - softmax(LOGITS, axis=1).max(axis=1), rtol=1e-4)
    close(scores("energy"), -logsumexp(LOGITS, axis=1))


def test_mahalanobis_and_gem():
    distances = squared(TEST.latent, class_means(Z, Y))
    close(scores("mahalanobis"), distances.min(axis=1))
    close(scores("gem"), -logsumexp(-distances / 2, axis=1))


def test_knn():
    neighbours = NearestNeighbors(n_neighbors=2).fit(normalize(Z))
    close(scores("knn"), neighbours.kneighbors(normalize(TEST.latent))[0][:, -1])


def test_gradnorm():
    expected = []
    for latent, logits in zip(TEST.latent, TEST.logits, strict=True):
        change = torch.zeros(3, len(latent), requires_grad=True)
        (-(torch.tensor(logits) + change @ torch.tensor(latent)).log_softmax(0).mean()).backward()
        expected.append(-change.grad.abs().sum())
    close(scores("gradnorm"), expected)


def log_densities(x, temperature, kde, leave_out=False):
    if not kde:
        return -squared(x, class_means(Z, Y)) / (2 * temperature)
    kernels = -squared(x, Z) / (2 * temperature)
    weights = 1 - np.eye(*kernels.shape) * leave_out
    shares = [
        weights * (c == Y) / (weights * (c == Y)).sum(axis=1, keepdims=True) for c in range(3)
    ]
    return np.stack([logsumexp(kernels, axis=1, b=share) for share in shares], axis=1)


@pytest.mark.parametrize("kde", [False, True])
def test_cdr_with_algorithm_1(kde):
    logits = DATA.features.logits.astype(float)
    logit = logit_temperature(logits, Y)
    posterior = log_softmax(logits / logit, axis=1)

    def loss(temperature):
        total = 0
        for log_p, log_q, y in zip(
            log_densities(Z, temperature, kde, True), posterior, Y, strict=True
        ):
            ratio = np.mean(np.exp(np.minimum(np.delete(log_p, y) - log_p[y], 50)))
            total += -log_p[y] - np.log(max(1 - ratio, 1e-12)) + np.mean(np.abs(log_p - log_q))
        return total

    ratios = log_densities(TEST.latent, min(GRID, key=loss), kde) - log_softmax(
        LOGITS / logit, axis=1
    )
    close(scores("cdr-kde" if kde else "cdr-mahalanobis"), -ratios.mean(axis=1))


def test_the_logit_temperature_recovers_the_truth_or_stays_one():
    random = np.random.default_rng(0)
    logits = random.normal(0, 5, (5000, 4))
    drawn = (logits / 2.5 + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert logit_temperature(logits, drawn) == pytest.approx(2.5, rel=0.08)
    assert logit_temperature(logits, logits.argmax(axis=1)) == 1


def test_the_kde_cap_takes_from_the_largest_class():
    lopsided = DATA.take(np.append(np.flatnonzero(Y < 2), 2))
    scorer = cdr.fit_cdr_kde(lopsided, cdr.Temperatures(), most=21)
    assert (scorer.log_weights > -1e9).sum(axis=1).tolist() == [10, 10, 1]


def test_batch_norm_scorers():
    scaler = StandardScaler().fit(DATA.features["bn_std"])
    normal, odd, test = (
        scaler.transform(x["bn_std"]) for x in (DATA.features, DATA.corrupted.features, TEST)
    )
    regression = LogisticRegression(alpha=10, tol=1e-8).fit(
        np.vstack([normal, odd]), np.repeat([0, 1], 100)
    )
    ours = fit_logistic(DATA, "std", strength=10, real=False).score(NUMPY, TEST)
    np.testing.assert_allclose(ours, regression.decision_function(test), atol=0.02)
    svm = OneClassSVM(gamma="auto", nu=0.1).fit(normal)
    np.testing.assert_allclose(
        scores("bn-one-class"), -np.log(svm.score_samples(test) / 10), atol=0.02
    )


def test_fused_members():
    warm = cdr.Temperatures(2, 7)
    members = (Energy(), LogitAngle(), fit_class_angle(DATA, warm), fit_density(DATA, warm))
    corruption = MEMBERS["corruption"].tune(DATA)(DATA)
    got = np.stack([m.score(NUMPY, TEST) for m in (*members, corruption)], axis=1)
    unit, test = normalize(Z), normalize(TEST.latent)
    means, matrix = class_means(unit, Y), precision(unit, Y)
    root, centre = np.linalg.cholesky(matrix), means.mean(axis=0)
    cosines = 1 - cdist((test - centre) @ root, (means - centre) @ root, "cosine")
    density = squared(test, means, matrix).mean(axis=1) / 14 + log_softmax(LOGITS / 2, axis=1).mean(
        axis=1
    )
    close(got[:, 0], -logsumexp(LOGITS, axis=1))
    close(got[:, 1], -LOGITS.max(axis=1) / np.linalg.norm(TEST.latent, axis=1))
    close(got[:, 2], -cosines.max(axis=1))
    close(got[:, 3] - got[0, 3], density - density[0])
    close(got[:, 4], logsumexp([fishers_discriminant(kind) for kind in "01"], axis=0))


def fishers_discriminant(kind):
    """On TEST, at mean 0 and variance 1 for the inliers, with a ridge of 0.03."""
    odd = DATA.corrupted.features.take(DATA.corrupted.kind == kind)
    normal, odd, test = (
        np.hstack([x["bn_mean"], np.log(x["bn_std"] + 1e-3)]).astype(float)
        for x in (DATA.features, odd, TEST)
    )
    centre, scale = normal.mean(axis=0), normal.std(axis=0) + 1e-4
    normal, odd, test = ((x - centre) / scale for x in (normal, odd, test))
    pooled = (np.cov(normal.T, bias=True) + np.cov(odd.T, bias=True)) / 2
    direction = np.linalg.inv(pooled + 0.03 * np.eye(10)) @ odd.mean(axis=0)
    return test @ direction / np.std(normal @ direction)


def test_the_fusion_adds_weighted_normal_scores():
    """At each member's quantiles, the p-values and the shares are exactly the documented ones."""
    names = ("energy", "logit-angle", "class-angle", "density", "corruption")
    random = np.random.default_rng(0)
    held_out = random.gamma(2, size=(1000, 5)) * [1, 2, 3, 4, 5]
    groups = {"images": held_out, "corrupted": held_out[:0]}
    fused, _ = fuse(SimpleNamespace(names=names), groups, DATA, np.arange(1000))
    p = random.choice([0.9, 0.7, 0.5, 0.3, 0.05, 0.02], size=(50, 5))
    members = np.stack([np.quantile(held_out[:, i], 1 - p[:, i]) for i in range(5)], axis=1)
    expected = norm.isf(p[:, :4]) @ [0.4, 0.9, 0.5, 0.6] + np.maximum(-np.log(p[:, 4]) - 2, 0)
    fused = replace(fused, members=SimpleNamespace(score=lambda xp, x: members))
    score, member_p_values = fused.explain(NUMPY, None).values()
    close(score, expected)
    np.testing.assert_allclose(member_p_values, p, rtol=0.006)


@pytest.mark.parametrize(("taps", "name"), [(False, "bn_mean"), (True, "deep")])
def test_known_outliers_help(taps, name):
    def shifted(seed):
        x = features(200, seed, taps=taps)[0]
        shift = np.zeros(x[name].shape[1], np.float32)
        shift[:2] = 2.5 * x[name].std(axis=0)[:2] if taps else (0.3, -0.3)
        return x.replace(**{name: x[name] + shift})

    plain = fit_set(100, taps=taps)
    taught = plain.with_outliers(shifted(7), np.full(200, "mine"), np.arange(200))
    fits = [cross_fit(data, ["fused"])["fused"] for data in (plain, taught)]
    before, after = (f.flags(f.scorer.score(NUMPY, shifted(8)), 0.05).mean() for f in fits)
    assert before < 0.2 and after > 0.7


@given(st.lists(st.integers(0, 20), min_size=40), st.integers(-1, 21))
def test_p_values_count_ties(held_out, score):
    threshold = Threshold(np.sort(np.float32(held_out)), len(held_out))
    exact = (1 + sum(s >= score for s in held_out)) / (len(held_out) + 1)
    p = float(threshold.p_value(NUMPY, np.float32([score]))[0])
    assert p == pytest.approx(exact) and p <= exact
    assert (score > threshold.cutoff(0.05)) == (exact <= 0.05)


def test_teaching_one_kind_of_outlier_keeps_the_others():
    """The taught kind lies opposite the plain one, so a sum of the scores would forgive that."""

    def moved(seed, by):
        x = features(200, seed)[0]
        return x.replace(deep=x["deep"] + np.float32(by * (np.arange(24) >= 22)))

    plain = fit_set(300)
    taught = plain.with_outliers(moved(7, 0.2), np.full(200, "mine"), np.arange(200))
    before, after = (cross_fit(data, ["fused"])["fused"] for data in (plain, taught))
    opposite, unseen = moved(8, -8.0), features(2000, 9)[0]
    assert isinstance(after.scorer, Taught)
    old, new = (fitted.scorer.score(NUMPY, opposite) for fitted in (before, after))
    plain_outliers = before.flags(old, 0.01)
    assert np.all(new >= old - 1e-4) and plain_outliers.sum() > 50
    assert after.flags(new, 0.05)[plain_outliers].all()
    assert 0.02 < after.flags(after.scorer.score(NUMPY, unseen), 0.05).mean() < 0.09
