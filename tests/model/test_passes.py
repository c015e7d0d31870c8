"""Same-level passes and the network context: exactness, causality and sampling."""

import dataclasses

import jax
import numpy as np
import pytest

import hipjax as hj
from hipjax.model.engine import forest, passes
from tests import oracles
from tests.user_parts import LABELS, Magnitude, make_untrained_model
from tests.variants import BATCH, SMALL, random_image, random_model

pytestmark = pytest.mark.xdist_group("passes")

HAAR = hj.Packet("haar", depth=2)
NETWORK_GRAPH = hj.graphs.for_density(2, transform=HAAR, context=hj.Network(3, widths=(8,), block_count=1))


@dataclasses.dataclass(frozen=True)
class MagnitudeInPasses(Magnitude):
    passes: int = 4


@pytest.mark.parametrize("pass_count", [2, 4])
def test_likelihood_equals_enumeration_at_an_odd_size(pass_count):
    model, image = (
        random_model(hj.Graph(SMALL, hj.Patch(3, passes=pass_count), LABELS, hj.Gaussian("m"))),
        random_image((5, 6)),
    )
    assert float(model.log_prob(image)) == pytest.approx(oracles.enumerate_labels(model, image).log_prob, rel=1e-5)


@pytest.mark.parametrize("context", [hj.Patch(5, passes=2), hj.Patch(3, passes=4), MagnitudeInPasses()], ids=repr)
def test_a_node_sees_only_earlier_passes(context):
    graph, region = hj.Graph(hj.Packet("db2", depth=2), context), (range(5), range(3))
    impulses = np.eye(15, dtype=np.float32).reshape(1, 1, 15, 5, 3).repeat(3, 0)
    is_seen = forest.compute_neighbour_features(graph, 0, impulses, region).any(0).reshape(15, 15)
    assert is_seen.any()
    assert not np.linalg.matrix_power(is_seen, context.passes).any()  # no chain of dependence outlasts the passes


def test_the_top_level_has_no_cycle_and_is_drawn_in_enough_steps():
    impulses = np.eye(20).reshape(1, 20, 4, 5)
    is_seen = passes.gather_raster_neighbours(impulses, (range(4), range(5)), 0).any(0).reshape(20, 20)
    step_count = passes.count_raster_steps((4, 5))
    assert np.linalg.matrix_power(is_seen, step_count - 1).any()
    assert not np.linalg.matrix_power(is_seen, step_count).any()


def test_network_density_integrates_to_one():
    """Over a 1 x 4 image, whose second node sees the first. Its tails are heavy, so the grid is uneven."""
    model, nodes = make_untrained_model(NETWORK_GRAPH), np.linspace(-4.2, 4.2, 24)
    grids = np.meshgrid(*[nodes] * 4, indexing="ij")
    basis = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [2**0.5, -(2**0.5), 0, 0], [0, 0, 2**0.5, -(2**0.5)]]) / 2
    images = (100 + np.sinh(np.stack(grids, -1).reshape(-1, 4)) @ basis).astype(np.float32)
    volumes = np.cosh(grids).prod(0).ravel() * (nodes[1] - nodes[0]) ** 4
    assert np.exp(jax.vmap(model.log_prob)(images[:, None])) @ volumes == pytest.approx(1, abs=0.02)


def test_network_scores_agree_between_one_program_and_tiles(tmp_path):
    make_untrained_model(NETWORK_GRAPH).save(tmp_path / "model.hip")
    model, image = hj.load(tmp_path / "model.hip"), random_image((35, 70))
    assert model.graph == NETWORK_GRAPH
    assert float(jax.jit(model.log_prob)(image)) == pytest.approx(
        hj.score(model, [image], batch_pixels=128)[0], rel=1e-5
    )


def test_samples_follow_the_density():
    """Stein's identity: for samples of `p`, the mean of `∇ ln p(x) h(x)ᵀ + ∇ h(x)` is zero."""
    model = make_untrained_model(NETWORK_GRAPH)
    samples = jax.vmap(lambda key: model.sample(key, (3, 5)))(jax.random.split(jax.random.key(0), 8000))
    scores = np.asarray(jax.vmap(jax.grad(model.log_prob))(samples)).reshape(-1, 15)
    products = scores[:, :, None] * np.tanh((np.asarray(samples).reshape(-1, 1, 15) - 100) / 4)
    slopes = (1 - np.tanh((np.asarray(samples).reshape(-1, 15) - 100) / 4) ** 2) / 4
    residuals = products + slopes[:, :, None] * np.eye(15)
    assert np.abs(residuals.mean(0) / residuals.std(0)).max() * len(samples) ** 0.5 < 4.5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"context": hj.Patch(passes=3)}, "passes must be"),
        ({"context": hj.Patch(passes=2), "rotations": "all"}, "quarter turn"),
        ({"context": hj.Patch(passes=4), "padding": "reflect"}, "own reflection"),
    ],
)
def test_unnormalised_or_inconsistent_structures_are_rejected(fields, message):
    with pytest.raises(ValueError, match=message):
        hj.graphs.hip(**fields)


def test_restoration_refuses_passes():
    with pytest.raises(ValueError, match="passes=1"):
        hj.denoise(random_model(hj.Graph(SMALL, hj.Patch(passes=2))), random_image((8, 8)), 1.0)


def fit_network(images, **options):
    return hj.fit(NETWORK_GRAPH, images, **{"max_iterations": 12, "batch_pixels": BATCH} | options)


def test_network_learns_what_no_gaussian_can_and_resumes(tmp_path):
    rng = np.random.default_rng(0)
    contrasts = np.exp(rng.uniform(0, 3, (2, 8, 4, 4))).repeat(12, 2).repeat(12, 3)
    training, test = contrasts * rng.normal(size=contrasts.shape)
    model, report = fit_network(training)
    assert (np.diff(report.objective) >= 0).all() and report.converged
    entropy = np.log(contrasts[1]).mean() + np.log(2 * np.pi * np.e) / 2
    cost = -hj.score(model, test, batch_pixels=BATCH).sum() / test.size
    assert entropy < cost < np.log(2 * np.pi * np.e * test.var()) / 2 - 0.3

    fit_network(training, checkpoint=tmp_path / "progress", callback=lambda _, report: len(report.objective) == 5)
    resumed, _ = fit_network(training, checkpoint=tmp_path / "progress")
    assert jax.tree.all(jax.tree.map(np.array_equal, resumed, model))
    with pytest.raises(ValueError, match="not a checkpoint of these"):
        fit_network(training, checkpoint=tmp_path / "progress", max_iterations=13)


def test_network_does_not_beat_the_entropy_of_white_noise():
    training, test = np.random.default_rng(0).normal(size=(2, 8, 48, 48))
    cost = -hj.score(fit_network(training)[0], test, batch_pixels=BATCH).sum() / test.size
    assert 0 < cost - np.log(2 * np.pi) / 2 - np.mean(test**2) / 2 < 0.1
