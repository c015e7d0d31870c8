import dataclasses

import jax
import numpy as np
import pytest

import hipjax as hj
from tests import oracles
from tests.variants import BATCH, random_image, random_model

pytestmark = pytest.mark.xdist_group("passes")

LABELS = [hj.Label("m", 2, [hj.parent("m")]), hj.Label("z", 2)]
GRAPH = hj.Graph(hj.Packet("haar", depth=2), hj.Patch(3), LABELS, hj.StudentT("m", "z"))
ONE_COMPONENT = hj.Graph(hj.Packet("haar", depth=1), emission=hj.StudentT())


class Unfused(hj.StudentT):
    def create_kernel(self, shape, half_turn):
        return None


def test_kernel_and_per_node_methods_equal_scipys_density_at_an_odd_size(tmp_path):
    random_model(GRAPH).save(tmp_path / "model.hip")
    model, image = hj.load(tmp_path / "model.hip"), random_image((3, 4))
    expected = oracles.enumerate_labels(model, image).log_prob
    assert float(model.log_prob(image)) == pytest.approx(expected, rel=1e-5)
    unfused = dataclasses.replace(model, graph=GRAPH.replace(trees=[hj.Tree(LABELS, Unfused("m", "z"))]))
    assert float(jax.jit(unfused.log_prob)(image)) == pytest.approx(expected, rel=1e-5)


def test_em_recovers_the_degrees_and_the_scale_matrix_from_mostly_incomplete_nodes():
    true = random_model(ONE_COMPONENT)
    images = np.asarray(jax.vmap(lambda key: true.sample(key, (3, 3)))(jax.random.split(jax.random.key(0), 1500)))
    model, report = hj.fit(ONE_COMPONENT, images, tolerance=0, max_iterations=60, batch_pixels=8 * BATCH)
    assert np.diff(report.objective).min() > -1e-6
    assert np.exp(model.parameters[0].emission.log_degrees[0]) == pytest.approx(4, rel=0.12)
    fitted, expected = (x.parameters[0].emission.form.compute_covariance() * x.units.scale**2 for x in (model, true))
    np.testing.assert_allclose(fitted, expected, atol=0.08 * expected.max())


def test_em_is_monotone_with_labels_and_ties():
    graph = GRAPH.replace(rotations="all")
    images = np.random.default_rng(0).standard_t(3, (6, 32, 32))
    model, report = hj.fit(graph, images, tolerance=0, max_iterations=12, batch_pixels=BATCH)
    assert np.diff(report.objective).min() > -1e-6
    np.testing.assert_allclose(*hj.score(model, [images[0], np.rot90(images[0])], batch_pixels=BATCH), rtol=1e-5)
