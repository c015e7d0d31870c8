"""The engine against enumeration, NumPyro and finite differences."""

import contextlib
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.contrib import funsor

import hipjax as hj
from tests import oracles
from tests.variants import BATCH, GRAPHS, SMALL, every_graph, make_one_tree_image, random_image, random_model


@every_graph
def test_likelihood_and_marginals_equal_enumeration(name):
    model, image = random_model(GRAPHS[name]), make_one_tree_image(GRAPHS[name])
    expected = oracles.enumerate_labels(model, image)
    assert float(model.log_prob(image)) == pytest.approx(expected.log_prob, rel=1e-5)
    posterior = jax.device_get(model.posterior(image))
    for (label, level, y, x), marginal in expected.marginals.items():
        np.testing.assert_allclose(posterior[level][label][y, x], marginal, atol=1e-4)


@every_graph
def test_each_level_is_conditional_on_the_coarser_ones(name):
    model, image = random_model(GRAPHS[name]), make_one_tree_image(GRAPHS[name])
    from_level = [oracles.enumerate_labels(model, image, level).log_prob for level in range(len(model.graph.depths))]
    np.testing.assert_allclose(model.level_log_probs(image), -np.diff([*from_level, 0]), atol=1e-3)


def test_clamp_conditions_the_posterior_and_gives_the_joint_density():
    model, image = random_model(GRAPHS["hip"]), make_one_tree_image(GRAPHS["hip"])
    expected = oracles.enumerate_labels(model, image, clamp={("c", 1, 0, 0): 1, ("z", 0, 0, 1): 0})
    clamp = {("c", 1): 1, ("z", 0): np.array([[-1, 0], [-1, -1]])}
    assert float(model.log_prob(image, clamp=clamp)) == pytest.approx(expected.log_prob, rel=1e-5)
    outlier = image + 2000 * np.eye(4)  # the excluded scale is then more likely by over 1e4 nats
    joint = oracles.enumerate_labels(model, outlier, clamp={("z", 0, y, x): 0 for y, x in np.ndindex(2, 2)}).log_prob
    assert float(model.unchecked().log_prob(outlier, clamp={("c", 1): -1, ("z", 0): 0})) == pytest.approx(
        joint, rel=1e-5
    )
    posterior = model.posterior(image, clamp=clamp)
    for (label, level, y, x), marginal in expected.marginals.items():
        np.testing.assert_allclose(posterior[level][label][y, x], marginal, atol=1e-4)


def sample_numpyro_tree(model, image, tree):
    """One tree of the graph as a NumPyro model, with a nested plate per level."""
    graph, evidence = model.graph, oracles.compute_evidence(model, image)
    y, x = np.indices(np.array(image.shape) // graph.transform.block).reshape(2, -1)
    parents = {}
    with contextlib.ExitStack() as plates:
        layers = [(index, layer) for index, layer in enumerate(graph.layers) if layer.tree is tree]
        plates.enter_context(numpyro.plate("roots", len(y), dim=-1))
        for index, layer in reversed(layers):
            if layer.sibling_count == 4:
                down, right = np.indices((2, 2)).reshape(2, 4, *[1] * y.ndim)
                y, x = 2 * y + down, 2 * x + right
                plates.enter_context(numpyro.plate(f"children{index}", 4, dim=-y.ndim))
            known = dict(parents)
            for label in tree.sort_labels():
                table = jnp.exp(model.parameters[index].log_tables[label.name])
                position = oracles.compute_positions(graph, layer, label, image.shape)[y, x]
                probabilities = table[(position, *(known.get(name, 0) for name in label.given))]
                if table.shape[-1] > 1:
                    distribution = numpyro.distributions.Categorical(probabilities)
                    known[label.name] = numpyro.sample(
                        f"{label.name}{index}", distribution, infer={"enumerate": "parallel"}
                    )
            m, z = (known.get(name, 0) for name in (tree.emission.component, tree.emission.scale))
            numpyro.factor(f"bands{index}", jnp.asarray(evidence[index])[y, x, m, z])
            parents = {label.name + "'": known.get(label.name, 0) for label in tree.labels}


def compute_numpyro_log_prob(model, image):
    def compute_total():
        enumerated = funsor.enum(sample_numpyro_tree, -len(model.graph.depths) - 1)
        return sum(funsor.log_density(enumerated, (model, image, tree), {}, {})[0] for tree in model.graph.trees)

    return float(jax.jit(compute_total)()) - image.size * np.log(float(model.units.scale))


@every_graph
def test_batch_scores_equal_numpyro_on_a_forest(name):
    model = random_model(GRAPHS[name])
    image = random_image(model.graph.transform.block * np.array([2, 3]))
    assert hj.score(model, [image], batch_pixels=BATCH)[0] == pytest.approx(
        compute_numpyro_log_prob(model, image), rel=1e-5
    )


def test_deeper_tree_with_a_level_without_bands_equals_numpyro():
    splits = [
        "LH",
        "HL",
        "LH.LL",
        "LH.LH",
        "LH.HL",
        "LH.HH",
        "HL.LL",
        "HL.LH",
        "HL.HL",
        "HL.HH",
        "LL.LH",
        "LL.HL",
        "LL.HH",
    ]
    graph = hj.graphs.hip((2, 1, 2), (3, 2, 2), (1, 3, 2), transform=hj.Packet(depth=3, splits=splits), context=None)
    assert graph.leaves(1) == ()
    model, image = random_model(graph), random_image((8, 16))
    assert float(model.log_prob(image)) == pytest.approx(compute_numpyro_log_prob(model, image), rel=1e-5)


@every_graph
def test_gradients_agree_with_finite_differences(name):
    rng = np.random.default_rng(0)
    with jax.enable_x64():
        point = random_model(GRAPHS[name], dtype=float), jnp.asarray(make_one_tree_image(GRAPHS[name]))
        function = jax.jit(jax.value_and_grad(lambda pair: pair[0].log_prob(pair[1])))
        gradient = function(point)[1]
        assert not np.any(gradient[0].units)
        gradient, (leaves, structure) = jax.tree.leaves(gradient), jax.tree.flatten(jax.device_get(point))
        unit_indices = range(len(leaves) - 1 - len(point[0].units), len(leaves) - 1)
        for index, leaf in enumerate(leaves):
            direction = rng.normal(size=leaf.shape) * (index not in unit_indices)
            up, down = (
                float(
                    function(structure.unflatten([*leaves[:index], leaf + step * direction, *leaves[index + 1 :]]))[0]
                )
                for step in (1e-6, -1e-6)
            )
            assert np.sum(np.asarray(gradient[index]) * direction) == pytest.approx((up - down) / 2e-6, abs=1e-5)


@every_graph
def test_density_uses_the_jacobians_determinant(name):
    """With every Gaussian standard, the density is theirs times the Jacobian of pixels to coefficients."""
    model, image = random_model(GRAPHS[name]), make_one_tree_image(GRAPHS[name]).astype(np.float32)
    standard = [
        layer._replace(
            emission=jax.tree.map(np.zeros_like, layer.emission)._replace(
                whitening=np.zeros_like(layer.emission.whitening) + np.eye(layer.emission.mean.shape[1], dtype="f")
            )
        )
        for layer in model.parameters
    ]

    def compute_coefficients(pixels):
        levels = model.graph.transform.analyse(model.units.centre(pixels, np.float32))
        return jnp.concatenate([leaves.ravel() for leaves, _ in levels])

    values, jacobian = jax.jit(lambda x: (compute_coefficients(x), jax.jacfwd(compute_coefficients)(x)))(image)
    expected = np.linalg.slogdet(np.reshape(jacobian, (image.size, -1)))[1]
    expected -= (np.square(values).sum() + image.size * np.log(2 * np.pi)) / 2
    assert float(hj.Model(model.graph, tuple(standard), model.units).log_prob(image)) == pytest.approx(
        expected, rel=1e-5
    )


def test_any_real_parameters_give_a_normalised_density():
    """Negative diagonals, unnormalised tables, and values where the graph has zeros, integrated over a 1 x 2 image."""
    emission = hj.Gaussian("m", "z", "diagonal", mean=False)
    model = random_model(hj.Graph(hj.Packet("haar", 1), None, [hj.Label("m", 2), hj.Label("z", 2, ["m"])], emission))
    rng = np.random.default_rng(0)
    parameters = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape) - x), model.parameters)
    model, axis = hj.Model(model.graph, parameters, model.units), np.arange(40, 160, 0.5, np.float32)
    images = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 2)
    assert np.exp(jax.vmap(model.log_prob)(images)).sum() * 0.5**2 == pytest.approx(1, abs=1e-3)


def test_scales_that_disagree_by_hundreds_of_nats_stay_exact():
    model = random_model(GRAPHS["hip"])
    wide = [x._replace(emission=x.emission._replace(log_scales=jnp.array([-3.0, 3.0]))) for x in model.parameters]
    model, image = hj.Model(model.graph, tuple(wide), model.units), make_one_tree_image(model.graph)
    image[:2] = 100
    assert float(model.log_prob(image)) == pytest.approx(oracles.enumerate_labels(model, image).log_prob, rel=1e-5)


def test_zero_probabilities_give_finite_gradients():
    model = random_model(hj.graphs.single_label(2, transform=SMALL))
    certain = [
        x._replace(log_tables={"a": x.log_tables["a"].at[..., 0].set(0).at[..., 1].set(-np.inf)})
        for x in model.parameters
    ]
    model, image = hj.Model(model.graph, tuple(certain), model.units), make_one_tree_image(model.graph)
    value, gradient = jax.jit(jax.value_and_grad(hj.Model.log_prob, (0, 1)))(model, image)
    assert float(value) == pytest.approx(oracles.enumerate_labels(model, image).log_prob, rel=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


OPTIMISED = """
import sys, numpy as np, hipjax as hj
model, image = hj.load(f"{sys.argv[1]}/model.hip"), np.load(f"{sys.argv[1]}/image.npy")
np.savez(f"{sys.argv[1]}/actual.npz", total=hj.score(model, [image])[0], labels=model.posterior(image)[0]["m"])
"""


def test_optimised_programs_on_large_tables_equal_float64(tmp_path):
    """With users' compiler settings, and large enough for blocks and the fast exponential."""
    graph, image = hj.graphs.hip(16, 8, 2, transform=SMALL), random_image((200, 152))
    random_model(graph).save(tmp_path / "model.hip")
    np.save(tmp_path / "image.npy", image)
    subprocess.run([sys.executable, "-c", OPTIMISED, tmp_path], env=os.environ | {"XLA_FLAGS": ""}, check=True)
    with jax.enable_x64(), np.load(tmp_path / "actual.npz") as actual:
        exact = random_model(graph, dtype=float)
        assert actual["total"] == pytest.approx(float(exact.log_prob(image)), rel=1e-6)
        np.testing.assert_allclose(actual["labels"], exact.posterior(image)[0]["m"], atol=1e-4)
