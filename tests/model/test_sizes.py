"""Images whose sides are not multiples of the block, and images with channels."""

import jax
import numpy as np
import pytest

import hipjax as hj
from tests import oracles
from tests.variants import BATCH, GRAPHS, SMALL, every_graph, random_image, random_model, regions

COLOUR = hj.graphs.hip(2, 2, 1, transform=SMALL, channels=3)


def check_against_oracle(model, image):
    expected = oracles.enumerate_labels(model, image)
    assert float(model.log_prob(image)) == pytest.approx(expected.log_prob, rel=1e-5), image.shape
    return expected


@every_graph
def test_odd_shapes_equal_dense_enumeration(name):
    model = random_model(GRAPHS[name])
    for shape in [(1, 1), (1, 3), (3, 1), (2, 3), (3, 3), (1, 5)] + [(5, 7), (6, 3)] * (name == "paper_mass"):
        check_against_oracle(model, random_image(shape))


@pytest.mark.xdist_group("novel")
def test_posterior_and_map_at_an_odd_shape_equal_enumeration():
    model, image = random_model(GRAPHS["novel"]), random_image((1, 5))
    expected, posterior = check_against_oracle(model, image), jax.device_get(model.posterior(image))
    assert [level["z"].shape for level in posterior] == [(1, 3, 2), (1, 2, 2)]
    for (label, level, y, x), marginal in expected.marginals.items():
        np.testing.assert_allclose(posterior[level][label][y, x], marginal, atol=1e-4)
    assert float(model.log_prob_map(image).sum()) == pytest.approx(expected.log_prob, rel=1e-5)


@pytest.mark.xdist_group("hip")
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 6), (1, 37)])
def test_white_noise_costs_its_entropy(shape):
    training, test = (list(x) for x in random_image((2, 8000 // np.prod(shape), *shape)))
    model, report = hj.fit(GRAPHS["hip"], training, max_iterations=5, tolerance=0, batch_pixels=BATCH)
    assert np.diff(report.objective).min() > -2e-6
    true_log_prob = -np.square((np.array(test) - 100) / 4).mean() / 2 - np.log(4 * np.sqrt(2 * np.pi))
    assert 0 < true_log_prob - hj.score(model, test, batch_pixels=BATCH).sum() / np.size(test) < 0.03


@pytest.mark.xdist_group("hip")
def test_em_on_mixed_odd_sizes_is_monotone_and_independent_of_chunks():
    images = [image[: 32 - index, : 27 + index] for index, image in enumerate(regions())]
    options = {"max_iterations": 20, "tolerance": 0, "batch_pixels": BATCH}
    (model, report), (_, reordered) = (hj.fit(GRAPHS["hip"], x, **options) for x in (images, images[::-1]))
    assert np.diff(report.objective).min() > -2e-6
    np.testing.assert_allclose(report.objective, reordered.objective, atol=1e-5)
    log_prob = hj.score(model, images, batch_pixels=BATCH).sum() / sum(map(np.size, images))
    assert 0 < log_prob - report.objective[-1] < 0.05  # the prior's penalty


@pytest.mark.xdist_group("colour")
@pytest.mark.parametrize("shape", [(3, 3), (1, 4)])
def test_channels_equal_dense_enumeration(shape):
    check_against_oracle(random_model(COLOUR), random_image((*shape, 3)))


@pytest.mark.xdist_group("colour")
def test_channels_are_modelled_jointly():
    mixing, offsets = np.array([[10, 0, 0], [9, 2, 0], [9, 1, 1]]), np.array([50, 300, 4000])
    training, test = np.random.default_rng(0).normal(size=(2, 12, 31, 32, 3)) @ mixing.T + offsets
    model, _ = hj.fit(COLOUR.replace(rotations="all"), training, max_iterations=3, tolerance=0, batch_pixels=BATCH)
    entropy = 1.5 * np.log(2 * np.pi * np.e) + np.log(np.linalg.det(mixing))
    assert -hj.score(model, test, batch_pixels=BATCH).mean() / (31 * 32) == pytest.approx(entropy, abs=0.06)
    sample = np.asarray(model.sample(jax.random.key(0), (32, 32))).reshape(-1, 3)
    np.testing.assert_allclose(sample.mean(0), offsets, atol=2)
    np.testing.assert_allclose(np.cov(sample.T), mixing @ mixing.T, rtol=0.2)
    with pytest.raises(ValueError, match=r"\(rows, columns, 3\)"):
        model.log_prob(test[0, :, :, 0])
