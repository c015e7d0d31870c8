"""Removal of white Gaussian noise, and of noise that can be made so."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from hipjax._utils.threads import map_in_threads
from hipjax.data.arrays import get_channel_count
from hipjax.data.images import ImageLike
from hipjax.learning.em import fit
from hipjax.model import presets
from hipjax.model.model import Model
from hipjax.restoration import network, saturation, tiling, wiener
from hipjax.restoration.arguments import check_sigma
from hipjax.restoration.noise import (
    CROP_SIDE,
    MIN_PIXEL_COUNT,
    Image,
    check_noisy_image,
    estimate_noise,
    estimate_sigma,
    make_stabiliser,
    sample_crops,
    split_channels,
)
from hipjax.restoration.poisson import PoissonGaussian
from hipjax.restoration.shifts import compute_offsets

type ScoreFunction = Callable[[Image, tiling.Window], Image]  # from a tile in centred units to its ∇ ln p

_SHIFT_COUNT = 32
_TRAINING_CROP_COUNT = 48
_VARIANCE_SCATTER = 0.25  # relative to the noise variance
_MAX_CHANGE = 5  # in units of sigma; Gaussian noise exceeds it in one pixel of 1.7 million


def _fit_noisy_model(image: Image, progress: bool) -> Model:
    """Fit a small density to flipped crops of the noisy image itself."""
    side = min(CROP_SIDE, 32 * max(1, (min(image.shape[:2]) - 8) // 32))
    crops = itertools.cycle(crop for crop, _ in sample_crops(image, _TRAINING_CROP_COUNT, side, 0.5))
    flipped = [next(crops)[:: (-1) ** index, :: (-1) ** (index // 2)] for index in range(_TRAINING_CROP_COUNT)]
    graph = presets.hip(8, 4, 2, context=None, channels=get_channel_count(image))
    return fit(graph, flipped, max_iterations=25, tolerance=2e-4, warn=False, check_units=False, progress=progress)[0]


def _compute_variance_floor(image: Image, sigma: float) -> float:
    """Return the lower bound on the variances of a model that was fitted to `image`, in grey levels squared.

    A variance below `sigma²` gives a Wiener gain above 1, which inverts and can amplify the noise. Fitted variances do
    scatter about the true noise level, however, and raising all the low ones would leave some noise in flat areas.
    """
    measured = estimate_sigma(image) if image.shape[0] * image.shape[1] >= MIN_PIXEL_COUNT else 0.0
    return sigma**2 - _VARIANCE_SCATTER * min(measured, sigma) ** 2


def _make_gaussian_score(prior: Model, image: Image, sigma: float, shifts: int, is_noisy: bool) -> ScoreFunction:
    """Return the score of the density of noisy images. If `is_noisy`, `prior` was fitted to `image` itself."""
    block, variance = prior.graph.transform.block, _compute_variance_floor(image, sigma) if is_noisy else sigma**2
    # Mirroring a side that is shorter than a block would only repeat its noise, so such a side is not shifted.
    margin = block * (np.array(image.shape[:2]) >= block) * (shifts > 1)
    offsets = compute_offsets(shifts, block, margin > 0)
    emissions = wiener.compute_noisy_emissions(prior, variance / float(prior.units.scale) ** 2, image.shape, is_noisy)

    def compute_score(centred: Image, window: tiling.Window) -> Image:
        centre = tiling.compute_centre(image.shape, window)
        compute_shifted = functools.partial(wiener.compute_shifted_score, prior, emissions, centred, centre, margin)
        return functools.reduce(np.add, map_in_threads(compute_shifted, offsets)) / len(offsets)

    return compute_score


def _make_score(model: Model, image: Image, sigma: float, shifts: int | None, is_noisy: bool) -> ScoreFunction:
    """Return the network's score if it was trained for this noise, and otherwise the Gaussian density's."""
    deviation = sigma / float(model.units.scale)
    if not (network.is_applicable(model, image.shape) and network.is_trained_for(model, deviation)):
        return _make_gaussian_score(model, image, sigma, shifts or _SHIFT_COUNT, is_noisy)
    views = range(min(shifts or 1, network.VIEW_COUNT))
    return lambda centred, _: np.mean([network.compute_score(model, centred, deviation, view) for view in views], 0)


def denoise(
    model: Model | None,
    noisy: ImageLike,
    sigma: float | None = None,
    *,
    noise: PoissonGaussian | None = None,
    shifts: int | None = None,
    progress: bool = True,
) -> Float[np.ndarray, "rows cols *channels"]:
    """Return the posterior mean of an image under white Gaussian noise, or under `noise`.

    By Tweedie's formula it is `y + sigma² ∇ ln p(y)`, where `p` is the density of noisy images. Structure that the
    model cannot explain, such as a burnt-in label, is preserved. Constant areas hold no noise, and are returned
    unchanged. No pixel moves by more than five deviations of its noise.

    Args:
        model: A density of clean images, or None to fit one to the noisy image itself.
        noisy: An array or an image file, of any size, with the model's number of channels.
        sigma: The standard deviation of the noise in grey levels. The default is `estimate_sigma(noisy, model)`.
        noise: In place of `sigma`, noise that follows the signal. `PoissonGaussian()` estimates it from the image.
        shifts: The number of positions of the trees to average over: 32 by default. For a model's `ScoreNetwork` it
            counts rotations and reflections: up to 8, and 1 by default. Time grows in proportion.
        progress: Show a progress bar if the work takes more than a few seconds.

    Returns:
        An array of floats with the shape and grey scale of `noisy`. Without a model, grey stored as colour is 2-D.

    Raises:
        ValueError: If `sigma`, `noise` or `shifts` is invalid, the image is not on the model's grey scale, or the
            model's emission or context does not implement the optional methods that denoising needs.

    Example:
        >>> import hipjax as hj
        >>> clean = hj.phantoms.phantom("mass", (32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), [clean], progress=False)
        >>> noisy = clean + np.random.default_rng(0).normal(0, 80, clean.shape)
        >>> bool(np.std(denoise(model, noisy, sigma=80) - clean) < np.std(noisy - clean))
        True
    """
    image = check_noisy_image(noisy, model)
    compute_offsets(1 if shifts is None else shifts, 1)  # rejects an invalid count before a model is fitted
    if noise is None:
        noise = PoissonGaussian(0.0, estimate_sigma(image, model) if sigma is None else check_sigma(sigma))
    elif sigma is not None or not isinstance(noise, PoissonGaussian):
        raise ValueError(f"give either sigma or noise=PoissonGaussian(...), got sigma={sigma!r} and noise={noise!r}")
    elif noise.gain is None or noise.sigma is None:
        noise = estimate_noise(image, model, noise)
    dtype, stabiliser = np.result_type(image, np.float32), make_stabiliser(image, noise) if noise.gain else None
    if not (sigma := stabiliser.deviation if stabiliser else noise.sigma):
        return image.astype(dtype)
    white = stabiliser.stabilise(image) if stabiliser and not model else image  # only a fit needs it whole
    prior = model or _fit_noisy_model(white, progress)
    units, compute_score = prior.units.detach(), _make_score(prior, white, sigma, shifts, is_noisy=model is None)

    def denoise_tile(window: tiling.Window) -> Float[np.ndarray, "channels y x"]:
        tile = image[window]
        is_exact = np.array([saturation.find_noise_free_pixels(plane) for plane in split_channels(tile)])
        if is_exact.all():
            return np.zeros(is_exact.shape, dtype)
        white_tile, limit = stabiliser.stabilise(tile) if stabiliser else tile, _MAX_CHANGE * sigma
        score = compute_score(np.asarray(units.centre(white_tile, prior.dtype)), window)
        change = np.clip(score * (sigma**2 / float(units.scale)), -limit, limit)
        if stabiliser:
            estimate = stabiliser.invert(white_tile + change)
            limits = _MAX_CHANGE * np.sqrt(noise.compute_variance(estimate))
            change = np.clip(estimate - tile, -limits, limits)
        return np.where(is_exact, 0, split_channels(change)).astype(dtype)

    denoised = np.moveaxis(tiling.blend_tiles(denoise_tile, image.shape, progress), 0, 2).reshape(image.shape)
    denoised += image
    if not np.isfinite(denoised).all():
        raise ValueError(f"the image or sigma={sigma:g} is too far from the model's grey scale to denoise")
    return denoised
