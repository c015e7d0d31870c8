import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import hipjax as hj
from hipjax.classification.rules import posterior
from hipjax.classification.rules.hybrid import fit_stacking_weights
from hipjax.classification.rules.networks import NetworkRule
from hipjax.hpnn import mass_network, poses, training
from hipjax.hpnn.coarse_to_fine import CoarseToFineNetwork
from tests.classification.helpers import TEST, TRAIN
from tests.variants import TINY

pytestmark = pytest.mark.xdist_group("hpnn")

SMALL = {"levels": 2, "width": 4, "steps": 80, "members": 2}
CLASSIFIERS = {
    "fine_to_coarse": hj.HPNNClassifier(**SMALL),
    "combined": hj.HPNNClassifier("combined", **SMALL),
    "paper": hj.HPNNClassifier(paper=True, **SMALL | {"members": None, "levels": 3}),
    "hybrid": hj.HybridClassifier(TINY, steps=10, members=2, max_iterations=4),
}
SPECK_TRAIN, SPECK_TEST = (hj.phantoms.dataset(40, (48, 48), ("specks", "vessel"), seed) for seed in (0, 1))


@functools.cache
def get_fitted(name):
    return clone(CLASSIFIERS[name]).fit(TRAIN.images, TRAIN.labels, groups=TRAIN.groups)


def get_parameters(name):
    return get_fitted(name).predictor_.fitted_rule.parameters


def compute_auc(classifier, data):
    return roc_auc_score(data.labels == classifier.classes_[1], classifier.decision_function(data.images))


def make_speck_classifier(**options):
    return hj.HPNNClassifier("coarse_to_fine", **{"positive": "specks", "steps": 150, "members": 2, **options})


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_masses_are_detected_and_the_file_round_trips(name, tmp_path):
    assert compute_auc(get_fitted(name), TEST) > 0.7
    get_fitted(name).save(tmp_path / "classifier.hip")
    actual = hj.load(tmp_path / "classifier.hip").predict_proba([image / 255 + 3 for image in TEST.images])
    np.testing.assert_allclose(actual, get_fitted(name).predict_proba(TEST.images), atol=1e-4)


@pytest.mark.parametrize("name", ["fine_to_coarse", "hybrid"])
def test_evidence_sums_to_the_log_odds(name):
    totals = [get_fitted(name).evidence_map(image).sum() for image in TEST.images[:4]]
    decisions = get_fitted(name).decision_function(TEST.images[:4])
    assert np.ptp(totals + decisions) < 0.02 * np.ptp(decisions)


def test_every_product_in_training_and_evidence_requests_full_precision():
    (_, readout, baseline), ensemble = (member.parameters for member in get_parameters("hybrid").members)
    network, region = ensemble.networks[0], np.zeros((48, 48), np.float32)
    batch = next(network.sample_batches(lambda _: region, np.arange(2), np.arange(2), np.random.default_rng(0)))
    programs = [
        posterior._integrate_gradients.lower(readout, [layer[None] for layer in baseline], np.ones(1)),
        mass_network.compute_class_maps.lower(network, region, poses.make_scoring_poses(network.design, 0)),
        training.update_network.lower(network, network.make_optimiser().init(network), batch, 0.1, 0),
    ]
    for program in programs:
        products = [x for x in program.as_text().splitlines() if "dot_general" in x or "stablehlo.convolution" in x]
        assert products
        assert all(line.count("HIGHEST") == 2 for line in products)


def test_cache_size_does_not_change_the_networks(monkeypatch):
    expected = get_fitted("fine_to_coarse").held_out_decisions_
    monkeypatch.setattr("hipjax.classification.rules.networks._CACHE_BYTES", 3 * 48 * 48 * 4)
    classifier = clone(CLASSIFIERS["fine_to_coarse"]).fit(TRAIN.images, TRAIN.labels, groups=TRAIN.groups)
    np.testing.assert_array_equal(classifier.held_out_decisions_, expected)


def test_paper_form_has_per_pixel_units():
    (network,) = get_parameters("paper").networks
    assert {layer.weights.shape[:2] for layer in network.get_named_layers().values()} == {(1, 1)}
    assert network.upward.levels[0][0].weights.shape[2] == 4  # two gradient components and their squares


def test_only_the_hybrid_has_novelty():
    assert get_fitted("hybrid").is_novel([np.zeros((48, 48)), np.random.default_rng(0).normal(size=(48, 48))]).all()
    assert list(get_fitted("paper").assess(TEST.images[:1])) == ["prediction", "p_mass", "p_normal"]


def test_stacking_favours_the_informative_member():
    rng = np.random.default_rng(0)
    class_indices = rng.integers(0, 2, 2000)
    held_out = [np.outer(rng.normal(shift * class_indices), [0, 1]) for shift in (2.0, 0.2)]
    weights = fit_stacking_weights(held_out, class_indices)
    assert weights[0] == pytest.approx(2.0, rel=0.2)
    assert weights[1] < 0.4


@pytest.mark.parametrize("name", ["fine_to_coarse", "hybrid"])
def test_fine_tuning_starts_from_the_saved_classifier_and_stores_no_path(name, tmp_path):
    get_fitted(name).save(init_path := tmp_path / "Doe_Jane.hip")
    tuned = clone(CLASSIFIERS[name]).set_params(init=init_path, progress=False)
    tuned.fit(TRAIN.images[:24], TRAIN.labels[:24]).save(tmp_path / "tuned.hip")
    before, after = (x.decision_function(TEST.images) for x in (get_fitted(name), hj.load(tmp_path / "tuned.hip")))
    assert np.corrcoef(before, after)[0, 1] > 0.9
    assert b"Doe_Jane" not in (tmp_path / "tuned.hip").read_bytes()
    with pytest.raises(ValueError, match="init has direction"):
        tuned.set_params(direction="combined").fit(TRAIN.images, TRAIN.labels)


def test_coarse_levels_distinguish_specks_on_a_vessel_from_isolated_ones():
    pyramid, single_level = (
        make_speck_classifier(levels=n).fit(SPECK_TRAIN.images, SPECK_TRAIN.labels) for n in (3, 1)
    )
    assert compute_auc(pyramid, SPECK_TEST) > max(0.8, compute_auc(single_level, SPECK_TEST) + 0.05)
    image = SPECK_TEST.images[0]
    np.testing.assert_allclose(
        pyramid.probability_map(np.pad(image, 99), centres=(123, 123)), pyramid.probability_map(image)
    )
    with pytest.raises(ValueError, match="pass centres="):
        pyramid.count_regions(np.pad(image, 99))


def test_trained_level_is_frozen_while_the_next_trains():
    design, rng = (
        NetworkRule("coarse_to_fine", steps=150, members=2).make_design(1, 48, None),
        np.random.default_rng(0),
    )
    regions, targets = rng.normal(size=(2, 48, 48)).astype("f"), np.repeat(np.int8([0, 1]), 48 * 48).reshape(2, 48, 48)
    network = CoarseToFineNetwork(design, 2, rng)
    networks = training.train_network(network, network.sample_batches(regions.__getitem__, targets, np.arange(2), rng))
    first, later = (x.downward.levels for x in itertools.islice(networks, 149, 156, 6))
    is_unchanged = [jax.tree.all(jax.tree.map(np.array_equal, *pair)) for pair in zip(first, later, strict=True)]
    assert is_unchanged == [True, False, True]


def test_points_and_masks_select_the_specks_and_are_read_by_position():
    """Every positive region has bright specks and dark ones; only the annotations identify the dark ones."""
    images = np.random.default_rng(0).normal(size=(24, 48, 48))
    dark, bright = np.array([[18, 18], [18, 28], [28, 18]]), np.array([[23, 23], [29, 29], [13, 23]])
    images[::2, *dark.T] -= 12
    images[::2, *bright.T] += 12
    mask = np.zeros((48, 48))
    mask[*dark.T] = 1
    points, masks = (pd.Series([entry, None] * 12, np.arange(24)[::-1]) for entry in (dark, mask))
    classifier = make_speck_classifier(levels=1, positive=1).fit(images, [1, 0] * 12, points=points, masks=masks)
    probabilities = classifier.probability_map(images[0])
    assert probabilities[*dark.T].min() > 0.5 > probabilities[*bright.T].max()
    assert classifier.count_regions(images[0], probabilities[*dark.T].min()) == 3
    for invalid_mask, message in (mask[1:], "mask 0 has shape"), (0 * mask, "its mask is empty"):
        with pytest.raises(ValueError, match=message):
            classifier.fit(images, [1, 0] * 12, masks=[invalid_mask, *[None] * 23])


@pytest.mark.parametrize(
    "parameters",
    [{"direction": "up"}, {"levels": 0}, {"width": 10**5}, {"members": 10**5}, {"cluster": 10**5}],
    ids=str,
)
def test_parameter_outside_its_limit_is_rejected(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))} must be"):
        hj.HPNNClassifier(**parameters).fit(TRAIN.images, TRAIN.labels)
