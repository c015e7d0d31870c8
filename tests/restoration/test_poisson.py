import numpy as np
import pytest

import hipjax as hj
from hipjax.restoration.poisson import Stabiliser
from tests.restoration.films import FILM, IS_TISSUE, TISSUE, compute_rms, fit_tissue_model

pytestmark = pytest.mark.xdist_group("restoration")

RAMP = np.tile(np.linspace(100, 900, 250), (200, 1))


def add_noise(clean, gain, sigma, offset=0):
    rng = np.random.default_rng(0)
    return offset + gain * rng.poisson((clean - offset) / gain) + rng.normal(0, sigma, np.shape(clean))


@pytest.mark.parametrize(("gain", "sigma", "offset"), [(4, 0, 0), (2, 5, 0), (-3, 2, 600), (1e-9, 5, 0)])
@pytest.mark.parametrize("clean", [20, 500])
def test_transform_whitens_and_its_inverse_is_unbiased(gain, sigma, offset, clean):
    stabiliser = Stabiliser.from_noise(hj.PoissonGaussian(gain, sigma, offset), 200.0)
    white = stabiliser.stabilise(add_noise(np.full(200_000, float(clean)), gain, sigma, offset))
    assert white.std() == pytest.approx(stabiliser.deviation, rel=0.02)
    assert stabiliser.invert(white.mean()) == pytest.approx(clean, abs=0.3)


@pytest.mark.parametrize(
    ("true", "known"),
    [((2, 15, 0), {}), ((2, 15, 0), {"gain": 2}), ((2, 15, 0), {"sigma": 15}), ((3, 0, 80), {}), ((-2, 0, 1000), {})],
)
def test_variance_line_is_recovered(true, known):
    noise, levels = hj.estimate_noise(add_noise(RAMP, *true), known=hj.PoissonGaussian(**known)), np.array([250, 800])
    np.testing.assert_allclose(noise.compute_variance(levels), hj.PoissonGaussian(*true).compute_variance(levels), 0.08)


def test_flat_or_blank_images_give_no_gain():
    noise = hj.estimate_noise(np.random.default_rng(0).normal(100, 5, (128, 128)))
    assert (noise.gain, round(noise.sigma)) == (0, 5)
    assert hj.estimate_noise(np.zeros((32, 32))) == hj.PoissonGaussian(0, 0)


@pytest.mark.parametrize("noise", [hj.PoissonGaussian(4, 5), hj.PoissonGaussian()], ids=["given", "estimated"])
def test_noise_is_reduced_and_noise_free_areas_are_unchanged(noise):
    noisy = np.where(IS_TISSUE, add_noise(FILM, 4, 5), FILM)
    denoised = hj.denoise(fit_tissue_model(), noisy, noise=noise)
    np.testing.assert_array_equal(denoised[~IS_TISSUE], FILM[~IS_TISSUE])
    assert compute_rms(denoised - FILM) < 0.65 * compute_rms(noisy - FILM)


def test_zero_gain_is_white_noise():
    noisy, model = add_noise(TISSUE, 1, 50), fit_tissue_model()
    np.testing.assert_array_equal(
        hj.denoise(model, noisy, noise=hj.PoissonGaussian(0, 50)), hj.denoise(model, noisy, 50)
    )


def test_invalid_noise_is_rejected():
    for values in [(np.nan, 1), (1, -1), ("2", 1), (1, 1, None), (np.ones(2), 1)]:
        with pytest.raises(ValueError, match="finite number"):
            hj.PoissonGaussian(*values)
    for options in [{"noise": 5.0}, {"noise": hj.PoissonGaussian(1, 1), "sigma": 1}]:
        with pytest.raises(ValueError, match="either sigma or noise"):
            hj.denoise(None, TISSUE, **options)
