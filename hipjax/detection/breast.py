"""The breast's outline on a film."""

import numpy as np
from jaxtyping import Bool, Real, Shaped
from scipy import ndimage

from hipjax.classification.resampling import resample_image

type Mask = Bool[np.ndarray, "rows cols"]

MASK_SIDE = 256  # the mask is computed on a film reduced to this many pixels
_TISSUE_THRESHOLD = 0.1  # the share of the grey range, above the background, at which tissue starts
_SATURATED_SHARE = 0.03  # the top of the grey range, where a wide film border lies, adds nothing to a component's size
_OPENING_RADIUS = 0.04  # of the film's side: text, borders and tape are thinner


def _select_largest_component(mask: Mask, counted: Mask) -> Mask:
    components, count = ndimage.label(mask)
    return components == 1 + np.bincount(components.ravel(), counted.ravel())[1:].argmax() if count else mask


def resize_nearest(values: Shaped[np.ndarray, "y x"], shape: tuple[int, ...]) -> Shaped[np.ndarray, "rows cols"]:
    return values[np.ix_(*(np.arange(new) * old // new for new, old in zip(shape, values.shape, strict=True)))]


def compute_breast_mask(film: Real[np.ndarray, "rows cols"]) -> Mask:
    """The largest broad region that is brighter than the background, so not labels, text or film borders."""
    reduced = resample_image(film, np.full(2, min(1.0, MASK_SIDE / max(film.shape)))).astype(float)
    low, high = np.percentile(reduced, [2, 99])
    radius = _OPENING_RADIUS * max(reduced.shape)
    bright = ndimage.binary_fill_holes(reduced > low + _TISSUE_THRESHOLD * (high - low)) & (film.min() < film.max())
    # An opening by a disc, through distance transforms. The padding makes the image's edge a boundary.
    eroded = ndimage.distance_transform_edt(np.pad(bright, 1))[1:-1, 1:-1] > radius
    core = _select_largest_component(eroded, reduced < high - _SATURATED_SHARE * (high - low))
    return resize_nearest(bright & (ndimage.distance_transform_edt(~core) <= radius) & core.any(), film.shape)
