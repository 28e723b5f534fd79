"""The checks that every scorer passes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from calibrate.assemble import assemble
from calibrate.features.fit_set import FitSet
from calibrate.methods import METHODS
from calibrate.methods.crossfit import assign_folds, cross_fit
from runtime.formats.calibration_file import dump_calibration, load_calibration
from runtime.scorers import score_all
from runtime.scorers.ops import NUMPY, NUMPY_ONE_THREAD
from tests.calibrate.synthetic import features, fit_set

INLIERS = features(2000, 2)[0]


def fit(name, data):
    return cross_fit(data, [name])[name]


def auroc(scorer, **shape):
    inliers, outliers = features(200, 2, **shape)[0], features(200, 3, outlying=True, **shape)[0]
    scores = [score_all(scorer, group) for group in (inliers, outliers)]
    return roc_auc_score(np.repeat([0, 1], 200), np.concatenate(scores))


@pytest.fixture(scope="module", params=METHODS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(name):
    return fit(name, fit_set(600))


def test_outliers_score_higher(fitted):
    assert auroc(fitted.scorer) > 0.8


def test_the_false_alarm_rate_holds(fitted):
    assert 0.05 < fitted.flags(score_all(fitted.scorer, INLIERS), 0.1).mean() < 0.15


@settings(max_examples=10)
@given(st.lists(st.integers(0, 49), min_size=1, max_size=20))
def test_a_subset_scores_as_the_whole_does(fitted, rows):
    whole, part = (score_all(fitted.scorer, INLIERS.take(r)) for r in (slice(50), np.array(rows)))
    assert part.dtype == np.float32
    np.testing.assert_allclose(part, whole[rows], atol=1e-4 * whole.std())


@pytest.mark.parametrize(("rows", "columns"), [(1, 9), (5, 9), (1, 900), (5, 900)])
def test_one_thread_products_are_the_same_products(rows, columns):
    x, matrix = (np.random.default_rng(0).normal(size=s) for s in ((rows, 500), (500, columns)))
    np.testing.assert_allclose(NUMPY_ONE_THREAD.matmul(x, matrix), x @ matrix, atol=1e-9)


def test_saving_and_loading_changes_nothing(name, fitted, tmp_path):
    before = assemble(FitSet.of(INLIERS), fitted, 0.05, "hash")
    (tmp_path / "c.npz").write_bytes(dump_calibration(before))
    after = load_calibration(tmp_path / "c.npz", tmp_path / "n.onnx", "hash")
    np.testing.assert_equal(after.judge(NUMPY, INLIERS), before.judge(NUMPY, INLIERS))


def test_a_scorer_reads_exactly_what_it_declares(fitted):
    scorer, reads = fitted.scorer, set(fitted.scorer.reads)
    np.testing.assert_array_equal(
        scorer.score(NUMPY, INLIERS.only(reads)), scorer.score(NUMPY, INLIERS.only(INLIERS.arrays))
    )
    for name in reads:
        with pytest.raises(KeyError, match=name):
            scorer.score(NUMPY, INLIERS.only(reads - {name}))


def test_fitting_repeats(name, fitted):
    np.testing.assert_array_equal(fit(name, fit_set(600)).threshold.scores, fitted.threshold.scores)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_rescaled_latents_get_the_same_p_values(name, factor):
    def p_values(scale):
        data, test = fit_set(90), INLIERS.replace(latent=INLIERS.latent * scale)
        scaled = data.features.replace(latent=data.features.latent * scale)
        result = fit(name, replace(data, features=scaled))
        return result.threshold.p_value(NUMPY, score_all(result.scorer, test))

    np.testing.assert_allclose(p_values(factor), p_values(1), atol=2 / 91)


@pytest.mark.parametrize("dimensions", [100, 600])
def test_fewer_images_than_dimensions(name, dimensions):
    assert auroc(fit(name, fit_set(60, dimensions=dimensions)).scorer, dimensions=dimensions) > 0.8


@pytest.mark.parametrize("trouble", ["lone image", "dead dimension", "one class", "all lone"])
def test_awkward_sets_give_finite_scores(name, trouble):
    data = fit_set(45, classes=45 if trouble == "all lone" else 3)
    if trouble == "lone image":
        data = data.take(np.append(2, np.flatnonzero(data.labels < 2)))
    elif trouble == "one class":
        data = data.take(np.flatnonzero(data.labels == 0))
    elif trouble == "dead dimension":
        data.features.latent[:, 3] = data.features["bn_std"][:, 1] = 0
    scores = fit(name, data).threshold.scores
    assert np.isfinite(scores).all() and scores.std() > 0


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("field", ["logits", "latent"])
def test_broken_activations_are_never_accepted(name, fitted, field, value):
    broken = INLIERS.take(np.arange(2))
    broken[field][0, 1] = value
    with np.errstate(all="ignore"):
        judged = assemble(FitSet.of(INLIERS), fitted, 0.05, "").judge(NUMPY, broken)
    assert judged["p_value"][0] == pytest.approx(1 / 601) and judged["p_value"][1] > 1 / 600


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 60)), min_size=2))
def test_a_scene_stays_in_one_fold(rows):
    labels, scenes = np.array(rows).T
    folds = assign_folds(labels, scenes)
    assert len(set(zip(scenes, folds, strict=True))) == len(set(scenes))
    assert len(set(folds)) == min(20, len(set(scenes)))
