"""The extension points: users' emissions, contexts and transforms in every task."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hipjax as hj
from hipjax._utils import parts
from tests import user_parts
from tests.user_parts import LABELS, LEARNED_GRAPH, USER_GRAPH, Laplace, Magnitude, make_untrained_model
from tests.variants import BATCH, GRAPHS, random_image, random_model

pytestmark = pytest.mark.xdist_group("user_parts")

HAAR = hj.Packet("haar", depth=1)
TRUE_MODEL = make_untrained_model(USER_GRAPH)


def fit(graph, images, **options):
    return hj.fit(graph, images, **{"batch_pixels": BATCH, "tolerance": 0, "max_iterations": 8} | options)


@functools.cache
def draw_images():
    keys = jax.random.split(jax.random.key(0), 32)
    return np.asarray(jax.vmap(lambda key: TRUE_MODEL.sample(key, (31, 32)))(keys)).reshape(2, 16, 31, 32)


@functools.cache
def fit_user_model():
    return fit(USER_GRAPH, draw_images()[0])


def test_fit_is_monotone_and_recovers_the_density_of_its_samples():
    (model, report), test = fit_user_model(), draw_images()[1]
    assert np.diff(report.objective).min() > -2e-6
    true, fitted = (hj.score(x, test, batch_pixels=BATCH).sum() / test.size for x in (TRUE_MODEL, model))
    assert 0 < true - fitted < 0.01


def test_jit_chunks_and_tiles_agree():
    model, image = fit_user_model()[0], random_image((67, 70))
    assert float(jax.jit(model.log_prob)(image)) == pytest.approx(
        hj.score(model, [image], batch_pixels=BATCH)[0], rel=1e-5
    )


@pytest.mark.parametrize("graph", [USER_GRAPH, LEARNED_GRAPH], ids=["all three parts", "learned context"])
def test_density_integrates_to_one(graph):
    """Over a 1 x 3 image, which has absent bands, an unpaired sample, and a context at its finest level."""
    axis = np.arange(55, 145, 1.0, np.float32)
    images = np.stack(np.meshgrid(axis, axis + 0.3, axis + 0.6), -1).reshape(-1, 1, 3)
    assert np.exp(jax.vmap(make_untrained_model(graph).log_prob)(images)).sum() == pytest.approx(1, abs=5e-3)


@pytest.mark.parametrize("graph", [USER_GRAPH.replace(context=Magnitude(0.5)), LEARNED_GRAPH])
def test_model_round_trips_with_its_classes_and_fields(graph, tmp_path):
    model = make_untrained_model(graph)
    model.save(tmp_path / "model.hip")
    assert hj.load(tmp_path / "model.hip").graph == graph
    assert jax.tree.all(jax.tree.map(np.array_equal, hj.load(tmp_path / "model.hip"), model))


def test_subclasses_of_built_in_parts_load_as_themselves(tmp_path):
    def add_field(base):
        return dataclasses.make_dataclass(f"My{base.__name__}", [("option", int, 0)], bases=(base,), frozen=True)

    graph = hj.Graph(add_field(hj.Packet)(depth=1, option=1), None, LABELS, add_field(hj.Gaussian)("m", option=2))
    random_model(graph).save(tmp_path / "model.hip")
    assert hj.load(tmp_path / "model.hip").graph == graph


def test_missing_class_is_named_on_loading(tmp_path, monkeypatch):
    TRUE_MODEL.save(tmp_path / "model.hip")
    monkeypatch.setitem(parts._USER_CLASSES, "Magnitude", {})
    with pytest.raises(ValueError, match=r"context class Magnitude \(from tests.user_parts\) is not defined"):
        hj.load(tmp_path / "model.hip")


@pytest.mark.parametrize(
    ("run_task", "method"),
    [
        (lambda model: model.log_prob(random_image((3, 3))), "compute_marginal_log_evidence"),
        (lambda model: hj.compress(np.eye(8, dtype=np.uint8), model), "get_gaussian_form"),
        (lambda model: hj.denoise(model, random_image((8, 8)), 1.0), "get_gaussian_form"),
        (lambda model: model.graph.replace(rotations="all"), "update_parameters"),
    ],
)
def test_missing_optional_method_is_named(run_task, method):
    with pytest.raises(ValueError, match=f"needs the method {method}, which the emission Laplace lacks"):
        run_task(make_untrained_model(hj.Graph(HAAR, None, LABELS, Laplace("m"))))


def test_nonlinear_context_is_refused_by_restoration_and_ties():
    graph = GRAPHS["hip"].replace(context=Magnitude())
    with pytest.raises(ValueError, match="compute_noise_covariance, which the context Magnitude lacks"):
        hj.denoise(random_model(graph), random_image((8, 8)), 1.0)
    with pytest.raises(ValueError, match="rotate_feature, which the context LearnedPatch lacks"):
        graph.replace(context=user_parts.LearnedPatch(), rotations="all")


def test_context_of_wrong_shape_is_named():
    class Unpadded(Magnitude):
        def get_radius(self, transform):
            return 2

    with pytest.raises(ValueError, match=r"Unpadded.compute_features gave shape"):
        random_model(GRAPHS["hip"].replace(context=Unpadded())).log_prob(random_image((4, 4)))


def test_gaussian_subclass_is_scored_by_its_own_density():
    class Shifted(hj.Gaussian):
        def compute_log_evidence(self, parameters, g, f):
            return super().compute_log_evidence(parameters, g - jnp.array([0.5, 0, 0, 0]), f)

    with pytest.raises(TypeError, match="abstract method 'sample'"):
        Shifted()  # the Gaussian's sampler is not inherited

    class CompleteShifted(Shifted):
        def sample(self, *arguments):
            return hj.Gaussian.sample(self, *arguments) + jnp.array([0.5, 0, 0, 0])

    image, labels = random_image((4, 4)), [hj.Label("m", 2), hj.Label("z", 2)]
    shifted, plain = (
        random_model(hj.Graph(HAAR, None, labels, kind("m", "z"))) for kind in (CompleteShifted, hj.Gaussian)
    )
    assert float(shifted.log_prob(image + 1)) == pytest.approx(float(plain.log_prob(image)), rel=1e-5)
    samples = jax.vmap(lambda key: shifted.sample(key, (2, 2)))(jax.random.split(jax.random.key(0), 4000))
    expected = plain.sample(jax.random.key(0), (200, 200)).mean() + 1
    assert float(samples.mean()) == pytest.approx(float(expected), abs=0.3)


def test_gaussians_per_node_marginal_equals_its_kernel():
    class Unfused(hj.Gaussian):
        def create_kernel(self, shape, half_turn):
            return None

    unfused, fused = (random_model(hj.Graph(HAAR, None, LABELS, kind("m"))) for kind in (Unfused, hj.Gaussian))
    assert float(unfused.log_prob(random_image((3, 3)))) == pytest.approx(float(fused.log_prob(random_image((3, 3)))))


def test_closed_form_update_is_used_and_the_floor_prevents_collapse():
    class ClosedFormLaplace(user_parts.AnySizeLaplace):
        def compute_statistics(self, parameters, g, f, present, posterior):
            weights = posterior.sum(1)[:, :, None] * present
            return {"count": weights.sum(0), "deviation": (weights * jnp.abs(g - parameters["mean"])[:, None]).sum(0)}

        def update_parameters(self, shape, statistics, parameters):
            return parameters | {"log_width": np.log(statistics["deviation"] / statistics["count"])}

    graph, image = hj.Graph(HAAR, emission=ClosedFormLaplace()), random_image((32, 32))
    model, _ = fit(graph, [image], max_iterations=1)
    leaves = HAAR.analyse(model.units.detach().centre(image, float))[0].leaves
    expected = np.abs(leaves - leaves.mean((1, 2), keepdims=True)).mean((1, 2))
    np.testing.assert_allclose(np.exp(model.parameters[0].emission["log_width"][0]), expected, rtol=1e-3)
    blank, _ = fit(graph, [np.zeros((32, 32), np.uint8)], max_iterations=3)
    np.testing.assert_allclose(np.exp(blank.parameters[0].emission["log_width"]), 0.25, rtol=0.1)  # E|U(−½, ½)|


@pytest.mark.parametrize("minibatch", [None, 4])
def test_context_parameters_are_trained_under_a_gaussian(minibatch):
    """One learned feature can predict the details of a horizontal sinusoid as the whole patch does."""
    rng = np.random.default_rng(0)
    images = 20 * np.sin(np.arange(32) / 4 + rng.uniform(0, 7, (8, 1, 1))) + rng.normal(size=(8, 32, 32))
    graphs = [
        hj.Graph(hj.Packet("haar", depth=2), context) for context in (None, user_parts.LearnedPatch(), hj.Patch())
    ]
    none, learned, patch = (fit(graph, images, minibatch=minibatch)[1].objective[-1] for graph in graphs)
    assert learned - none > 0.9 * (patch - none) > 0.1


def test_checkpoint_resumes_and_notices_changed_code(tmp_path, monkeypatch):
    options = {"images": draw_images()[0], "checkpoint": tmp_path / "progress"}
    fit(USER_GRAPH, max_iterations=2, **options)
    np.testing.assert_array_equal(
        fit(USER_GRAPH, max_iterations=3, **options)[1].objective, fit_user_model()[1].objective[:3]
    )
    monkeypatch.setattr(user_parts.AnySizeLaplace, "compute_log_prior", lambda *_: jnp.float32(-50), raising=False)
    with pytest.raises(ValueError, match="parts have changed"):
        fit(USER_GRAPH, max_iterations=3, **options)


def test_select_grows_an_emission_without_a_splitting_method():
    images = np.random.default_rng(0).laplace(size=(4, 32, 32)) * np.repeat([1, 8], 16)
    model, _ = hj.select(hj.Graph(HAAR, None, LABELS, Laplace("m")), images, max_size=2, max_iterations=2)
    assert model.graph.sizes == {"m": (2,)}
