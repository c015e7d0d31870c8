import contextlib

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import hipjax as hj
from hipjax._utils.numerics import compute_exp_nonpositive
from hipjax.model.batching.chunks import count_chunk_trees, generate_chunks
from hipjax.model.engine import blocking, messages
from hipjax.model.engine.forest import analyse_images, extract_trees
from hipjax.model.engine.geometry import convert_to_grid
from hipjax.model.engine.parameters import prepare_terms
from tests.variants import BATCH, GRAPHS, SMALL, every_graph, random_image, random_model, regions

pytestmark = pytest.mark.xdist_group("scoring")


@pytest.fixture(scope="module")
def model():
    return random_model(GRAPHS["novel"])


def test_mixed_sizes_score_in_order_as_they_do_alone(model, tmp_path):
    shapes = [(16, 16), (1, 1), (99, 130), (13, 14), (16, 16)]
    images = [random_image(shape, seed) for seed, shape in enumerate(shapes)]
    centres = [(3, 4), (0, 0), (50, 9), (6, 6), (15, 0)]
    np.save(tmp_path / "first.npy", images[0])
    scores = hj.score(model, iter([tmp_path / "first.npy", *images[1:]]), centres=centres, batch_pixels=BATCH)
    assert scores.dtype == np.float64
    np.testing.assert_allclose(scores, list(map(model.log_prob, images, centres, strict=True)), rtol=1e-5)


def test_cache_sized_blocks_do_not_change_the_result(model, monkeypatch):
    forest = next(generate_chunks(model.graph, model.units, [random_image((64, 64))], batch_pixels=BATCH)).forest

    def compute_value_and_gradient():
        def compute_total(parameters):
            return messages.pass_upward(model.graph, prepare_terms(model.graph, parameters, forest), forest).sum()

        function = jax.jit(jax.value_and_grad(compute_total))
        value, gradient = function(model.parameters)
        return value, ravel_pytree(gradient)[0], "scan" in str(function.trace(model.parameters).jaxpr)

    whole = compute_value_and_gradient()
    monkeypatch.setattr(blocking, "_CACHE_FLOAT_COUNT", 1)
    blocked = compute_value_and_gradient()
    assert (whole[2], blocked[2]) == (False, jax.default_backend() == "cpu")
    np.testing.assert_allclose(blocked[0], whole[0], rtol=1e-6)
    np.testing.assert_allclose(blocked[1], whole[1], rtol=1e-3, atol=1e-2)


def test_log_prob_maps_over_a_stack(model):
    stack = np.stack([random_image((8, 12), seed) for seed in range(3)])
    by_level = hj.score(model, stack, by_level=True, batch_pixels=BATCH)
    np.testing.assert_allclose(jax.vmap(model.level_log_probs)(stack), by_level, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(model.log_prob)(stack[0]), by_level[0].sum(), rtol=1e-5)
    bits = hj.bits_per_pixel(model, stack, by_level=True)
    np.testing.assert_allclose(bits, -by_level / np.log(2) / (8 * 12), rtol=1e-5)
    np.testing.assert_allclose(by_level.sum(1), hj.score(model, stack, batch_pixels=BATCH), rtol=1e-6)


def test_dither_keeps_a_blank_image_at_a_positive_cost():
    blank = [np.zeros((32, 32), np.uint8)]
    trained, _ = hj.fit(GRAPHS["hmt"], blank, max_iterations=2, batch_pixels=BATCH)
    assert 0 < hj.bits_per_pixel(trained, blank)[0] < 1


@contextlib.contextmanager
def record_compilations():
    events = []

    def record_event(event, *_, **__):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


@every_graph
def test_another_model_or_number_of_images_does_not_recompile(name):
    def fit_and_score(count, seed):
        graph = hj.Graph.from_settings(GRAPHS[name].to_settings())
        trained, _ = hj.fit(graph, regions(count), seed=seed, max_iterations=2, batch_pixels=BATCH)
        hj.score(trained, regions(count), batch_pixels=BATCH)

    fit_and_score(6, 0)
    with record_compilations() as events:
        fit_and_score(14, 1)
        assert not events
        jax.jit(lambda x: x + 1)(1.0)
        assert events


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "empty"),
        ([np.ones((8, 8)), np.full((8, 8), np.nan)], "image 1 has NaN"),
        ([np.ones((8, 8)), np.ones((8, 8, 3))], r"image 1 has shape \(8, 8, 3\)"),
        ([np.ones((0, 8))], "image 0 has shape"),
        ([np.ones((8, 8), complex)], "image 0 holds complex"),
        (np.ones((8, 8)), "put it in a list"),
    ],
)
def test_bad_input_is_named(model, images, message):
    with pytest.raises(ValueError, match=message):
        hj.score(model, images)
    with pytest.raises(ValueError, match=message):
        hj.fit(model.graph, images)


def test_hundred_sizes_compile_a_bounded_number_of_programs(model):
    images = [random_image((1 + index, 1 + 7 * index % 101), index) for index in range(100)]
    with record_compilations() as events:
        together = hj.score(model, images, batch_pixels=BATCH)
        alone = [hj.score(model, [image], batch_pixels=BATCH)[0] for image in images]
    assert len(events) <= 5
    np.testing.assert_allclose(together, alone, rtol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [hj.Packet(depth=3, splits=["HH"]), hj.Packet("db3", 2, splits=["LH"]), hj.Lifting(3)],
    ids=["mirror", "wrap", "lifting"],
)
@pytest.mark.parametrize("context", [hj.Patch(5), hj.Undecimated()], ids=str)
def test_tiles_and_stacks_give_the_trees_of_each_whole_image(transform, context, monkeypatch):
    context = None if (type(transform), type(context)) == (hj.Lifting, hj.Undecimated) else context
    graph = hj.Graph(transform, context, zones=hj.Rings([9.0, 40.0]))
    units = random_model(graph).units.detach()
    shapes = [(301, 150), (20, 20), (17, 23), *[(32, 32)] * 5, (9, 1100), (19, 18)]
    images = [random_image(shape, seed) for seed, shape in enumerate(shapes)]
    centres = np.array(shapes, np.float32) / 3
    expected = [
        extract_trees(graph, analyse_images(graph, units.centre(image, float)), centre)
        for image, centre in zip(images, centres, strict=True)
    ]
    monkeypatch.setattr("hipjax.wavelets.filters._CACHE_FLOAT_COUNT", 2**11)
    chunks = [
        ([nodes[:2] for nodes in chunk.forest], chunk.forest[0].weights, *chunk[1:])
        for chunk in generate_chunks(graph, units, images, centres, BATCH)
    ]
    levels, weights, image_indices, extents = jax.tree.map(lambda *x: np.concatenate(x, axis=-1), *chunks)
    for index, expected_levels in enumerate(expected):
        assert extents[:, image_indices == index].prod(0).sum() == images[index].size
        for level, pair in enumerate(zip(levels, expected_levels, strict=True)):
            for actual, values in zip(*pair, strict=True):
                both = (np.reshape(x, (-1, *x.shape[-2:])) for x in (actual[..., image_indices == index], values))
                np.testing.assert_allclose(*(convert_to_grid(graph, level, x, shapes[index]) for x in both), atol=5e-5)
    assert not weights[:, image_indices < 0].any()


def test_long_signal_is_refused_where_all_its_padding_would_be_allocated():
    with pytest.raises(ValueError, match="cut it shorter"):
        random_model(hj.graphs.hmt()).posterior(np.full((1, 2_000_000), 100.0))


@pytest.mark.parametrize("x64", [False, True])
def test_fast_exponential_is_as_exact_as_its_argument(x64):
    x = -np.geomspace(1e-6, 87, 2**16, dtype=np.float32)
    x[:4] = 0, -1e4, -np.inf, np.nan
    with jax.enable_x64(x64):
        values, slopes = jax.jit(lambda x: jax.jvp(compute_exp_nonpositive, (x,), (jax.numpy.ones_like(x),)))(x)
    np.testing.assert_array_equal(values[:4], [1, 0, 0, np.nan])
    np.testing.assert_array_equal(values, slopes)
    assert (np.abs(values[4:] / np.exp(x[4:].astype(float)) - 1) < 3e-7 + 1e-7 * np.abs(x[4:])).all()


@pytest.mark.parametrize("graph", [GRAPHS["hip"], hj.graphs.hip(2, 2, 1, transform=SMALL, context=None)])
def test_forward_and_reverse_derivatives_agree(graph):
    model, image, direction = random_model(graph), random_image((8, 8)), random_image((8, 8), 1) - 100
    both = jax.jit(lambda x, v: (jax.jvp(model.log_prob, (x,), (v,))[1], (jax.grad(model.log_prob)(x) * v).sum()))
    np.testing.assert_allclose(*both(image, direction), rtol=1e-4)


def test_image_in_chunks_gives_what_the_pure_program_does(model, monkeypatch):
    monkeypatch.setattr("hipjax.model.batching.chunks.get_default_batch_pixels", lambda: BATCH)
    image, clamped_values = random_image((99, 130)), np.random.default_rng(0).integers(-1, 2, (50, 65))

    def compute_results(image, centre):
        methods = model.log_prob, model.level_log_probs, model.log_prob_map
        return [method(image, centre) for method in methods], model.posterior(
            image, centre, clamp={("z", 0): clamped_values}
        )

    plain, traced = compute_results(image, (70, 9)), jax.jit(compute_results)(image, np.array([70.0, 9.0]))
    for actual, expected in zip(*map(jax.tree.leaves, (plain, traced)), strict=True):
        assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-4)
    np.testing.assert_allclose(plain[0][2].sum(), plain[0][0], rtol=1e-5)
    assert jax.jit(lambda: model.log_prob(image, (70, 9)))() == plain[0][0]


@pytest.mark.parametrize("name", hj.graphs.PRESETS)
def test_memory_limit_leaves_presets_a_whole_chunk(name, monkeypatch):
    monkeypatch.setattr("hipjax.model.batching.chunks.get_default_batch_pixels", lambda: 2**18)
    graph = hj.graphs.PRESETS[name]()
    assert count_chunk_trees(graph, 2**18) * graph.transform.block**2 == 2**18


def test_default_chunk_shrinks_for_large_buffers_only_on_a_cpu(monkeypatch):
    monkeypatch.setattr("hipjax.model.batching.chunks.get_default_batch_pixels", lambda: 2**18)
    graphs = hj.graphs.hip(), hj.graphs.hip(512)
    for has_accelerator, expected in ((False, [256, 64]), (True, [256, 256])):
        monkeypatch.setattr("hipjax.model.batching.chunks.has_accelerator", lambda value=has_accelerator: value)
        assert [count_chunk_trees(graph, None) for graph in graphs] == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_transform_on_the_device_equals_that_on_the_host(dtype, monkeypatch):
    """The accelerator's route, with a padded last stack and a size that does not divide the chunk."""
    model, images = random_model(GRAPHS["hip"]), [random_image((20, 18), seed).astype(dtype) for seed in range(17)]
    expected = hj.score(model, images, batch_pixels=BATCH)
    monkeypatch.setattr("hipjax.model.batching.chunks.has_accelerator", lambda: True)
    np.testing.assert_allclose(hj.score(model, images, batch_pixels=BATCH), expected, rtol=1e-5)
