"""Increasing an image's resolution."""

from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float
from scipy import ndimage

from hipjax.data.images import ImageLike, check_image
from hipjax.data.limits import check_size
from hipjax.model.model import Model
from hipjax.restoration import estimation, saturation, tiling
from hipjax.restoration.arguments import check_grey_model, check_integer
from hipjax.restoration.estimation import Pixels, Restoration, Solutions, SolverKeywords, SolverOptions
from hipjax.restoration.inpainting import project_on_mask
from hipjax.restoration.solver import Observation

_MAX_FACTOR, _MAX_KERNEL_SIDE = 32, 129
_KERNEL_NOISE = 0.01  # in the model's centred units; the tolerance to which a blurred observation is fitted


def _view_blocks[Values: (Array, np.ndarray)](images: Values, small_shape: tuple[int, ...]) -> Values:
    """Reshape (..., rows, cols) to (..., small rows, factor, small cols, factor)."""
    factor = images.shape[-1] // small_shape[1]
    return images.reshape(*images.shape[:-2], small_shape[0], factor, small_shape[1], factor)


def _project_on_details[Values: (Array, np.ndarray)](is_free: Bool[Array | np.ndarray, "y x"], image: Values) -> Values:
    """Subtract each block's mean, and zero the blocks that are not free."""
    blocks = _view_blocks(image, is_free.shape)
    return ((blocks - blocks.mean((1, 3), keepdims=True)) * is_free[:, None, :, None]).reshape(image.shape)


def _blur_and_subsample(
    kernel: Float[Array, "height width"], block: Float[Array, "factor factor"], image: Float[Array, "rows cols"]
) -> Float[Array, "y x"]:
    """`block` is there for its shape, which carries the factor through `jit` as a static value."""
    margins = [((side - len(block)) // 2,) * 2 for side in kernel.shape]
    padded = jnp.pad(image, margins, "symmetric")[None, None]
    return jax.lax.conv(padded, kernel[None, None], block.shape, "VALID", precision="highest")[0, 0]


def _normalise_kernel(kernel: ImageLike, factor: int, dtype: np.dtype) -> Float[np.ndarray, "height width"]:
    """Return weights that sum to one, padded to cover a block. If they cannot be centred, they shift up and left."""
    weights = check_image(kernel, "the kernel").astype(dtype)
    if max(weights.shape) > _MAX_KERNEL_SIDE:
        raise ValueError(f"the kernel has shape {weights.shape}, over the limit of {_MAX_KERNEL_SIDE} per side")
    if not weights.sum() > 0:
        raise ValueError(f"the kernel's weights must have a positive sum, got {weights.sum():g}")
    paddings = [max(factor - side, (factor - side) % 2) for side in weights.shape]
    return np.pad(weights / weights.sum(), [(total // 2, total - total // 2) for total in paddings])


def _shrink_into_bounds(solutions: Solutions, means: Pixels, low: float, high: float) -> Solutions:
    """Give each block its mean from `means`, and scale its details down until it lies within the bounds."""
    means = means[:, None, :, None]
    blocks = _view_blocks(solutions, means.shape[::2])
    details = blocks - blocks.mean((-3, -1), keepdims=True)
    headroom, magnitudes = np.where(details > 0, high - means, means - low), np.abs(details)
    ratios = np.divide(headroom, magnitudes, out=np.ones_like(details), where=magnitudes > headroom)
    return (means + details * ratios.min((-3, -1), keepdims=True)).reshape(solutions.shape)


def upsample(
    model: Model,
    small: ImageLike,
    factor: int = 2,
    *,
    kernel: ImageLike | None = None,
    **options: Unpack[SolverKeywords],
) -> Pixels | Restoration:
    """Return the most probable grey image whose block means are `small`.

    Constant areas stay constant, and no pixel passes a level at which `small` saturates.

    Args:
        model: A density of grey images at the higher resolution.
        small: An array or an image file.
        factor: The side of a block, from 1 to 32.
        kernel: Weights about each block's centre. Each pixel of `small` is then that weighted mean, to within 1% of
            the model's spread, instead of the exact block mean.
        **options: See `inpaint`.

    Returns:
        An array of floats `factor` times as tall and wide or, with `samples` or `uncertainty`, a `Restoration`.

    Raises:
        ValueError: If `factor` or `kernel` is invalid, the result would exceed the size limit, `small` is not on the
            model's grey scale, or the model has several channels or no Gaussian form.

    Example:
        >>> import hipjax as hj
        >>> clean = hj.phantoms.phantom("mass", (32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), [clean], progress=False)
        >>> small = clean.reshape(16, 2, 16, 2).mean((1, 3))
        >>> np.allclose(upsample(model, small, 2).reshape(16, 2, 16, 2).mean((1, 3)), small)
        True
    """
    check_grey_model(model, "upsample")
    check_integer(factor, "factor", 1, _MAX_FACTOR)
    settings, units, factor = SolverOptions(**options), model.units.detach(), int(factor)
    pixels = check_image(small, "the small image")
    units.check(pixels, "the small image")
    shape, dtype = (pixels.shape[0] * factor, pixels.shape[1] * factor), np.result_type(pixels, np.float32)
    check_size(*shape)
    settings.check_output_size(shape)
    weights = None if kernel is None else _normalise_kernel(kernel, factor, model.dtype)
    block, bounds = np.ones((factor, factor), model.dtype), saturation.find_saturation_bounds(pixels)

    def upsample_tile(window: tiling.Window) -> Solutions:
        tile = pixels[tuple(slice(span.start // factor, span.stop // factor) for span in window)].astype(dtype)
        means, is_free = units.centre(tile, model.dtype), ~saturation.find_constant_windows(tile)
        cubic, replicated = ndimage.zoom(means, factor, order=3, mode="reflect", grid_mode=True), np.kron(means, block)
        if weights is None:
            is_free &= ~np.isin(tile, bounds)
            start = replicated + _project_on_details(is_free, cubic)
            observation = estimation.make_exact_observation(Partial(_project_on_details, is_free), model.dtype)
        else:
            is_free = is_free.repeat(factor, 0).repeat(factor, 1)
            start, precision = np.where(is_free, cubic, replicated), np.asarray(_KERNEL_NOISE**-2, model.dtype)
            operator, projection = Partial(_blur_and_subsample, weights, block), Partial(project_on_mask, is_free)
            observation = Observation(operator, means, precision, projection)
        centre, tile_id = tiling.compute_centre(shape, window), tiling.get_tile_id(shape, window)
        solutions = estimation.solve_observation(model, observation, start, centre, settings, tile_id).astype(dtype)
        return _shrink_into_bounds(solutions, tile, *bounds) if weights is None else solutions.clip(*bounds)

    return estimation.summarise_solutions(tiling.blend_tiles(upsample_tile, shape, settings.progress, factor))
