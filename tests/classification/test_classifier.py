import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import hipjax as hj
from tests.classification.helpers import (
    RULES,
    TEST,
    TRAIN,
    get_fitted,
    make_cheap_classifier,
    make_classifier,
    make_textures,
)
from tests.variants import TINY

pytestmark = pytest.mark.xdist_group("classifier")


def test_masses_are_detected_and_decisions_are_log_odds():
    classifier = get_fitted()
    decisions, probabilities = classifier.decision_function(TEST.images), classifier.predict_proba(TEST.images)
    assert list(classifier.classes_) == ["mass", "normal"]
    assert roc_auc_score(TEST.labels == "normal", decisions) > 0.8
    np.testing.assert_allclose(np.log(probabilities[:, 1] / probabilities[:, 0]), decisions, atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_likelihood_ratio_equals_difference_of_separately_fitted_models():
    mass, normal = (hj.fit(TINY, TRAIN[TRAIN.labels == x].images, max_iterations=4)[0] for x in ("mass", "normal"))
    expected = hj.score(normal, TEST.images) - hj.score(mass, TEST.images)
    np.testing.assert_allclose(get_fitted("likelihood_ratio").decision_function(TEST.images), expected, atol=0.05)


@pytest.mark.parametrize("rule", RULES)
def test_save_and_pickle_round_trip(rule, tmp_path):
    original = get_fitted(rule)
    original.save(tmp_path / "classifier.hip")
    assert TRAIN.groups[0].encode() not in (tmp_path / "classifier.hip").read_bytes()
    for restored in hj.load(tmp_path / "classifier.hip"), pickle.loads(pickle.dumps(original)):
        assert restored.get_params() == original.get_params()
        assert restored.view_ == original.view_
        pd.testing.assert_frame_equal(restored.assess(TEST.images), original.assess(TEST.images), check_exact=True)


@pytest.mark.parametrize(("gain", "offset"), [(1 / 255, 0), (16, 0), (1, 60_000)])
def test_probabilities_are_invariant_to_gain_and_offset(gain, offset):
    images = [image.astype(float) * gain + offset for image in TEST.images]
    np.testing.assert_allclose(get_fitted().predict_proba(images), get_fitted().predict_proba(TEST.images), atol=1e-4)


def test_fit_is_invariant_to_row_order_and_patient_names():
    shuffled = TRAIN[np.random.default_rng(0).permutation(len(TRAIN))]
    other = make_classifier().fit(shuffled.images, shuffled.labels, groups=[name[::-1] for name in shuffled.groups])
    np.testing.assert_allclose(other.predict_proba(TEST.images), get_fitted().predict_proba(TEST.images), atol=1e-6)


def test_near_duplicates_within_a_patient_do_not_leak_into_calibration():
    rng = np.random.default_rng(0)
    images = [image + rng.normal(size=image.shape) for image in TRAIN.images for _ in range(2)]
    labels, patients = np.repeat(rng.permutation(TRAIN.labels), 2), np.repeat(np.arange(len(TRAIN)), 2)
    grouped = make_classifier().fit(images, labels, groups=patients)
    assert np.abs(grouped.predict_proba(TEST.images) - 0.5).mean() < 0.1
    assert roc_auc_score(labels == "normal", grouped.held_out_decisions_) < 0.7
    assert roc_auc_score(labels == "normal", make_classifier().fit(images, labels).held_out_decisions_) > 0.9


def test_flipped_copies_without_groups_do_not_leak_into_calibration():
    images = [variant for image in TRAIN.images for variant in (image, np.rot90(image), image[::-1])]
    labels = np.repeat(np.random.default_rng(0).permutation(TRAIN.labels), 3)
    assert roc_auc_score(labels == "normal", make_classifier().fit(images, labels).held_out_decisions_) < 0.7


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("prevalence", [0.1, {"mass": 1, "normal": 9}, pd.Series({"normal": 0.9, "mass": 0.1})])
def test_prevalence_multiplies_the_odds(rule, prevalence):
    shifted = copy.copy(get_fitted(rule)).set_params(prevalence=prevalence)
    before, after = (np.divide(*x.predict_proba(TEST.images).T) for x in (get_fitted(rule), shifted))
    np.testing.assert_allclose(after, before / 9)
    before, after = (x.compute_probabilities(x.held_out_decisions_).T for x in (get_fitted(rule), shifted))
    np.testing.assert_allclose(np.divide(*after), np.divide(*before) / 9)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("prevalence", [0.05, 0.95])
def test_all_outputs_agree_under_prevalence(rule, prevalence):
    classifier = copy.copy(get_fitted(rule)).set_params(prevalence=prevalence)
    predictions, probabilities = classifier.predict(TEST.images), classifier.predict_proba(TEST.images)
    assert (predictions != get_fitted(rule).predict(TEST.images)).any()
    np.testing.assert_array_equal(predictions, classifier.classes_[probabilities.argmax(1)])
    np.testing.assert_array_equal(predictions == "normal", classifier.decision_function(TEST.images) > 0)
    table = classifier.assess(TEST.images, min_probability=0.8)
    np.testing.assert_array_equal(table.abstain, table.novel | (probabilities.max(1) < 0.8))
    np.testing.assert_array_equal(table.prediction, np.where(table.abstain, None, predictions))


def test_three_separable_classes_get_confident_probabilities_and_rankable_decisions():
    labels = np.arange(36) % 3
    classifier = make_classifier("likelihood_ratio").fit(make_textures(labels, blur_step=0.6), labels)
    images = make_textures(labels, blur_step=0.6, seed=1)
    decisions, probabilities = classifier.decision_function(images), classifier.predict_proba(images)
    assert [roc_auc_score(labels == k, decisions[:, k]) for k in range(3)] == [1, 1, 1]
    assert probabilities[np.arange(36), labels].min() > 0.8


def test_multiclass_decisions_are_one_against_the_rest():
    data = hj.phantoms.dataset(6, (48, 48), ("mass", "normal", "vessel"))
    classifier = make_cheap_classifier().fit(data.images, data.labels)
    probabilities = classifier.predict_proba(data.images)
    np.testing.assert_allclose(classifier.decision_function(data.images), np.log(probabilities / (1 - probabilities)))


@pytest.mark.parametrize("rule", RULES)
def test_evidence_sums_to_the_log_odds_of_the_finding(rule):
    maps = [get_fitted(rule).evidence_map(image) for image in TEST.images[:6]]
    decisions = get_fitted(rule).decision_function(TEST.images[:6])
    assert maps[0].shape == (48, 48)
    assert np.ptp(np.sum(maps, axis=(1, 2)) + decisions) < 0.02 * np.ptp(decisions)
    np.testing.assert_allclose(get_fitted(rule).evidence_map(TEST.images[0], label="normal"), -maps[0])


def test_evidence_lies_in_the_window_about_the_centre():
    evidence = get_fitted().evidence_map(np.pad(TEST.images[0], [(60, 0), (0, 20)]), centres=(84, 24))
    assert not evidence[:60].any()
    assert evidence[60:, :48].sum() == pytest.approx(get_fitted().evidence_map(TEST.images[0]).sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": ["mass"] * 80}, "only one class"),
        ({"labels": TRAIN.labels[1:]}, "80 images, but labels"),
        ({"labels": [*TRAIN.labels[1:], np.nan]}, "label of image 79 is missing"),
        ({"groups": [1, 2]}, "80 images, but groups"),
        ({"groups": TRAIN.labels}, "at least two patients"),
        ({"centres": [(1, 2)]}, "centres must be"),
        ({"centres": [(1, np.nan)] * 80}, "centres must be finite"),
        ({"centres": [(1, 200)] * 80}, "its centre cannot be"),
        ({"spacing": -1}, "spacing must be"),
        ({"images": [*TRAIN.images[:79], np.full((9, 9), np.nan)]}, "image 79 has NaN"),
    ],
)
def test_invalid_training_input_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(**{"images": TRAIN.images, "labels": TRAIN.labels, **arguments})


@pytest.mark.parametrize(
    "parameters",
    [{"prevalence": 2}, {"prevalence": {"mass": 1}}, {"positive": "cyst"}, {"novel_share": 0}, {"rule": "vote"}],
    ids=str,
)
def test_invalid_parameter_is_rejected_before_training(parameters, monkeypatch):
    monkeypatch.delattr("hipjax.learning.em.fit")
    with pytest.raises(ValueError, match=next(iter(parameters))):
        make_classifier(**parameters).fit(TRAIN.images, TRAIN.labels)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_parameter_controls_every_bar(progress, monkeypatch, capsys):
    monkeypatch.setattr("hipjax._utils.progress._DELAY_SECONDS", 0)
    for rule in RULES:
        classifier = make_classifier(rule, progress=progress).fit(TRAIN.images[:8], TRAIN.labels[:8])
        classifier.assess(TEST.images[:2])
        classifier.compute_model_statistics(TEST.images[:2], TEST.labels[:2])
        assert bool(capsys.readouterr().err) == progress


def test_large_set_takes_axes_from_a_sample_and_trains_on_all_regions(monkeypatch):
    monkeypatch.setattr("hipjax.classification.rules.posterior._AXIS_SAMPLE_COUNT", 40)
    sampled = make_classifier(spacing=0.2).fit(TRAIN.images, TRAIN.labels, groups=TRAIN.groups)
    assert len(sampled.predictor_.fitted_rule.parameters.readout.landmarks) == 40 * 3
    assert np.corrcoef(sampled.held_out_decisions_, get_fitted().held_out_decisions_)[0, 1] > 0.9
