"""Estimation of the noise level."""

import math

import numpy as np
from jaxtyping import Float, Real
from scipy import fft, optimize, special

from hipjax.data.formats.frame import is_grey
from hipjax.data.images import ImageLike, check_image
from hipjax.model.model import Model
from hipjax.restoration import saturation, wiener
from hipjax.restoration.arguments import check_linear_gaussian_model
from hipjax.restoration.poisson import PoissonGaussian, Stabiliser
from hipjax.restoration.saturation import Mask

type Image = Real[np.ndarray, "rows cols *channels"]

CROP_SIDE = 128
_CROP_COUNT, _CANDIDATE_COUNT = 8, 512
_LEVEL_CROP_COUNT, _LEVEL_CROP_SIDE = 256, 32  # many small crops cover the range of brightness
_MIN_GROUP_SIZE, _MAX_GROUP_COUNT = 1000, 12  # of patches of like brightness
_PATCH_SIDE = 6
_MIN_PATCH_COUNT = 2 * _PATCH_SIDE**2
MIN_PIXEL_COUNT = 9 * _PATCH_SIDE**2
_MAX_EXCLUDED_FRACTION = 0.01  # of a crop whose likelihood is used
_MEDIAN_ABSOLUTE_NORMAL = special.ndtri(0.75)


def check_noisy_image(noisy: ImageLike, model: Model | None) -> Image:
    """Return `noisy` as an array with the model's channels or, without a model, with all its distinct ones."""
    if model is None:
        image = np.atleast_3d(check_image(noisy, "the noisy image", channels=None))
        return image[:, :, 0] if is_grey(image) else image  # copies of one channel share their noise
    check_linear_gaussian_model(model)
    image = check_image(noisy, "the noisy image", channels=model.graph.channels)
    model.units.detach().check(image, "the noisy image")
    return image


def split_channels(image: Image) -> Real[np.ndarray, "channels rows cols"]:
    return np.moveaxis(np.atleast_3d(image), 2, 0)


def _find_excluded_pixels(crop: Image, bounds: tuple[float, float]) -> Real[np.ndarray, "channels rows cols"]:
    return np.array([saturation.find_noise_free_pixels(x) | np.isin(x, bounds) for x in split_channels(crop)])


def sample_crops(
    image: Image, count: int, side: int, max_excluded: float, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> list[tuple[Image, Mask]]:
    """Return up to `count` distinct random crops, each with its mask of noise-free pixels and pixels equal to `bounds`.

    The search stops at `count` crops in which that mask covers at most the fraction `max_excluded`. If it finds fewer,
    those come first, and the rest follow by that fraction.
    """
    shape = saturation.get_window_shape(image.shape, side) if min(image.shape[:2]) < _PATCH_SIDE else (side, side)
    limits = np.maximum(np.subtract(image.shape[:2], shape), 0) + 1
    accepted: list[tuple[Image, Mask]] = []
    others: list[tuple[Image, Mask]] = []
    for top, left in dict.fromkeys(map(tuple, np.random.default_rng(0).integers(limits, size=(_CANDIDATE_COUNT, 2)))):
        crop = image[top : top + shape[0], left : left + shape[1]]
        mask = _find_excluded_pixels(crop, bounds)
        (accepted if mask.mean() <= max_excluded else others).append((crop, mask))
        if len(accepted) == count:
            break
    return (accepted + sorted(others, key=lambda pair: pair[1].mean()))[:count]


def _project_patches(
    image: Image, bounds: tuple[float, float], crop_count: int, crop_side: int
) -> tuple[Float[np.ndarray, " patches"], Float[np.ndarray, "patches axes"]]:
    """Return patches' means, and their magnitudes along the axes of least variance, which hold little but noise."""
    patch_shape = saturation.get_window_shape(image.shape, _PATCH_SIDE)

    def view_patches(planes: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(planes, patch_shape, (1, 2))

    crops = sample_crops(image, crop_count, crop_side, 0.5, bounds)
    patches = np.concatenate([view_patches(split_channels(x))[~view_patches(mask).any((3, 4))] for x, mask in crops])
    if len(patches) < _MIN_PATCH_COUNT:
        if np.isfinite(bounds).any():
            return _project_patches(image, (-np.inf, np.inf), crop_count, crop_side)
        return np.zeros(1), np.zeros((1, 1))
    patches = patches.reshape(len(patches), -1).astype(float)
    # The axes come from one half of the patches and the deviation from the other, which avoids a downward bias.
    means = np.array_split(patches.mean(1), 2)[1]
    first_half, second_half = np.array_split(patches - patches.mean(0), 2)
    axis_count = patches.shape[1] // 4
    principal_axes = np.linalg.eigh(first_half.T @ first_half)[1][:, :axis_count]
    # Few patches determine those axes poorly; the highest frequencies of the cosine transform are then better.
    frequencies = np.add.outer(*(np.arange(side) / side for side in patch_shape)).ravel()
    cosine_axes = np.kron(*(fft.dct(np.eye(side), norm="ortho") for side in patch_shape))
    candidates = principal_axes, cosine_axes[:, np.argsort(frequencies)[-axis_count:]]
    return means, min((np.abs(second_half @ axes) for axes in candidates), key=_estimate_deviation)


def _estimate_deviation(magnitudes: Float[np.ndarray, "*shape"]) -> float:
    return float(np.median(magnitudes) / _MEDIAN_ABSOLUTE_NORMAL)


def _check_pixel_count(image: Image) -> None:
    if math.prod(image.shape[:2]) < MIN_PIXEL_COUNT:
        raise ValueError(
            f"sigma cannot be estimated from an image of shape {image.shape}, under {MIN_PIXEL_COUNT} pixels; pass it"
        )


def _maximise_likelihood(
    image: Image, model: Model, bounds: tuple[float, float], upper_bound: float, stabiliser: Stabiliser | None = None
) -> float:
    """Return the most likely sigma up to about `upper_bound`, or that bound if no crop is noisy throughout."""
    for side in (CROP_SIDE, CROP_SIDE // 2, CROP_SIDE // 4):
        candidates = sample_crops(image, _CROP_COUNT, side, _MAX_EXCLUDED_FRACTION, bounds)
        if crops := [crop for crop, mask in candidates if mask.mean() <= _MAX_EXCLUDED_FRACTION]:
            break
    else:
        return upper_bound
    units, crops = model.units.detach(), list(map(stabiliser.stabilise, crops)) if stabiliser else crops
    compute_log_likelihood = wiener.make_log_likelihood(model, [units.centre(crop, model.dtype) for crop in crops])

    def compute_cost(ratio: float) -> float:
        return -compute_log_likelihood((ratio * upper_bound / float(units.scale)) ** 2)

    return upper_bound * float(optimize.minimize_scalar(compute_cost, bounds=(0, 1.05), options={"xatol": 0.005}).x)


def estimate_sigma(noisy: ImageLike, model: Model | None = None) -> float:
    """Estimate the standard deviation of an image's white Gaussian noise.

    Without a model, it is the deviation along the principal axes of least variance of 6 x 6 patches. With one, it is
    the maximum-likelihood value up to that, which excludes the grain that clean images have too. Constant and
    saturated pixels are ignored.

    Args:
        noisy: An array or an image file. All channels are assumed to have one noise level.
        model: A density of clean images.

    Returns:
        The deviation in the image's grey levels; 0 if the image is piecewise constant.

    Raises:
        ValueError: If the image has fewer than 324 pixels, or is not on the model's grey scale.

    Example:
        >>> noisy = np.random.default_rng(0).normal(100, 5, (128, 128))
        >>> noisy[:, :64] = 0  # a masked background
        >>> round(estimate_sigma(noisy))
        5
    """
    image = check_noisy_image(noisy, model)
    _check_pixel_count(image)
    bounds = saturation.find_saturation_bounds(image)
    upper_bound = _estimate_deviation(_project_patches(image, bounds, _CROP_COUNT, CROP_SIDE)[1])
    return upper_bound if model is None or not upper_bound else _maximise_likelihood(image, model, bounds, upper_bound)


def make_stabiliser(image: Image, noise: PoissonGaussian) -> Stabiliser:
    """Return the transform that keeps the scale of the image's noisy parts."""
    crops = sample_crops(image, _LEVEL_CROP_COUNT, _LEVEL_CROP_SIDE, 0.5)
    values = np.concatenate([split_channels(crop)[~mask] for crop, mask in crops])
    return Stabiliser.from_noise(noise, float(np.mean(values if len(values) else image, dtype=float)))


def _fit_variance_line(levels: np.ndarray, variances: np.ndarray, known: PoissonGaussian) -> PoissonGaussian:
    """Fit the values that `known` lacks, by least squares on the relative errors."""
    design, given = np.stack([levels - known.offset, np.ones_like(levels)], 1), (known.gain, known.sigma)
    values, is_free = np.array([known.gain or 0.0, (known.sigma or 0.0) ** 2]), np.array([x is None for x in given])
    errors = np.maximum(variances, 1e-6 * variances.max())
    values[is_free] = np.linalg.lstsq(design[:, is_free] / errors[:, None], (variances - design @ values) / errors)[0]
    gain, intercept = values.tolist()
    if gain < 0 and known.gain is None:  # the formula's first term must be positive over the image
        return (
            PoissonGaussian(gain, 0.0, known.offset - intercept / gain) if is_free[1] else PoissonGaussian(0, given[1])
        )
    if intercept < 0 and gain:  # a pedestal under the signal
        return PoissonGaussian(gain, 0.0, known.offset - intercept / gain)
    return PoissonGaussian(gain, math.sqrt(max(intercept, 0)), known.offset)


def estimate_noise(
    noisy: ImageLike, model: Model | None = None, known: PoissonGaussian | None = None
) -> PoissonGaussian:
    """Estimate Poisson-Gaussian noise, by fitting a line to the noise's variance at each brightness.

    Only the variance over the image's own range of grey levels is determined: over a narrow range, gain and sigma
    trade against each other.

    Args:
        noisy: An array or an image file.
        model: A density of clean images. With it, an estimate of both values excludes the grain that those have too.
        known: Values to keep.

    Returns:
        The noise. A line that reaches zero inside the grey scale gives an `offset` in place of a `sigma`.

    Raises:
        ValueError: As `estimate_sigma` does.

    Example:
        >>> clean = np.tile(np.linspace(20, 500, 256), (256, 1))
        >>> round(estimate_noise(2 * np.random.default_rng(0).poisson(clean / 2)).gain)
        2
    """
    image, known = check_noisy_image(noisy, model), known or PoissonGaussian()
    if known.gain is not None and known.sigma is not None:
        return known
    _check_pixel_count(image)
    bounds = saturation.find_saturation_bounds(image)
    means, magnitudes = _project_patches(image, bounds, _LEVEL_CROP_COUNT, _LEVEL_CROP_SIDE)
    groups = np.array_split(np.argsort(means), np.clip(len(means) // _MIN_GROUP_SIZE, 1, _MAX_GROUP_COUNT))
    levels = np.array([means[group].mean() for group in groups])
    variances = np.array([_estimate_deviation(magnitudes[group]) for group in groups]) ** 2
    if not variances.any():
        return PoissonGaussian(known.gain or 0.0, known.sigma or 0.0, known.offset)
    if known != PoissonGaussian(offset=known.offset):
        return _fit_variance_line(levels, variances, known)
    # Levels that differ by no more than the noise say nothing about a slope.
    has_range = np.ptp(levels) > 2 * np.sqrt(variances.mean())
    noise = _fit_variance_line(levels, variances, known if has_range else PoissonGaussian(0.0))
    if model is None:
        return noise
    stabiliser = make_stabiliser(image, noise)
    ratio = _maximise_likelihood(image, model, bounds, stabiliser.deviation, stabiliser) / stabiliser.deviation
    return PoissonGaussian((noise.gain or 0) * ratio**2, (noise.sigma or 0) * ratio, noise.offset)
