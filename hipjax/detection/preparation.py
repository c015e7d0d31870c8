"""A film as the networks see it: the breast alone, at their spacing, in one orientation, on one grey scale."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Real
from PIL import Image
from scipy import ndimage

from hipjax.detection.breast import compute_breast_mask

type Points = Float[np.ndarray, "points 2"]

MAX_FILM_MILLIMETRES = 1000.0
_MAX_ASSUMED_SPACING = 0.6  # an image with fewer pixels than this implies is more likely a region than a film
_MARGIN_MILLIMETRES = 4.0  # kept round the mask, which misses the faint tissue under the skin
_MASK_SPACING = 1.0
_GREY_PERCENTILES = (1.0, 99.5)  # of the breast, mapped to _GREY_RANGE
_GREY_RANGE = (0.1, 0.95)


@dataclasses.dataclass(frozen=True)
class PreparedFilm:
    """The breast's bounding box, and the affine map `film point = matrix · point + offset`."""

    pixels: Float[np.ndarray, "rows cols"]
    mask: Bool[np.ndarray, "rows cols"]  # where marks may lie
    matrix: Float[np.ndarray, "2 2"]
    offset: Float[np.ndarray, "2"]

    def map_to_film(self, points: Points) -> Points:
        return points @ self.matrix.T + self.offset

    def map_from_film(self, points: Points) -> Points:
        return (points - self.offset) @ np.linalg.inv(self.matrix).T

    def transpose(self) -> PreparedFilm:
        return PreparedFilm(self.pixels.T, self.mask.T, self.matrix[:, ::-1], self.offset)

    def flip(self, axis: int) -> PreparedFilm:
        offset = self.offset + self.matrix[:, axis] * (self.pixels.shape[axis] - 1)
        matrix = self.matrix * np.where(np.arange(2) == axis, -1, 1)
        return PreparedFilm(np.flip(self.pixels, axis), np.flip(self.mask, axis), matrix, offset)


def _resize(image: Real[np.ndarray, "rows cols"], shape: np.ndarray, method: Image.Resampling) -> np.ndarray:
    row_count, column_count = np.maximum(np.round(shape), 1).astype(int).tolist()
    return np.asarray(Image.fromarray(image.astype(np.float32, copy=False)).resize((column_count, row_count), method))


def _orient(film: PreparedFilm) -> PreparedFilm:
    """The one of the eight orientations that is taller than wide and brightest at the top left."""
    film = film.transpose() if film.pixels.shape[1] > film.pixels.shape[0] else film
    for axis in (0, 1):
        profile = film.pixels.sum(1 - axis, dtype=float)
        film = film.flip(axis) if profile @ np.linspace(-1, 1, len(profile)) > 0 else film
    return film


def resolve_film_spacing(
    shape: tuple[int, ...], spacing: Float[np.ndarray, "2"], film_length: float
) -> Float[np.ndarray, "2"]:
    """`spacing` or, where it is NaN, that of a whole film whose longer side is `film_length` millimetres."""
    if not np.isnan(spacing).any():
        return spacing
    if (assumed := film_length / max(shape)) > _MAX_ASSUMED_SPACING:
        raise ValueError(
            f"the image has no spacing, and its shape {shape} is too small for a whole film; give its millimetres "
            "per pixel with spacing= (--spacing)"
        )
    return np.full(2, assumed)


def prepare_film(
    film: Real[np.ndarray, "rows cols"], film_spacing: Float[np.ndarray, "2"], spacing: float
) -> PreparedFilm | None:
    """Resample to `spacing` millimetres, blank all but the breast, crop, normalise and orient. None if no breast."""
    extent = film_spacing * film.shape
    if extent.max() > MAX_FILM_MILLIMETRES:
        raise ValueError(
            f"a film of shape {film.shape} and spacing {film_spacing.max():g} is {extent.max():,.0f} mm long, over "
            f"the limit of {MAX_FILM_MILLIMETRES:,.0f} mm; give the spacing in millimetres per pixel"
        )
    # Pillow works in float32, where a large offset would hide small contrasts.
    shifted = film if film.itemsize <= 2 else film.astype(float) - float(film.min())
    pixels = _resize(shifted, extent / spacing, Image.Resampling.LANCZOS)
    coarse_mask = compute_breast_mask(_resize(pixels, extent / _MASK_SPACING, Image.Resampling.BOX))
    if film.min() == film.max() or not coarse_mask.any():
        return None
    coarse_distance = ndimage.distance_transform_edt(~coarse_mask) * _MASK_SPACING
    distance = _resize(coarse_distance, np.array(pixels.shape), Image.Resampling.BILINEAR)
    visible, mask = distance < _MARGIN_MILLIMETRES, distance < _MASK_SPACING
    (window,) = ndimage.find_objects(visible.view(np.uint8))
    low, high = np.percentile(pixels[mask], _GREY_PERCENTILES)
    gain = (_GREY_RANGE[1] - _GREY_RANGE[0]) / ((high - low) or 1.0)
    normalised = np.clip((pixels[window] - low) * gain + _GREY_RANGE[0], 0, 1.5) * visible[window]
    zoom = np.divide(film.shape, pixels.shape)
    offset = (np.array([span.start for span in window]) + 0.5) * zoom - 0.5
    return _orient(PreparedFilm(normalised.astype(np.float32), mask[window], np.diag(zoom), offset))
