import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import hipjax as hj
from hipjax.learning import steps, training_set
from tests.variants import BATCH, GRAPHS, every_graph, random_model, regions


def fit(graph, images, **options):
    return hj.fit(graph, images, **{"batch_pixels": BATCH, "tolerance": 0, "max_iterations": 10, **options})


@every_graph
def test_objective_never_falls(name):
    _, report = fit(GRAPHS[name], regions(), max_iterations=60)
    assert len(report.objective) == 60
    assert np.diff(report.objective).min() > -2e-6
    assert report.objective[-1] > report.objective[0] + 1e-3


def test_bad_scale_step_is_replaced_by_the_closed_form_one(monkeypatch):
    monkeypatch.setattr(
        "hipjax.model.emissions.gaussian_learning.maximise_scales", lambda distance, _: -np.log(distance)
    )
    _, report = fit(GRAPHS["hip"], regions())
    assert np.diff(report.objective).min() > 0


@every_graph
def test_batch_size_order_and_streaming_do_not_change_the_model(name, monkeypatch):
    images = [*regions(), regions()[0][:28, :24]]
    expected, _ = fit(GRAPHS[name], images, max_iterations=4)
    monkeypatch.setattr(training_set, "CACHE_BYTES", 0)
    actual, _ = fit(GRAPHS[name], images[::-1], max_iterations=4, batch_pixels=320)
    leaves = (jax.tree.leaves((model.parameters, model.units)) for model in (actual, expected))
    for values, expected_values in zip(*leaves, strict=True):
        np.testing.assert_allclose(values, expected_values, rtol=2e-3, atol=2e-3)


def test_weight_counts_an_image_that_many_times():
    a, b, c = regions()[:3]
    weighted, _ = fit(GRAPHS["hip"], [a, b, c], weights=[2, 1, 0])
    repeated, _ = fit(GRAPHS["hip"], [a, a, b])
    np.testing.assert_allclose(*(hj.score(x, regions(), batch_pixels=BATCH) for x in (weighted, repeated)), rtol=1e-4)


def test_continuing_equals_one_longer_fit():
    half, _ = fit(GRAPHS["hip"], regions(), max_iterations=3)
    _, continued = fit(GRAPHS["hip"], regions(), max_iterations=3, init=half)
    _, whole = fit(GRAPHS["hip"], regions(), max_iterations=6)
    np.testing.assert_allclose(continued.objective, whole.objective[3:], rtol=1e-7)
    with pytest.raises(ValueError, match="another graph"):
        fit(GRAPHS["hmt"], regions(), init=half)


def test_fitting_stops_at_the_tolerance():
    _, report = fit(GRAPHS["hmt"], regions(), tolerance=1e-3, max_iterations=50)
    assert report.converged
    assert np.diff(report.objective)[-1] < 1e-3 < np.diff(report.objective)[-2]


@pytest.mark.parametrize("name", ["hip", "hmt"])  # one tree and several; each further graph is slow
def test_known_model_is_recovered_from_its_samples(name):
    graph = GRAPHS[name].replace(rotations="none")
    truth = random_model(graph, seed=1)
    samples = np.asarray(jax.vmap(lambda key: truth.sample(key, (32, 32)))(jax.random.split(jax.random.key(0), 300)))
    train, test = samples[:200], samples[200:]
    fits = [fit(graph, train, max_iterations=60, tolerance=2e-5, seed=seed) for seed in range(2)]
    fitted = max(fits, key=lambda pair: pair[1].objective[-1])[0]
    plain, _ = fit(graph.resized(dict.fromkeys(graph.sizes, 1)), train, max_iterations=1)
    best, reached, baseline = (hj.score(x, test, batch_pixels=BATCH).mean() for x in (truth, fitted, plain))
    assert best - reached < 0.2 * (best - baseline)


DEGENERATE_SETS = {
    "constant": [np.full((32, 32), 7, np.uint8)] * 2,
    "half black": [image * (np.arange(32) > 15) for image in regions()],
    "saturated": [np.minimum(image, 2000) for image in regions()],
    "striped": [np.tile(np.array([0, 255], np.uint8), (32, 16))],
    "large offset": list(np.random.default_rng(0).normal(60_000, 1, (3, 32, 32))),
    "half black, large offset": list(np.random.default_rng(0).normal(60_000, 1, (3, 32, 32)) * (np.arange(32) > 15)),
    "tiny values": [image * 1e-12 for image in regions()],
    "one image": regions()[:1],
    "more labels than data": [regions()[0][:8, :8]],
}


@every_graph
def test_degenerate_images_give_finite_results(name):
    for case, images in DEGENERATE_SETS.items():
        model, report = fit(GRAPHS[name], images)
        assert np.isfinite(report.objective).all(), case
        assert np.diff(report.objective).min() > -1e-3, case
        assert np.isfinite(hj.score(model, images, batch_pixels=BATCH)).all(), case


def test_density_is_in_the_users_units():
    plain, _ = fit(GRAPHS["hip"], regions())
    rescaled = [image * 16.0 + 1e6 for image in regions()]
    scores = hj.score(fit(GRAPHS["hip"], rescaled)[0], rescaled, batch_pixels=BATCH)
    np.testing.assert_allclose(scores + 32 * 32 * np.log(16), hj.score(plain, regions(), batch_pixels=BATCH), rtol=1e-4)


@every_graph
def test_with_everything_tied_a_rotated_image_scores_the_same(name):
    graph = GRAPHS[name].replace(transform=hj.Packet(depth=2)) if name == "single_label" else GRAPHS[name]
    image = regions()[0]
    rotations = [np.rot90(image, k) for k in range(4)]
    tied, report = fit(graph.replace(rotations="all"), regions())
    assert np.diff(report.objective).min() > -2e-6
    assert np.ptp(hj.score(tied, rotations, batch_pixels=BATCH)) < 0.01
    assert np.ptp(hj.score(random_model(graph).unchecked(), rotations, batch_pixels=BATCH)) > 1


def test_step_raises_the_objective():
    data = training_set.TrainingSet(GRAPHS["hip"], regions(), batch_pixels=BATCH)
    state = steps.evaluate(GRAPHS["hip"], random_model(GRAPHS["hip"]).parameters, data)
    assert steps.step(state, data).objective > state.objective


def test_series_are_taken_by_position():
    table = pd.DataFrame({"image": regions(), "weight": range(6), "centre": [(i, 5 * i) for i in range(6)]})[::-1]
    models = [
        fit(GRAPHS["novel"], images, weights=weights, centres=centres, max_iterations=2)[0]
        for images, weights, centres in ([table[name] for name in table], [list(table[name]) for name in table])
    ]
    assert jax.tree.all(jax.tree.map(np.array_equal, *models))


def test_validation_stops_early_and_returns_the_best_model():
    training, held_out = [regions()[0][:16, :16]], regions()[1:]
    model, report = fit(GRAPHS["hip"], training, validation=held_out, validation_timeout=3, max_iterations=50)
    assert report.converged
    assert len(report.objective) == report.validation.argmax() + 1 + 3 < 50
    actual = hj.score(model, held_out, batch_pixels=BATCH).mean() / 32**2
    assert actual == pytest.approx(report.validation.max(), rel=1e-7)
    assert actual > report.validation[-1]


def test_restarts_return_the_best_run():
    _, single = fit(GRAPHS["hip"], regions(), max_iterations=3)
    _, report = fit(GRAPHS["hip"], regions(), max_iterations=3, restarts=3)
    assert len(set(report.restart_scores)) == 3
    assert report.restart_scores[0] == single.objective[-1]
    assert report.objective[-1] == max(report.restart_scores)


def test_callback_sees_each_iteration_and_can_stop_the_fit():
    calls = []

    def record_call(model, report):
        calls.append((model, len(report.objective)))
        return len(calls) == 3 or "any other result continues"

    model, _ = fit(GRAPHS["hip"], regions(), callback=record_call, restarts=2)
    assert [count for _, count in calls] == [1, 2, 3]
    assert model.parameters is calls[-1][0].parameters


@pytest.mark.filterwarnings("error")
def test_unconverged_fit_warns_at_the_callers_line():
    with pytest.warns(ConvergenceWarning, match="max_iterations=1") as caught:
        fit(GRAPHS["hip"], regions(), max_iterations=1, tolerance=1e-9)
    assert caught[0].filename == __file__
    assert not fit(GRAPHS["hip"], regions(), max_iterations=1, tolerance=1e-9, warn=False)[1].converged


@pytest.mark.parametrize("option", ["restarts", "max_iterations", "validation_timeout", "minibatch", "batch_pixels"])
def test_nonpositive_count_is_refused(option):
    with pytest.raises(ValueError, match=f"{option} must be an integer >= 1, got 0"):
        fit(GRAPHS["hip"], regions(), **{option: 0})
