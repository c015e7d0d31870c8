"""Resampling of images to another pixel spacing."""

import numpy as np
from jaxtyping import Float, Real
from PIL import Image

from hipjax.data.limits import MAX_PIXELS

_SPACING_TOLERANCE = 0.01


def compute_zoom(spacing: Float[np.ndarray, "*images 2"], target: float | None) -> Float[np.ndarray, "*images 2"]:
    """Return the scale factor per axis from `spacing` to `target`: 1 if either is unknown or they agree."""
    zoom = spacing / (target or np.nan)
    return np.where(np.abs(zoom - 1) > _SPACING_TOLERANCE, zoom, 1.0)


def resample_image(image: Real[np.ndarray, "rows cols"], zoom: Float[np.ndarray, "2"]) -> Real[np.ndarray, "y x"]:
    """Scale each axis by `zoom`, with an anti-aliasing Lanczos filter."""
    if (zoom == 1).all():
        return image
    row_count, column_count = (max(1, round(side)) for side in image.shape * zoom)
    if row_count * column_count > MAX_PIXELS:
        raise ValueError(f"resampling would give {row_count} x {column_count} pixels; is each spacing in millimetres?")
    offset = image.mean(dtype=float)  # Pillow computes in float32
    centred = Image.fromarray((image - offset).astype(np.float32))
    return np.asarray(centred.resize((column_count, row_count), Image.Resampling.LANCZOS), float) + offset
