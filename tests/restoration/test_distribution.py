"""`HIPDistribution` against the contracts of NumPyro's `Distribution`."""

import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions, handlers
from numpyro.contrib import funsor
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy import special

import hipjax as hj
from tests.variants import random_image, random_model

pytestmark = pytest.mark.xdist_group("numpyro")

SHAPE, HAAR = (4, 6), hj.Packet("haar", depth=1)
MODELS = [random_model(hj.Graph(HAAR), seed) for seed in (0, 1)]
STACKED = jax.tree.map(lambda *leaves: jnp.stack(leaves), *MODELS)
IMAGES = random_image((3, *SHAPE)).astype(np.float32)


@functools.cache
def compute_scores():
    return np.array([hj.score(model, list(IMAGES)) for model in MODELS])


def select_models(index):
    return jax.tree.map(lambda leaf: leaf[index], STACKED)


@pytest.mark.parametrize(
    ("model_index", "image_index"),
    [(0, 1), (0, [0, 1, 2]), ([0, 1], 2), ([[0], [1]], [0, 1, 2]), ([0, 1], [[0], [1], [2]]), ([[1]], [2])],
)
def test_batch_shapes_broadcast(model_index, image_index):
    model_index, image_index = np.array(model_index), np.array(image_index)
    distribution = hj.HIPDistribution(select_models(model_index), SHAPE)
    assert (distribution.batch_shape, distribution.event_shape) == (model_index.shape, SHAPE)
    expected = compute_scores()[model_index, image_index].astype(np.float32)
    np.testing.assert_allclose(distribution.log_prob(IMAGES[image_index]), expected, rtol=1e-5, strict=True)


def test_samples_are_independent_and_follow_their_model():
    models = jax.tree.map(lambda *leaves: jnp.stack(leaves)[:, None], MODELS[0], MODELS[0].rescaled(1, 1000))
    images = hj.HIPDistribution(models, SHAPE).expand((2, 3)).sample(jax.random.PRNGKey(0), (4,))
    assert images.shape == (4, 2, 3, *SHAPE)
    np.testing.assert_allclose(images.mean((0, 2, 3, 4)), [100, 1100], atol=20)
    assert len(np.unique(images[..., 0, 0])) == 24


def test_expand_mask_and_to_event():
    distribution, mask = hj.HIPDistribution(MODELS[0], SHAPE).expand((3,)), np.array([True, False, True])
    images = np.where(mask[:, None, None], IMAGES, np.nan)
    np.testing.assert_allclose(distribution.mask(mask).log_prob(images), compute_scores()[0] * mask, rtol=1e-5)
    np.testing.assert_allclose(distribution.to_event().log_prob(IMAGES), compute_scores()[0].sum(), rtol=1e-5)


def test_distribution_is_a_pytree():
    distribution = pickle.loads(pickle.dumps(hj.HIPDistribution(STACKED, SHAPE)))
    actual = jax.jit(lambda distribution: distribution.log_prob(IMAGES[2]))(distribution)
    np.testing.assert_allclose(actual, compute_scores()[:, 2], rtol=1e-5)
    mapped = jax.vmap(lambda model: hj.HIPDistribution(model, SHAPE))(STACKED)
    np.testing.assert_allclose(mapped.log_prob(IMAGES[2]), actual)
    np.testing.assert_allclose(jax.vmap(lambda x: x.log_prob(IMAGES[2]))(distribution), actual, rtol=1e-5)


def test_enumeration_inside_plate():
    def sample_images():
        with funsor.plate("images", len(IMAGES)):
            label = numpyro.sample("label", distributions.Categorical(jnp.array([0.3, 0.7])))
            numpyro.sample("image", hj.HIPDistribution(select_models(label), SHAPE), obs=IMAGES)

    actual = funsor.log_density(funsor.enum(funsor.config_enumerate(sample_images), -2), (), {}, {})[0]
    np.testing.assert_allclose(actual, special.logsumexp(compute_scores().T, 1, [0.3, 0.7]).sum(), rtol=1e-5)


@pytest.mark.parametrize("plate_size", [0, 3], ids=["no plate", "plate"])
def test_scan(plate_size):
    def sample_frame(carry, index):
        distribution = hj.HIPDistribution(select_models(index), SHAPE)
        if plate_size:
            with numpyro.plate("images", plate_size):
                return carry, numpyro.sample("frame", distribution, obs=jnp.asarray(IMAGES))
        return carry, numpyro.sample("frame", distribution, obs=jnp.asarray(IMAGES)[index])

    actual, trace = log_density(lambda: scan(sample_frame, 0.0, jnp.arange(2)), (), {}, {})
    assert trace["frame"]["fn"].batch_shape == ((2, 3) if plate_size else (2,))
    np.testing.assert_allclose(actual, compute_scores().sum() if plate_size else compute_scores().trace(), rtol=1e-5)


@pytest.mark.parametrize("component_count", [1, 2])
def test_only_a_single_gaussian_is_reparameterised(component_count):
    model = random_model(hj.graphs.single_label(component_count, transform=HAAR, context=None))

    def compute_mean(shift):
        (layer,) = model.parameters
        layer = layer._replace(emission=layer.emission._replace(mean=layer.emission.mean + shift))
        return hj.HIPDistribution(dataclasses.replace(model, parameters=(layer,)), (2, 2))(rng_key=key).mean()

    key, is_gaussian = jax.random.key(0), component_count == 1
    assert hj.HIPDistribution(model, (2, 2)).expand((3,)).has_rsample == is_gaussian
    assert jax.grad(compute_mean)(0.0) == pytest.approx(2.0 * is_gaussian)  # the scale of 4 times Haar's 1/2


def test_colour_event_shape():
    model = random_model(hj.Graph(HAAR, None, channels=3))
    distribution = hj.HIPDistribution(model, (2, 3), validate_args=True)
    images = distribution.sample(jax.random.key(0), (2,))
    assert (images.shape, distribution.support.event_dim) == ((2, 2, 3, 3), 3)
    np.testing.assert_allclose(distribution.log_prob(images), hj.score(model, list(images)), rtol=1e-5)


def test_validation_gives_zero_density_outside_support():
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert hj.HIPDistribution(MODELS[0], SHAPE, validate_args=True).log_prob(np.full(SHAPE, np.nan)) == -np.inf


def test_invalid_arguments_are_rejected():
    for shape in [(4,), (4, 0), (4.5, 4), (4, 4, 3)]:
        with pytest.raises(ValueError, match="shape must be"):
            hj.HIPDistribution(MODELS[0], shape)
    with pytest.raises(ValueError, match="does not end in"):
        hj.HIPDistribution(MODELS[0], SHAPE).log_prob(IMAGES.mT)
    with pytest.raises(ValueError, match="batch shape"):
        hj.HIPDistribution(dataclasses.replace(MODELS[0], units=STACKED.units), SHAPE)
    with pytest.raises(ValueError, match="seed"), handlers.trace():
        hj.HIPDistribution(MODELS[0], SHAPE).sample(None)
