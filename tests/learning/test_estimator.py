import copy
import dataclasses
import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hipjax as hj
from hipjax.learning.estimator import HIPDensity
from tests.classification.helpers import DATA_FREE_CHECKS, Logistic

pytestmark = [
    pytest.mark.xdist_group("estimator"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

HAAR = hj.Packet("haar", depth=1)
GRAPH = hj.graphs.single_label(2, transform=HAAR, context=None)
LABELS = np.arange(12) % 2
IMAGES = np.random.default_rng(0).normal(size=(12, 32, 32)) * (1 + 4 * LABELS[:, None, None]) + 100


@functools.cache
def get_fitted():
    return HIPDensity(GRAPH, max_iterations=15).fit(IMAGES)


@pytest.mark.parametrize("check", DATA_FREE_CHECKS, ids=lambda check: check.__name__)
def test_estimator_check(check):
    check("HIPDensity", HIPDensity())


@pytest.mark.parametrize("method", ["score_samples", "transform", "get_feature_names_out", "sample", "save"])
def test_unfitted_estimator_raises_not_fitted_error(method):
    with pytest.raises(NotFittedError):
        getattr(HIPDensity(), method)(IMAGES)


def test_white_noise_scores_its_true_log_density():
    images = np.random.default_rng(1).normal(50, 3, (40, 32, 32))
    density, expected = HIPDensity(GRAPH, sizes={"a": 1}).fit(images[:30]), stats.norm(50, 3).logpdf(images[30:])
    np.testing.assert_allclose(density.score_samples(images[30:]), expected.sum((1, 2)), rtol=2e-3)
    assert density.score(images[30:]) == pytest.approx(density.score_samples(images[30:]).mean())


def test_grid_search_selects_the_label_size():
    search = GridSearchCV(HIPDensity(GRAPH, max_iterations=15), {"sizes__a": np.array([1, 2])}, cv=2).fit(IMAGES)
    assert search.best_estimator_.model_.graph.sizes == {"a": (2,)}
    assert clone(search.best_estimator_).get_params()["sizes__a"] == 2
    with pytest.raises(ValueError, match="no label 'm'"):
        HIPDensity(GRAPH).set_params(sizes__m=2).fit(IMAGES)


def test_features_are_named_and_add_up():
    series = pd.Series([*IMAGES[:2], IMAGES[2, :16]], index=[2, 0, 1])
    table = copy.copy(get_fitted()).set_output(transform="pandas").transform(series)
    assert list(table) == ["occupancy_a0_level0", "occupancy_a1_level0", "log_prob_level0"]
    assert list(table.index) == [2, 0, 1]
    np.testing.assert_allclose(table.filter(like="occupancy").sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(table.log_prob_level0 * [1024, 1024, 512], get_fitted().score_samples(series), rtol=1e-5)


def test_occupancies_separate_the_classes_in_a_pipeline():
    density = HIPDensity(GRAPH, features="occupancies", max_iterations=15)
    pipeline = make_pipeline(density, StandardScaler(), LogisticRegression()).fit(iter(IMAGES[:8]), LABELS[:8])
    assert pipeline.score(IMAGES[8:], LABELS[8:]) == 1


def test_fisher_scores_equal_finite_differences():
    density = copy.copy(get_fitted()).set_params(features="fisher")
    scores = pd.Series(density.transform(IMAGES[:1])[0], density.get_feature_names_out())
    (layer,), step = density.model_.parameters, 0.02

    def compute_score(shift):
        emission = layer.emission._replace(whitening=layer.emission.whitening.at[1, 2, 2].add(shift))
        model = dataclasses.replace(density.model_, parameters=(layer._replace(emission=emission),))
        return hj.score(model, IMAGES[:1])[0] / 32**2

    expected = (compute_score(step) - compute_score(-step)) / (2 * step)
    assert scores["fisher_layer0_whitening_1_2_2"] == pytest.approx(expected, rel=0.02, abs=2e-5)
    # The gradient with respect to a root's logits is its occupancy less its prior, per node of four pixels.
    occupancies, prior = get_fitted().transform(IMAGES[:1])[0, :2], jax.nn.softmax(layer.log_tables["a"].ravel())
    np.testing.assert_allclose(scores.filter(like="log_tables"), (occupancies - prior) / 4, atol=1e-5)


def test_samples_are_seeded_and_have_the_training_moments():
    samples = get_fitted().sample(20)
    assert samples.shape == (20, 32, 32)
    np.testing.assert_allclose([samples.mean(), samples.std()], [IMAGES.mean(), IMAGES.std()], rtol=0.05)
    np.testing.assert_array_equal(get_fitted().sample(20), samples)
    assert (get_fitted().sample(random_state=1)[0] != samples[0]).any()


def test_colour_graph_with_a_user_emission_round_trips(tmp_path):
    graph = hj.Graph(HAAR, labels=[hj.Label("m", 3)], emission=Logistic("m"), channels=3)
    images = IMAGES.reshape(4, 3, 32, 32).transpose(0, 2, 3, 1)
    density = HIPDensity(
        graph, sizes={"m": np.int64(2)}, features=("levels", "occupancies", "fisher"), max_iterations=2
    )
    features = density.fit_transform(images)
    density.save(tmp_path / "density.hip")
    restored = hj.load(tmp_path / "density.hip")
    assert restored.get_params() == density.get_params()
    assert features.shape == (4, len(restored.get_feature_names_out())) == (4, 1 + 2 + 2 * 12 + 2)
    np.testing.assert_array_equal(restored.transform(images), features)
    assert restored.sample(2, shape=(4, 6)).shape == (2, 4, 6, 3)


@pytest.mark.parametrize("features", ["pixels", (), ("levels", "levels")], ids=str)
def test_invalid_features_are_rejected_before_training(features):
    with pytest.raises(ValueError, match="features must be"):
        HIPDensity(GRAPH, features=features).fit([])
