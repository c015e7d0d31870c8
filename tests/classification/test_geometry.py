"""An image whose centre or resolution is ambiguous gives an error, never a probability."""

import copy

import numpy as np
import pytest

import hipjax as hj
from hipjax.classification.view import MAX_WINDOW_PIXELS
from tests.classification.helpers import RULES, TEST, TRAIN, get_fitted, magnify, make_cheap_classifier

pytestmark = pytest.mark.xdist_group("classifier")

FILM = np.pad(TEST.images[0], [(200, 52), (20, 132)], "reflect")
CANDIDATE = (224, 44)


@pytest.mark.parametrize("method", ["decision_function", "predict_proba", "predict", "assess", "novelty", "is_novel"])
@pytest.mark.parametrize("image", [FILM, FILM[:48]], ids=["film", "strip"])
def test_oversized_image_without_centre_is_rejected(method, image):
    with pytest.raises(ValueError, match=r"image 1 has shape .* pass centres="):
        getattr(get_fitted(), method)([TEST.images[0], image], spacing=0.2)


@pytest.mark.parametrize("method", ["evidence_map", "label_maps"])
def test_maps_of_a_film_need_a_centre(method):
    with pytest.raises(ValueError, match="pass centres="):
        getattr(get_fitted(), method)(FILM)


def test_film_among_training_regions_is_rejected():
    with pytest.raises(ValueError, match=r"image 8 has shape \(300, 200\)"):
        make_cheap_classifier().fit([*TRAIN.images[:8], FILM], TRAIN.labels[:9])


@pytest.mark.parametrize("rule", RULES)
def test_film_with_centre_gives_the_result_of_its_window(rule):
    images, centres = [FILM, TEST.images[1]], [CANDIDATE, (np.nan, np.nan)]
    expected = get_fitted(rule).assess(TEST.images[:2]).select_dtypes(float)
    np.testing.assert_allclose(get_fitted(rule).assess(images, centres).select_dtypes(float), expected, atol=1e-4)


def test_likelihood_ratio_of_a_film_has_no_probability():
    classifier = get_fitted("likelihood_ratio")
    mass, normal = (hj.score(model, [FILM]) for model in classifier.get_densities().values())
    np.testing.assert_allclose(classifier.decision_function([FILM]), normal - mass)
    with pytest.raises(ValueError, match="pass centres="):
        classifier.predict_proba([FILM])


def test_known_spacing_restores_the_training_resolution():
    expected, magnified = get_fitted().decision_function(TEST.images), magnify(TEST.images, 2)
    resampled, cropped = (get_fitted().decision_function(magnified, spacing=spacing) for spacing in (0.1, 0.2))
    assert np.abs(resampled - expected).mean() < 0.5 * np.abs(cropped - expected).mean()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("factor", "has_centres"), [(2, False), (3, False), (3, True)])
def test_other_resolution_of_unknown_spacing_is_rejected(rule, factor, has_centres):
    centres = np.full((4, 2), 24 * factor) if has_centres else None
    with pytest.raises(ValueError, match="spacing="):
        get_fitted(rule).predict_proba(magnify(TEST.images[:4], factor), centres)


def test_coarser_resolution_of_unknown_spacing_is_rejected():
    with pytest.raises(ValueError, match="spacing="):
        get_fitted().predict_proba(magnify(TEST.images[:4], 1 / 2))


def test_larger_field_at_the_training_resolution_is_accepted_with_central_centres():
    images = [np.pad(image, 48, "reflect") for image in TEST.images]
    actual = get_fitted().decision_function(images, np.full((len(TEST), 2), 72))
    np.testing.assert_allclose(actual, get_fitted().decision_function(TEST.images), atol=1e-6)


def test_images_with_spacing_need_a_classifier_with_spacing(tmp_path):
    classifier, images = make_cheap_classifier().fit(TRAIN.images, TRAIN.labels), magnify(TEST.images, 3)
    with pytest.raises(ValueError, match=r"set_params\(spacing="):
        classifier.predict_proba(images, spacing=0.1)
    copy.copy(classifier).set_params(spacing=0.3).save(tmp_path / "classifier.hip")
    actual = hj.load(tmp_path / "classifier.hip").predict_proba(images, spacing=0.1)
    np.testing.assert_allclose(actual, classifier.predict_proba(TEST.images), atol=0.05)


def test_classifier_trained_on_resampled_images_needs_their_spacing():
    classifier = make_cheap_classifier(spacing=0.25).fit(TRAIN.images, TRAIN.labels, spacing=0.2)
    with pytest.raises(ValueError, match="had to be resampled"):
        classifier.predict(TEST.images)
    assert classifier.score(TEST.images, TEST.labels, spacing=0.2) > 0.5


@pytest.mark.parametrize("spacing", [0.2 * 48 / MAX_WINDOW_PIXELS**0.5 / 2, 10])
def test_window_outside_the_limits_is_rejected_before_resampling(spacing, monkeypatch):
    monkeypatch.delattr("PIL.Image.Image.resize")
    with pytest.raises(ValueError, match="outside the limits"):
        make_cheap_classifier(spacing=spacing).fit(TRAIN.images, TRAIN.labels, spacing=0.2)
