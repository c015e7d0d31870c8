import dataclasses

import jax
import numpy as np
import pytest

import hipjax as hj
from hipjax.restoration import denoising, tiling
from tests.restoration.films import FILM, IS_TISSUE, NOISE, TISSUE, compute_rms, fit_tissue_model
from tests.variants import SMALL, random_image, random_model

pytestmark = pytest.mark.xdist_group("restoration")


@pytest.fixture(autouse=True)
def reduce_training(monkeypatch):
    monkeypatch.setattr(denoising, "_TRAINING_CROP_COUNT", 12)


with_and_without_model = pytest.mark.parametrize("get_model", [fit_tissue_model, lambda: None], ids=["model", "none"])


def test_result_without_regression_matches_tweedies_formula():
    model, sigma, image = random_model(hj.graphs.hmt(3, transform=SMALL)), 3.0, random_image((8, 12))

    def add_noise_variance(layer):
        emission = layer.emission
        variance = (emission.whitening * np.exp(-emission.log_scales[0])) ** -2 + (sigma / 4) ** 2
        return layer._replace(emission=emission._replace(whitening=variance**-0.5))

    noisy_model = dataclasses.replace(model, parameters=tuple(map(add_noise_variance, model.parameters)))
    expected = image + sigma**2 * jax.grad(noisy_model.log_prob)(image)
    np.testing.assert_allclose(hj.denoise(model, image, sigma, shifts=1), expected, atol=1e-3)


@with_and_without_model
def test_noise_is_estimated_and_reduced(get_model):
    noisy = TISSUE + 60 * NOISE
    assert hj.estimate_sigma(noisy, get_model()) == pytest.approx(60, rel=0.05 if get_model() else 0.1)
    assert compute_rms(hj.denoise(get_model(), noisy) - TISSUE) < 0.6 * 60
    np.testing.assert_array_equal(hj.denoise(get_model(), TISSUE, 0), TISSUE)


@with_and_without_model
def test_noise_free_background_border_and_label_are_unchanged(get_model):
    noisy = FILM + 60 * NOISE * IS_TISSUE
    denoised = hj.denoise(get_model(), noisy, 60)
    np.testing.assert_array_equal(denoised[~IS_TISSUE], FILM[~IS_TISSUE])
    assert compute_rms(denoised - FILM) < 0.7 * compute_rms(noisy - FILM)
    assert hj.estimate_sigma(noisy, get_model()) == pytest.approx(60, rel=0.15)


@with_and_without_model
@pytest.mark.parametrize("sigma", [2, 60])
def test_unfamiliar_edges_and_outliers_are_preserved(get_model, sigma):
    clean = FILM.copy()
    clean[45, 15] = 4095
    noisy = clean + sigma * NOISE
    denoised = hj.denoise(get_model(), noisy, sigma)
    assert np.abs(denoised - noisy).max() < 4.5 * sigma
    assert compute_rms(denoised - clean) < compute_rms(noisy - clean)


@with_and_without_model
def test_overestimated_sigma_smooths(get_model):
    noisy = TISSUE + 60 * NOISE
    denoised = hj.denoise(get_model(), noisy, 240)
    assert np.diff(denoised).std() < 0.4 * np.diff(noisy).std()


def test_clipped_background_does_not_lower_estimated_sigma():
    rng = np.random.default_rng(0)
    clean = np.where(np.arange(200) < 60, 100, 0)
    assert hj.estimate_sigma(np.maximum(clean + rng.normal(0, 5, (200, 200)), 0)) == pytest.approx(5, rel=0.05)


def test_small_noisy_area_of_large_image_is_found():
    image = np.zeros((1500, 1500))
    image[700:800, 200:300] = np.random.default_rng(0).normal(100, 5, (100, 100))
    assert hj.estimate_sigma(image) == pytest.approx(5, rel=0.05)
    assert hj.estimate_sigma(image > 0) == 0


def test_grey_stored_as_colour_is_one_channel():
    noisy = TISSUE + 60 * NOISE
    np.testing.assert_array_equal(hj.denoise(None, np.dstack([noisy] * 3), 0), noisy)


def test_tiles_leave_no_seams(monkeypatch):
    noisy = hj.phantoms.phantom("mass", (52, 232)) + np.random.default_rng(0).normal(0, 60, (52, 232))
    untiled = hj.denoise(fit_tissue_model(), noisy, 60)
    monkeypatch.setattr(tiling, "_TILE_STRIDE", 84)
    assert 0 < np.abs(hj.denoise(fit_tissue_model(), noisy, 60) - untiled).max() < 1


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (TISSUE, {"sigma": -1}, "sigma must be"),
        (TISSUE, {"sigma": np.ones(2)}, "sigma must be"),
        (TISSUE, {"sigma": 5j}, "sigma must be"),
        (TISSUE, {"sigma": 0, "shifts": 0}, "shifts must be"),
        (TISSUE[:9, :9], {}, "cannot be estimated"),
        (TISSUE.astype(np.uint8), {}, "8 bits"),
        (TISSUE + 1j, {}, "complex"),
        (np.ma.masked_array(TISSUE, NOISE > 0), {}, "masked"),
    ],
)
def test_invalid_arguments_are_rejected(image, options, message):
    with pytest.raises(ValueError, match=message):
        hj.denoise(fit_tissue_model(), image, **options)
