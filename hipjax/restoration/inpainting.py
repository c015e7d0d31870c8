"""Filling in missing pixels."""

import os
from typing import Unpack

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Real
from scipy import ndimage

from hipjax.data.arrays import convert_to_array
from hipjax.data.files import read_image
from hipjax.data.images import ImageLike, check_image, check_layout
from hipjax.model.model import Model
from hipjax.restoration import saturation, tiling
from hipjax.restoration.arguments import check_grey_model
from hipjax.restoration.estimation import (
    Pixels,
    Restoration,
    Solutions,
    SolverKeywords,
    SolverOptions,
    make_exact_observation,
    solve_observation,
    summarise_solutions,
)
from hipjax.restoration.saturation import Mask

_CONSTANT_WINDOW_SIDE = 5


def project_on_mask(is_free: Bool[Array, "rows cols"], image: Float[Array, "rows cols"]) -> Float[Array, "rows cols"]:
    return jnp.where(is_free, image, 0)


def _interpolate_push_pull(weighted_values: Pixels, weights: Pixels) -> Pixels:
    """Return an initial estimate: weighted means of the known pixels, over successively wider neighbourhoods."""
    if weights.min() > 0.5 or weights.size == 1:
        return weighted_values / weights
    blurred = [ndimage.gaussian_filter(x, 0.7) for x in (weighted_values, weights)]
    row_starts, column_starts = (np.arange(0, side, 2) for side in weights.shape)
    halved = [np.add.reduceat(np.add.reduceat(x, row_starts), column_starts, 1) for x in blurred]
    coarse = _interpolate_push_pull(*(x / np.maximum(halved[1], 1) for x in halved)).repeat(2, 0).repeat(2, 1)
    coarse = ndimage.uniform_filter(coarse, 3)[: weights.shape[0], : weights.shape[1]]
    return weighted_values + (1 - weights) * (blurred[0] + 0.02 * coarse) / (blurred[1] + 0.02)


def _fill_constant_areas(image: Real[np.ndarray, "rows cols"], is_missing: Mask) -> tuple[np.ndarray, Mask]:
    """Fill the missing pixels whose known neighbours all have one value. Return the image and the remaining mask."""
    is_constant = saturation.find_constant_windows(image, _CONSTANT_WINDOW_SIDE, ~is_missing)
    if not is_constant.any():
        return image, is_missing
    minimum, _ = saturation.compute_local_range(image, ~is_missing, _CONSTANT_WINDOW_SIDE)
    filled: np.ndarray = np.where(is_missing & is_constant, minimum, image)
    is_missing = is_missing & ~is_constant
    # The interior of a wide hole is constant too, if its boundary has one value and adjoins a constant window.
    hole_indices = ndimage.label(is_missing, np.ones((3, 3)))[0][is_missing] - 1
    minimum, maximum = saturation.compute_local_range(filled, ~is_missing, 3)
    neighbourhoods: list[np.ndarray] = [-minimum, maximum, ndimage.maximum_filter(is_constant, 3)]
    per_pixel: np.ndarray = np.stack(neighbourhoods, axis=-1)[is_missing]
    per_hole: np.ndarray = np.full((hole_indices.max(initial=0) + 1, 3), -np.inf)
    np.maximum.at(per_hole, hole_indices, per_pixel)
    negated_minimum, hole_maximum, adjoins_constant = per_hole[hole_indices].T
    is_enclosed: np.ndarray = (hole_maximum == -negated_minimum) & (adjoins_constant > 0)
    filled[is_missing] = np.where(is_enclosed, hole_maximum, filled[is_missing])
    is_missing[is_missing.copy()] = ~is_enclosed
    return filled, is_missing


def _check_image_and_mask(image: ImageLike, missing: ImageLike) -> tuple[Real[np.ndarray, "rows cols"], Mask]:
    """Return the pixels, with a known value at the missing ones, and the union of `missing` and the image's mask."""
    if isinstance(image, str | os.PathLike):
        image = read_image(image)
    is_masked = np.ma.getmask(image)
    pixels = convert_to_array(image.data if isinstance(image, np.ma.MaskedArray) else image, "the image", 1)
    check_layout(pixels, "the image")
    is_missing = check_image(missing, "the mask") != 0
    if is_missing.shape != pixels.shape:
        raise ValueError(f"the mask has shape {is_missing.shape}, but the image has shape {pixels.shape}")
    is_missing |= is_masked
    if is_missing.all():
        raise ValueError("every pixel is missing; use Model.sample to draw a whole image")
    first_known = pixels.flat[is_missing.argmin()]
    return check_image(np.where(is_missing, first_known, pixels), "the image outside the mask"), is_missing


def inpaint(
    model: Model, image: ImageLike, missing: ImageLike, **options: Unpack[SolverKeywords]
) -> Pixels | Restoration:
    """Fill in the missing pixels of a grey image with their most probable values.

    The known pixels are returned unchanged. A hole in a constant area is filled with that constant, and no filled pixel
    passes a level at which the image saturates.

    Args:
        model: A density of grey images.
        image: An array or an image file. Missing pixels are not read, and may be NaN.
        missing: Non-zero at the missing pixels. The masked pixels of a `numpy.ma` image are missing too.
        **options: The keywords below, which `upsample` and `restore` share.

    Keyword Args:
        shifts (int): The number of positions of the trees to average over; by default 8, or 2 for an estimate that the
            model's `ScoreNetwork` then refines.
        steps (int): EM steps for each shift; 2 by default.
        iterations (int): Conjugate-gradient iterations for each step; 12 by default. Wide holes need more.
        samples (int): The number of posterior samples to return; 0 by default.
        uncertainty (bool): Return the per-pixel spread of the samples, of which there are then 16 by default.
        seed (int): Seeds the samples.
        progress (bool): Show a progress bar if the work takes more than a few seconds; True by default.

    Returns:
        An array of floats in the image's grey levels or, with `samples` or `uncertainty`, a `Restoration`.

    Raises:
        ValueError: If the shapes differ, every pixel is missing, the image is not on the model's grey scale, or the
            model has several channels or no Gaussian form.

    Example:
        >>> import hipjax as hj
        >>> clean = hj.phantoms.phantom("mass", (32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), [clean], progress=False)
        >>> missing = np.eye(32, dtype=bool)
        >>> filled = inpaint(model, np.where(missing, np.nan, clean), missing)
        >>> bool(np.std((filled - clean)[missing]) < clean.std() / 2)
        True
    """
    check_grey_model(model, "inpaint")
    settings, units = SolverOptions(**options), model.units.detach()
    pixels, is_missing = _check_image_and_mask(image, missing)
    settings.check_output_size(pixels.shape)
    known_values = pixels[~is_missing]
    units.check(known_values[None], "the image")
    dtype, weights = np.result_type(pixels, np.float32), (~is_missing).astype(model.dtype)
    start = _interpolate_push_pull(np.multiply(units.centre(pixels, model.dtype), weights), weights)

    def inpaint_tile(window: tiling.Window) -> Solutions:
        filled, is_free = pixels[window], is_missing[window]
        if is_free.any():
            filled, is_free = _fill_constant_areas(filled, is_free)
        if not is_free.any():
            return np.broadcast_to(filled.astype(dtype), (1 + settings.sample_count, *filled.shape))
        observation = make_exact_observation(Partial(project_on_mask, is_free), model.dtype)
        tile_start = np.where(is_free, start[window], units.centre(filled, model.dtype))
        centre, tile_id = tiling.compute_centre(pixels.shape, window), tiling.get_tile_id(pixels.shape, window)
        solutions = solve_observation(model, observation, tile_start, centre, settings, tile_id)
        return np.where(is_free, solutions, filled).astype(dtype)

    solutions = tiling.blend_tiles(inpaint_tile, pixels.shape, settings.progress)
    np.clip(solutions, *saturation.find_saturation_bounds(known_values), out=solutions)
    np.copyto(solutions, pixels, where=~is_missing)
    return summarise_solutions(solutions)
