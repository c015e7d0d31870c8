"""Pixels that carry no noise: masked backgrounds, saturated areas, and burnt-in text and borders.

White noise makes a constant neighbourhood all but impossible, and a density of textures gives it no mass either. Such
pixels are therefore treated as exact, outside the model.
"""

import numpy as np
from jaxtyping import Bool, Float, Real
from scipy import ndimage

type Mask = Bool[np.ndarray, "rows cols"]

_WINDOW_SIDE = 3
_MAX_STROKE_WIDTH = 10


def get_window_shape(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """Return `side` x `side`, or a window of about that area that fits into a thinner image of `shape`."""
    short_side = min(side, *shape[:2])
    long_side = -(-side * side // short_side)
    return (short_side, long_side) if shape[0] <= shape[1] else (long_side, short_side)


def compute_local_range(
    image: Real[np.ndarray, "rows cols"], is_known: Mask, side: int
) -> tuple[Float[np.ndarray, "rows cols"], Float[np.ndarray, "rows cols"]]:
    """Return the minimum and maximum of the known pixels in each window; infinite where there are none."""
    size = get_window_shape(image.shape, side)
    return (
        ndimage.minimum_filter(np.where(is_known, image, np.inf), size, mode="nearest"),
        ndimage.maximum_filter(np.where(is_known, image, -np.inf), size, mode="nearest"),
    )


def find_constant_windows(
    image: Real[np.ndarray, "rows cols"], side: int = _WINDOW_SIDE, is_known: Mask | None = None
) -> Mask:
    """Return the centres of the windows in which all known pixels, at least nine, have one value."""
    is_known = np.ones(image.shape, bool) if is_known is None else is_known
    (minimum, maximum), size = compute_local_range(image, is_known, side), get_window_shape(image.shape, side)
    known_count = ndimage.uniform_filter(is_known.astype(np.float32), size, mode="constant") * np.prod(size)
    return (minimum == maximum) & (known_count > _WINDOW_SIDE**2 - 0.5)


def find_noise_free_pixels(image: Real[np.ndarray, "rows cols"]) -> Mask:
    """Return the pixels of constant windows, and of thin strokes between such windows."""
    mask = find_constant_windows(image)
    if not mask.any():
        return mask
    mask = ndimage.grey_dilation(mask, get_window_shape(image.shape, _WINDOW_SIDE), mode="constant")
    return ndimage.grey_closing(mask, _MAX_STROKE_WIDTH + 1)


def find_saturation_bounds(values: Real[np.ndarray, "..."]) -> tuple[float, float]:
    """Return the minimum and maximum of `values` where many share them, as after clipping, and infinities otherwise.

    An extreme counts as saturated if it is more frequent than the next value inwards, which the end of a tail is not.
    """
    low, high = values.min(), values.max()
    if low == high:
        return float(low), float(high)

    def is_saturated(extreme: np.generic, neighbour: np.generic) -> bool:
        return bool(np.count_nonzero(values == extreme) > 2 * np.count_nonzero(values == neighbour) + _WINDOW_SIDE**2)

    return (
        float(low) if is_saturated(low, values.min(where=values > low, initial=high)) else -np.inf,
        float(high) if is_saturated(high, values.max(where=values < high, initial=low)) else np.inf,
    )
