"""The integer kernel against the float engine, and its parts against SciPy and PyWavelets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from scipy import stats

import hipjax as hj
from hipjax.codec import fixed_point, pyramid, tables, trellis
from hipjax.codec.posteriors import LabelPosteriors
from hipjax.codec.range_coding import SymbolEncoder
from hipjax.codec.stages import build_kernel
from hipjax.model.engine import messages
from hipjax.model.engine.forest import build_forest
from hipjax.model.engine.parameters import prepare_terms
from hipjax.wavelets import lifting
from tests.variants import GRAPHS, random_model


@pytest.mark.parametrize("name", ["hip", "emission_label", "hmt", "novel"])
def test_integer_messages_match_engine(name):
    """Both get the same evidence at the coarser levels and at two children of the finest, and predict the third."""
    graph = hj.graphs.for_codec(GRAPHS[name], depth=3)
    model, rng, kind = random_model(graph), np.random.default_rng(0), graph.trees[0].emission
    stages = build_kernel(model).trees[0]
    posteriors, biases = LabelPosteriors(stages, 2), []
    for level, children in ((2, 1), (1, 4), (0, 2)):
        stage, siblings = stages[level], len(stages[level].table)
        evidence = np.ones((len(stage.component), siblings, 2 * 4 ** (2 - level) // siblings))
        for child in range(children):
            evidence[:, child] = rng.integers(1000, fixed_point.MAX_WEIGHT, evidence[:, child].shape)
            posteriors.add_evidence(child, slice(None), evidence[:, child])
        # A state's scale is its rank among those of its component.
        table = evidence[np.lexsort((stage.log_deviation[0], stage.component))].reshape(
            graph.layers[level].component_count, -1, 4 ** (2 - level), 2
        )
        biases.insert(0, jnp.log(table if kind.scale else table[:, 0]))
        if level:
            posteriors.advance_level()
    prior = posteriors.predict_states(2, slice(None))[np.lexsort((stage.log_deviation[0], stage.component))]

    key = tuple(name for name in (kind.component, kind.scale) if name)
    forest = build_forest(graph, np.zeros((8, 16), np.float32), np.array([99.0, 99.0]))

    def compute_zero_evidence(layer, weights, features, node_weights):
        return jnp.zeros((len(features), layer.scale_count, layer.component_count, features.shape[-1]))

    @jax.jit
    def compute_marginals():
        terms = prepare_terms(graph, model.parameters, forest)
        return messages.compute_marginals(graph, terms, forest, {key: biases}, compute_zero_evidence)[0][key][0]

    np.testing.assert_allclose(prior / prior.sum(0), compute_marginals().reshape(len(prior), 4, -1)[:, 2], atol=2e-3)


def test_code_length_matches_log_prob():
    model = random_model(hj.graphs.for_codec(hj.graphs.hip(2, 4, 2), depth=3)).rescaled(5).unchecked()
    image = np.rint(model.sample(jax.random.key(0), (256, 256))).astype(np.int32)
    encoders = [SymbolEncoder(), SymbolEncoder()]
    # In sixteenths, so that the integer transform's rounding is negligible.
    scaled = (16 * image + np.random.default_rng(0).integers(-8, 8, image.shape)).astype(np.int32)
    pyramid.code_pyramid(build_kernel(model), lifting.NINE_SEVEN, 0, encoders, image.shape, scaled)
    bits = 8 * sum(len(encoder.to_bytes()) for encoder in encoders) / image.size - 4
    assert bits == pytest.approx(hj.bits_per_pixel(model, [image])[0], rel=0.01)


@pytest.mark.parametrize(("wavelet", "name"), [(lifting.FIVE_THREE, "bior2.2"), (lifting.NINE_SEVEN, "bior4.4")])
def test_lifting_matches_pywavelets(wavelet, name):
    image = np.random.default_rng(0).normal(size=(21, 26))
    mirrored = np.pad(image, [(0, side - 2) for side in image.shape], "reflect")
    expected = pywt.dwtn(mirrored, name, "periodization")
    for band, gain, key in zip(
        lifting.split(image, wavelet), wavelet.band_gains, ["aa", "ad", "da", "dd"], strict=True
    ):
        reference = expected[key][: len(band), : band.shape[1]] * (-1) ** key.count("d")
        np.testing.assert_allclose(band * gain, reference, atol=1e-9)


def test_float_lifting_is_invertible_with_unit_determinant():
    transform = hj.Lifting(2)

    def flatten_leaves(image):
        return np.concatenate([leaves.ravel() for leaves, _ in transform.analyse(image)])

    assert np.linalg.slogdet([flatten_leaves(x) for x in np.eye(96).reshape(96, 8, 12)])[1] == pytest.approx(
        0, abs=1e-9
    )
    image = np.random.default_rng(0).normal(size=(8, 12)).astype(np.float32)
    np.testing.assert_allclose(transform.synthesise([x for x, _ in transform.analyse(image)]), image, atol=1e-5)


@pytest.mark.parametrize(("shape", "degrees"), list(enumerate(tables.DEGREES_OF_FREEDOM)))
def test_table_cdf_matches_students_t(shape, degrees):
    x = np.linspace(-30, 30, 41)
    np.testing.assert_allclose(
        tables.compute_cdf(x, 9.0, shape), stats.t.cdf(x, degrees, scale=3 - 1.5 / degrees), atol=1e-12
    )


def test_trellis_error_is_below_scalar_rounding():
    values = np.random.default_rng(0).uniform(-50, 50, 20000)
    symbols = trellis.select_symbols(values, np.full(len(values), 100), np.zeros(len(values), int), 0)
    assert 10 * np.log10(12 * np.mean((trellis.reconstruct_values(symbols) - values) ** 2)) < -0.75
