"""The E-step and the M-step, each against an independent calculation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import hipjax as hj
from hipjax.learning import statistics, steps
from hipjax.learning.maximisation import maximise
from hipjax.learning.prior import PSEUDO_COUNT
from hipjax.learning.training_set import TrainingSet
from hipjax.model.batching.chunks import generate_chunks
from hipjax.model.batching.terms import TermCache
from hipjax.model.emissions.gaussian_learning import PSEUDO_OBSERVATION_COUNT, maximise_scales
from hipjax.model.engine import messages
from hipjax.model.engine.parameters import prepare_terms
from tests import oracles
from tests.variants import BATCH, GRAPHS, every_graph, make_one_tree_image, random_image, random_model


def compute_statistics(model, images, weights):
    graph, floors = model.graph, [np.zeros(len(layer.features)) for layer in model.graph.layers]
    chunks = generate_chunks(graph, model.units, images, batch_pixels=BATCH)
    results = statistics.sum_on_one_device(graph, model.term_cache, chunks, np.array(weights, float))
    return statistics.total_statistics(graph, model.parameters, floors, results)[1]


def check_counts(model, image):
    actual = compute_statistics(model, [image, image[::-1]], [3, 0])
    for (index, label), expected in oracles.enumerate_labels(model, image).counts.items():
        if expected.shape[-1] > 1:
            np.testing.assert_allclose(actual[index].counts[label], 3 * expected, atol=3e-4)


@every_graph
def test_counts_equal_enumeration(name):
    check_counts(random_model(GRAPHS[name]), make_one_tree_image(GRAPHS[name]))


@pytest.mark.xdist_group("hip")
@pytest.mark.parametrize("shape", [(3, 3), (1, 4), (3, 2)])
def test_counts_at_odd_sizes_equal_enumeration(shape):
    check_counts(random_model(GRAPHS["hip"]), random_image(shape))


@every_graph
def test_closed_form_step_zeroes_the_gradient_of_its_objective(name):
    """The objective comes from plain autodiff, so this checks the E-step's moments too."""
    graph = GRAPHS[name].replace(rotations="none")
    model = random_model(graph)
    data = TrainingSet(graph, [random_image((24, 32), seed) for seed in range(4)], init=model, batch_pixels=BATCH)
    state, (chunk,), floors = steps.evaluate(graph, model.parameters, data), data, [x.floor for x in data.summaries]
    polynomials = [layer.emission.whiten().expand() for layer in jax.device_get(model.parameters)]

    def compute_log_likelihood(probes):
        """Its gradient with respect to what is added to a table's or a polynomial's entries is their statistics."""
        terms = [
            layer._replace(tables={label: table * jnp.exp(tables[label]) for label, table in layer.tables.items()})
            for layer, (*_, tables) in zip(
                prepare_terms(graph, model.parameters, chunk.forest, floors), probes, strict=True
            )
        ]

        def compute_evidence(layer, weights, features, node_weights):
            index = graph.layers.index(layer)
            (quadratic, linear, constant, _), polynomial = probes[index], polynomials[index]
            noise = quadratic.diagonal(axis1=1, axis2=2) @ floors[index]
            distance = jnp.einsum("kun,muv,kvn->kmn", features, quadratic, features) + noise[:, None]
            added = jnp.einsum("z,mv,kvn->kzmn", polynomial.inverse_scale, linear, features) + constant[..., None]
            added -= polynomial.precision[:, None, None] * distance[:, None] / 2
            return messages.compute_log_evidence(layer, weights, features, node_weights) + added

        return messages.pass_upward(graph, terms, chunk.forest, compute_evidence=compute_evidence).sum()

    probes = [
        (x.quadratic, x.linear, x.constant, y.log_tables) for x, y in zip(polynomials, model.parameters, strict=True)
    ]
    with jax.default_matmul_precision("highest"):
        sums = jax.jit(jax.grad(compute_log_likelihood))(jax.tree.map(np.zeros_like, probes))

    def compute_expected_log_likelihood(parameters):
        total = 0
        for layer, values, (*moments, counts), summary in zip(
            graph.layers, parameters, sums, data.summaries, strict=True
        ):
            polynomial = layer.emission.get_gaussian_form(values.emission).whiten().expand()
            # These sums carry the old scales, which the closed form only multiplies by a constant.
            total += sum(
                map(jnp.vdot, (polynomial.quadratic, polynomial.linear, polynomial.constant), moments, strict=True)
            )
            distance = (polynomial.quadratic * summary.moments[:-1, :-1]).sum((1, 2))
            pseudo = polynomial.constant + jnp.outer(
                polynomial.inverse_scale, polynomial.linear @ summary.moments[-1, :-1]
            )
            pseudo -= jnp.outer(polynomial.precision, distance) / 2
            total += PSEUDO_OBSERVATION_COUNT * len(summary.moments) * pseudo.mean(0).sum()
            for label, table in values.log_tables.items():
                total += ((counts[label] + PSEUDO_COUNT) * jax.nn.log_softmax(table)).sum()
        return total

    compute_gradient = jax.jit(jax.grad(compute_expected_log_likelihood))

    def compute_max_gradient(parameters):
        gradients = [(*layer.emission[:-1], layer.log_tables) for layer in jax.device_get(compute_gradient(parameters))]
        return max(np.abs(values).max(initial=0) for values in jax.tree.leaves(gradients))

    updated = jax.tree.map(np.float32, maximise(graph, state.statistics, model.parameters)[0])
    assert compute_max_gradient(updated) < 1e-4 * compute_max_gradient(model.parameters)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.floats(-4, 4), st.floats(-30, 30))
def test_closed_form_scale_is_the_numerical_maximum(log_std, mean):
    std = np.exp(log_std)
    distance, alignment = std**2 * (1 + mean**2), std * mean * abs(mean)
    expected = optimize.minimize_scalar(
        lambda x: x + distance * np.exp(-2 * x) / 2 - alignment * np.exp(-x), bounds=(-12, 12), options={"xatol": 1e-7}
    )
    assert maximise_scales(np.array([distance]), np.array([alignment]))[0] == pytest.approx(expected.x, abs=1e-4)


@pytest.mark.xdist_group("hip")
def test_statistics_with_absent_bands_give_the_likelihoods_gradient():
    """Fisher's identity: the expected complete-data gradient, from imputed moments, is the marginal's gradient."""
    model, image = random_model(GRAPHS["hip"]), random_image((13, 11))
    gradients = jax.jit(jax.grad(hj.Model.log_prob))(model, image).parameters
    for layer, gradient, sums in zip(model.parameters, gradients, compute_statistics(model, [image], [1]), strict=True):
        (moments, occupancy, distance, alignment), form = sums.emission, jax.device_get(layer.emission)
        band_count, sigma = form.mean.shape[1], np.exp(form.log_scales)
        expected = distance / sigma**2 - alignment / sigma - occupancy.sum(1) * band_count
        np.testing.assert_allclose(gradient.emission.log_scales, expected, rtol=1e-3)
        products = form.whitening.mT @ form.whiten().affine_map @ moments
        np.testing.assert_allclose(gradient.emission.regression, products[:, :, band_count:-1], atol=2e-3)
        np.testing.assert_allclose(gradient.emission.mean, products[:, :, -1], atol=2e-3)
        residual = np.linalg.solve(form.whitening, form.whiten().affine_map)
        expected = (
            moments[:, -1:, -1:] * np.linalg.inv(form.whitening).mT - form.whitening @ residual @ moments @ residual.mT
        )
        np.testing.assert_allclose(gradient.emission.whitening, np.tril(expected), atol=5e-3)


@pytest.mark.xdist_group("paper_mass")
def test_halving_the_work_for_twin_components_changes_nothing(monkeypatch):
    graph, images = GRAPHS["paper_mass"].resized({"m": (8, 4, 1)}), [random_image((32, 24), seed) for seed in range(4)]

    def count_parts(model):
        return [len(x.weights.projections) for x in TermCache(graph, model.parameters).complete_terms if x.weights]

    def fit_with_threshold(weight_count):
        monkeypatch.setattr("hipjax.model.emissions.pairs._MIN_HALVED_WEIGHT_COUNT", weight_count)
        model, report = hj.fit(graph, images, max_iterations=3, tolerance=0, batch_pixels=BATCH)
        return count_parts(model), (model, report.objective)

    (whole, expected), (halved, actual) = fit_with_threshold(np.inf), fit_with_threshold(1)
    assert (whole, halved) == ([1, 1], [2, 2])
    for values, expected_values in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(values, expected_values, rtol=2e-3, atol=2e-3)
    assert float(actual[0].log_prob(images[0])) == pytest.approx(
        float(jax.jit(actual[0].log_prob)(images[0])), rel=1e-6
    )
    assert count_parts(random_model(graph)) == [1, 1]  # its values are not tied
