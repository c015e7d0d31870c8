"""With one component the prior is one Gaussian, so every posterior has a closed form."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hipjax as hj
from tests.variants import SMALL, random_image, random_model

pytestmark = pytest.mark.xdist_group("gaussian")

SHAPE = (8, 8)
IMAGE = random_image(SHAPE)
CONVERGED = {"shifts": 1, "steps": 1, "iterations": 100}
MODEL = random_model(hj.Graph(SMALL, hj.Patch(3)))


@functools.cache
def compute_prior_moments(model, shape):
    point = np.full(shape, 100, np.float32)
    compute_gradient = jax.jit(jax.grad(model.log_prob))
    gradient = np.ravel(compute_gradient(point))
    steps = 16 * np.eye(point.size, dtype=np.float32).reshape(-1, *shape)  # the gradient is affine
    covariance = np.linalg.inv([(gradient - np.ravel(compute_gradient(point + step))) / 16.0 for step in steps])
    return 100 + covariance @ gradient, covariance


def compute_posterior(operator, image, sigma=0.0, model=MODEL):
    """Return each pixel's mean and variance, given `operator(image)`."""
    mean, covariance = compute_prior_moments(model, image.shape)
    matrix = np.array([np.ravel(operator(x)) for x in np.eye(image.size).reshape(-1, *image.shape)]).T
    gain = covariance @ matrix.T @ np.linalg.inv(matrix @ covariance @ matrix.T + sigma**2 * np.eye(len(matrix)))
    variance = np.diag(covariance - gain @ matrix @ covariance)
    return (mean + gain @ matrix @ (image.ravel() - mean)).reshape(image.shape), variance.reshape(image.shape)


@dataclasses.dataclass(frozen=True)
class AmplifiedHaar(hj.Transform):
    """Not orthonormal and, with `bend`, not linear."""

    depth: int = 1
    bend: float = 0.0

    def split_signal(self, signal):
        low = (signal[::2] + signal[1::2]) / 2**0.5
        return low, 3 * (signal[::2] - signal[1::2]) / 2**0.5 + self.bend * jnp.sin(low)

    def merge_signal(self, low, high):
        high = (high - self.bend * jnp.sin(low)) / 3
        return jnp.stack([low + high, low - high], axis=1).reshape(-1, *low.shape[1:]) / 2**0.5

    def compute_log_determinant(self, length):
        return length // 2 * np.log(3)


@pytest.mark.parametrize(
    ("graph", "shape"),
    [
        (hj.Graph(SMALL, None), SHAPE),
        (hj.Graph(hj.Packet("haar", depth=2, splits=["LH"]), None), (1, 16)),
        (hj.Graph(hj.Packet("haar", depth=1), None, channels=3), (3, 5, 3)),
        (hj.Graph(AmplifiedHaar(), None), (4, 4)),
    ],
    ids=["grey", "signal", "odd colour", "custom transform"],
)
def test_denoise(graph, shape):
    model = random_model(graph)
    image = 100 + (random_image(shape) - 100) / 2
    expected, _ = compute_posterior(lambda x: x, image, 3.0, model)
    np.testing.assert_allclose(hj.denoise(model, image, 3.0, shifts=1), expected, atol=2e-3)


def test_unsupported_models_are_rejected_by_name():
    @dataclasses.dataclass(frozen=True)
    class SquaredGaussian(hj.Gaussian):
        def compute_log_evidence(self, parameters, g, f):
            return super().compute_log_evidence(parameters, g, f**2)

        def sample(self, parameters, key, f, scale, component):
            return super().sample(parameters, key, f**2, scale, component)

    model = dataclasses.replace(MODEL, graph=hj.Graph(SMALL, hj.Patch(3), emission=SquaredGaussian()))
    for call in (lambda: hj.denoise(model, IMAGE, 3), lambda: hj.compress(IMAGE.astype(int), model)):
        with pytest.raises(ValueError, match=r"get_gaussian_form.*SquaredGaussian"):
            call()
    with pytest.raises(ValueError, match=r"AmplifiedHaar\.split_signal is not"):
        hj.upsample(random_model(hj.Graph(AmplifiedHaar(bend=1.0), None)), IMAGE)
    colour_model = random_model(hj.Graph(SMALL, None, channels=3))
    for call in (lambda: hj.upsample(colour_model, IMAGE), lambda: hj.compress(IMAGE.astype(int), colour_model)):
        with pytest.raises(ValueError, match="only grey images"):
            call()


def test_inpaint_with_samples_and_uncertainty_at_odd_size():
    image, missing = IMAGE[:7, :5], np.random.default_rng(1).random((7, 5)) < 0.5
    mean, variance = compute_posterior(lambda x: x[~missing], image)
    result = hj.inpaint(MODEL, np.where(missing, np.nan, image), missing, samples=300, **CONVERGED)
    np.testing.assert_allclose(result.image, mean, atol=5e-3)
    np.testing.assert_allclose(result.uncertainty[missing], np.sqrt(variance[missing]), rtol=0.2)
    assert np.mean(result.uncertainty[missing] ** 2 / variance[missing]) == pytest.approx(1, abs=0.06)
    assert (result.samples[:, ~missing] == image[~missing]).all()
    assert not result.uncertainty[~missing].any()


def test_upsample():
    def compute_means(x):
        return (x[::2, ::2] + x[1::2, ::2] + x[::2, 1::2] + x[1::2, 1::2]) / 4

    actual = hj.upsample(MODEL, compute_means(IMAGE), 2, **CONVERGED)
    np.testing.assert_allclose(actual, compute_posterior(compute_means, IMAGE)[0], atol=5e-3)


def test_upsample_with_kernel():
    kernel = np.outer([1, 3, 3, 1], [1, 2, 4, 1])

    def blur(x):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "symmetric"), (4, 4))[::2, ::2]
        return (windows * kernel).sum((2, 3)) / kernel.sum()

    actual = hj.upsample(MODEL, blur(IMAGE), 2, kernel=kernel, **CONVERGED | {"steps": 3})
    np.testing.assert_allclose(actual, compute_posterior(blur, IMAGE, 0.04)[0], atol=0.02)


def test_restore():
    def blur(x):
        return x[:, 1:] + 0.5 * x[:, :-1]

    actual = hj.restore(MODEL, blur(IMAGE), blur, 2.0, start=np.full(SHAPE, 90.0), **CONVERGED | {"steps": 2})
    np.testing.assert_allclose(actual, compute_posterior(blur, IMAGE, 2.0)[0], atol=5e-3)


def test_restore_from_masked_fourier_transform():
    mask = np.random.default_rng(0).random(SHAPE) < 0.4
    mask[0, 0] = True

    def transform(x, fft=jnp.fft):
        return mask * fft.fft2(x, norm="ortho")

    expected, _ = compute_posterior(lambda x: transform(x, np.fft).view(float), IMAGE, 2.0)
    actual = hj.restore(MODEL, transform(IMAGE, np.fft), transform, 2.0, **CONVERGED | {"steps": 2})
    np.testing.assert_allclose(actual, expected, atol=5e-3)
