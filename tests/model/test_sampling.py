import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import hipjax as hj
from hipjax.model.engine import conditioning, messages
from hipjax.model.engine.forest import build_forest
from hipjax.model.engine.parameters import prepare_terms
from tests import oracles
from tests.variants import GRAPHS, SMALL, every_graph, make_one_tree_image, random_image, random_model


def compute_max_score_error(model, shape):
    """The score's mean under a model's own samples is zero, for every parameter, only if they follow its density."""

    def compute_score(key):
        return ravel_pytree(jax.grad(hj.Model.log_prob)(model, model.sample(key, shape)).parameters)[0]

    scores = np.asarray(jax.jit(jax.vmap(compute_score))(jax.random.split(jax.random.key(0), 3000)))
    return (np.abs(scores.mean(0)) / (scores.std(0) / np.sqrt(len(scores)) + 1e-6)).max()


@every_graph
def test_samples_follow_the_density(name):
    assert compute_max_score_error(random_model(GRAPHS[name]), (2 * GRAPHS[name].transform.block,) * 2) < 5


def test_samples_of_odd_size_with_channels_follow_the_density():
    graph = hj.graphs.single_label(2, transform=SMALL, channels=2)
    assert compute_max_score_error(random_model(graph), (3, 5)) < 5


def test_any_shape_can_be_sampled_reproducibly():
    model = random_model(GRAPHS["hmt"])
    first, again, other = (model.sample(jax.random.key(seed), (9, 14)) for seed in (0, 0, 1))
    assert first.shape == (9, 14)
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("shape", [(0, 4), (4,), (4.5, 4), (4, 4, 3), (10**5, 10**5)])
def test_invalid_or_oversized_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"shape must be|over the limit"):
        random_model(GRAPHS["hmt"]).sample(jax.random.key(0), shape)


def test_drawing_row_by_row_changes_nothing(monkeypatch):
    emission, parameters = hj.Gaussian("m", "z"), random_model(GRAPHS["hip"]).parameters[0].emission
    rng, key = np.random.default_rng(0), jax.random.key(0)
    grids = *(rng.normal(size=(4, 6, size)).astype("f") for size in (3, 9)), *rng.integers(2, size=(2, 4, 6))
    expected = jax.jit(functools.partial(emission.sample_level, parameters, key))(*grids)
    monkeypatch.setattr("hipjax.model.emissions.gaussian._MAX_VECTORISED_NODES", 1)
    actual = jax.jit(functools.partial(emission.sample_level, parameters, key))(*grids)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_returned_labels_are_those_that_drew_the_image():
    model = random_model(hj.graphs.single_label(2, transform=hj.Packet("haar", 1), context=None))
    (layer,) = model.parameters
    separated = layer._replace(emission=layer.emission._replace(mean=np.outer([-9, 9], np.ones(4)).astype("f")))
    model = hj.Model(model.graph, (separated,), model.units)
    image, (labels,) = model.sample(jax.random.key(0), (8, 8), return_labels=True)
    assert set(labels["a"].ravel().tolist()) == {0, 1}
    np.testing.assert_array_equal(labels["a"], image[::2, ::2] > 100)


def test_labels_are_drawn_from_their_joint_posterior():
    graph = GRAPHS["single_label"]
    model, image = random_model(graph), make_one_tree_image(graph)

    def draw_labels(key):
        forest = build_forest(graph, model.units.centre(image, np.float32), np.zeros(2))
        terms, biases = prepare_terms(graph, model.parameters, forest), messages.make_zero_biases(graph, forest)
        return conditioning.draw_posterior_labels(graph, terms, forest, biases, key)["a",]

    children, root = (x.argmax(1) for x in jax.jit(jax.vmap(draw_labels))(jax.random.split(jax.random.key(0), 6000)))
    expected = oracles.enumerate_labels(model, image).counts[0, "a"]
    for child in range(4):
        counts = np.histogram2d(root[:, 0, 0], children[:, child, 0], [range(3), range(4)])[0]
        np.testing.assert_allclose(counts / 6000, expected[child], atol=0.025)


def test_samples_keep_coarse_levels_and_clamped_labels():
    model, like = random_model(GRAPHS["hip"]), random_image((31, 30))
    draw_sample = functools.partial(model.sample, jax.random.key(0), like.shape, like=like, keep=1, return_labels=True)
    (small, _), (large, labels) = (draw_sample(clamp={("z", 0): z}) for z in (0, 1))
    assert labels[0]["z"].all()
    given, low, high = (SMALL.analyse(np.asarray(image, float)) for image in (like, small, large))
    np.testing.assert_allclose(low[1].leaves, given[1].leaves, atol=1e-3)
    assert high[0].leaves.std() > 1.5 * low[0].leaves.std()
