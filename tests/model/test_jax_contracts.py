"""Traced arguments, narrow types, explicit meshes and the precision of matrix products."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import hipjax as hj
from hipjax.learning import statistics
from hipjax.model.batching.chunks import generate_chunks
from tests.user_parts import LEARNED_GRAPH, make_untrained_model
from tests.variants import BATCH, GRAPHS, random_image, random_model

MODEL = random_model(hj.graphs.single_label(2, transform=hj.Packet("haar", depth=1), context=None))
IMAGE = np.round(random_image((4, 6))).astype(np.float32)


def test_rescaled_is_differentiable_in_its_arguments():
    def compute_log_prob(gain, offset):
        return MODEL.rescaled(gain, offset).rescaled(1.0, 0.0).log_prob(IMAGE)

    value, gradient = jax.jit(jax.value_and_grad(compute_log_prob, (0, 1)))(1.1, -9.0)
    assert float(value) == pytest.approx(float(compute_log_prob(1.1, -9.0)), rel=1e-5)
    for actual, step in zip(gradient, ([1e-3, 0], [0, 1e-1]), strict=True):
        high, low = (compute_log_prob(*np.add([1.1, -9.0], sign * np.array(step))) for sign in (1, -1))
        assert float(actual) == pytest.approx(float(high - low) / (2 * sum(step)), rel=1e-2)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_images_and_parameters_are_computed_in_float32(dtype, tmp_path):
    narrow = hj.Model(MODEL.graph, jax.tree.map(lambda x: np.asarray(x, dtype), MODEL.parameters), MODEL.units)
    expected = float(jax.tree.map(lambda x: np.asarray(x, np.float32), narrow).log_prob(IMAGE))
    narrow.save(tmp_path / "model.hip")
    for compute_log_prob in (narrow.log_prob, jax.jit(narrow.log_prob), hj.load(tmp_path / "model.hip").log_prob):
        actual = compute_log_prob(jnp.asarray(IMAGE, dtype))
        assert (float(actual), actual.dtype) == (pytest.approx(expected, rel=1e-5), np.float32)


def list_product_precisions(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield equation.params["precision"]
        for inner in jaxprs_in_params(equation.params):
            yield from list_product_precisions(inner)


@pytest.mark.parametrize("name", ["hip", "paper_mass", "novel", "user"])
def test_every_matrix_product_requests_full_precision(name):
    model = make_untrained_model(LEARNED_GRAPH) if name == "user" else random_model(GRAPHS[name])
    image = random_image((5, 131)).astype(np.float32)
    (chunk,) = generate_chunks(model.graph, model.units, [image], batch_pixels=BATCH)

    def run_everything(model, image, terms):
        weights = jnp.ones(len(chunk.image_indices))
        return (
            jax.grad(hj.Model.log_prob, (0, 1))(model, image),
            model.sample(jax.random.key(0), image.shape, like=image, keep=1),
            statistics.compute_sums(model.graph, terms, chunk.forest, weights),
        )

    jaxpr = jax.make_jaxpr(run_everything)(model, image, model.term_cache.get_terms(chunk.forest)).jaxpr
    assert set(list_product_precisions(jaxpr)) == {(jax.lax.Precision.HIGHEST,) * 2}


MESH_PROGRAM = """
import sys, jax, numpy as np, hipjax as hj
model, sharding = hj.load(sys.argv[1]), jax.NamedSharding(jax.make_mesh((2,), ("batch",)), jax.P("batch"))

@jax.jit
def sample_and_differentiate(keys):
    images = jax.vmap(lambda key: model.sample(key, (3, 4)))(keys)
    return jax.value_and_grad(lambda model: jax.vmap(model.log_prob)(images).sum())(model)

keys = jax.random.split(jax.random.key(0), 4)
results = map(sample_and_differentiate, (keys, jax.device_put(keys, sharding)))
jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-3), *results)
"""


def test_batch_sharded_on_an_explicit_mesh_gives_the_same_results(tmp_path):
    MODEL.save(tmp_path / "model.hip")
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    assert subprocess.run([sys.executable, "-c", MESH_PROGRAM, tmp_path / "model.hip"], env=environment).returncode == 0
