"""Random crops of the training films, cut and recoloured on the device."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hipjax.detection.backbones.base import Tiles
from hipjax.detection.layers import blur

# (row, column, radius) in pixels. A radius of 0 is padding.
type Lesions = Float[np.ndarray, "*batch lesions 3"]

MAX_TRAINING_PIXELS = 2**31 - 1  # indices are int32


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How crops are drawn.

    Args:
        crop_shape: Rows and columns of a crop.
        oversampling: How much finer than the network's spacing the films are held. At 1, crops are cut on the
            pixel grid, because interpolation would blur single specks.
        max_rotation: In radians, on top of the flips.
        max_log_zoom: The largest log of a crop's magnification.
        tone_strength: Scales the changes of contrast curve, sharpness and noise.
        lesion_share: The share of the crops that are placed to hold a lesion.
    """

    crop_shape: tuple[int, int]
    oversampling: float = 1.5
    max_rotation: float = np.pi
    max_log_zoom: float = 0.3
    tone_strength: float = 1.0
    lesion_share: float = 0.5


class Crops(NamedTuple):
    """A batch of crops, as instructions for `render_crops`."""

    starts: Int[np.ndarray, " batch"]  # of each crop's film in `TrainingFilms.pixels`
    shapes: Int[np.ndarray, "batch 2"]
    matrices: Float[np.ndarray, "batch 2 2"]  # film point = matrix · crop point + offset
    offsets: Float[np.ndarray, "batch 2"]
    tones: Float[np.ndarray, "10 batch 1 1"]  # uniform from −1 to 1
    lesions: Lesions  # in the crop's pixels


class TrainingFilms:
    """Prepared films end to end in one array, and their lesions."""

    def __init__(self, films: Sequence[Float[np.ndarray, "rows cols"]], lesions: Sequence[Lesions]) -> None:
        self.shapes = np.array([film.shape for film in films])
        ends = self.shapes.prod(1).cumsum()
        self.starts = ends - self.shapes.prod(1)
        self.pixels = np.concatenate([film.ravel() for film in films], dtype=np.float16)
        self.lesions = np.zeros((len(films), max(map(len, lesions)), 3))
        for padded, film_lesions in zip(self.lesions, lesions, strict=True):
            padded[: len(film_lesions)] = film_lesions
        self._lesion_indices = np.argwhere(self.lesions[..., 2] > 0)

    def draw_crops(self, augmentation: Augmentation, count: int, rng: np.random.Generator) -> Crops:
        """Crops at random positions, angles and sizes, a share of them over a lesion."""
        crop_shape, on_grid = np.array(augmentation.crop_shape), augmentation.oversampling == 1
        on_lesion = rng.random(count) < augmentation.lesion_share
        lesion_films, lesion_indices = rng.choice(self._lesion_indices, count).T
        films = np.where(on_lesion, lesion_films, rng.integers(len(self.shapes), size=count))
        film_anchors = np.where(
            on_lesion[:, None],
            self.lesions[lesion_films, lesion_indices, :2],
            rng.uniform(0.1, 0.9, (count, 2)) * self.shapes[films],
        )
        crop_anchors = crop_shape * (0.5 + rng.uniform(-1, 1, (count, 2)) * np.where(on_lesion, 0.38, 0.2)[:, None])

        angles = rng.uniform(-1, 1, count) * augmentation.max_rotation
        log_zooms = (rng.uniform(-1, 1, (count, 1)) + rng.uniform(-0.3, 0.3, (count, 2))) * augmentation.max_log_zoom
        if on_grid:
            angles, log_zooms = rng.integers(4, size=count) * np.pi / 2, 0 * log_zooms
        rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
        scales = augmentation.oversampling * np.exp(log_zooms) * rng.choice([-1, 1], (count, 2))
        matrices = rotations * scales[:, None]
        offsets = film_anchors - np.matvec(matrices, crop_anchors)
        offsets = offsets.round() if on_grid else offsets

        centres = np.matvec(np.linalg.inv(matrices)[:, None], self.lesions[films, :, :2] - offsets[:, None])
        radii = self.lesions[films, :, 2:] / np.sqrt(np.abs(scales.prod(1)))[:, None, None]
        real_fields = matrices, offsets, rng.uniform(-1, 1, (10, count, 1, 1)), np.concatenate([centres, radii], -1)
        indices = self.starts[films].astype(np.int32), self.shapes[films].astype(np.int32)
        return Crops(*indices, *(values.astype(np.float32) for values in real_fields))


def _interpolate(pixels: Float[Array, " pixels"], crops: Crops, shape: tuple[int, int]) -> Tiles:
    """Bilinear samples, zero outside the film. One flat index is several times as fast as `map_coordinates`."""
    crop_rows, crop_columns = jnp.arange(shape[0])[:, None], jnp.arange(shape[1])
    corners, fractions, inside = [], [], True
    for axis in (0, 1):
        matrix_row, last = crops.matrices[:, axis, :, None, None], crops.shapes[:, axis, None, None] - 1
        position = matrix_row[:, 0] * crop_rows + matrix_row[:, 1] * crop_columns + crops.offsets[:, axis, None, None]
        inside &= (position > -0.5) & (position < last + 0.5)
        corners.append(jnp.clip(position.astype(jnp.int32), 0, last - 1))
        fractions.append(jnp.clip(position - corners[-1], 0, 1))
    row_length = crops.shapes[:, 1, None, None]
    index = crops.starts[:, None, None] + corners[0] * row_length + corners[1]

    def interpolate_row(start: Array) -> Array:
        left, right = (pixels.take(start + step, mode="clip").astype(jnp.float32) for step in (0, 1))
        return left + fractions[1] * (right - left)

    upper = interpolate_row(index)
    return (upper + fractions[0] * (interpolate_row(index + row_length) - upper)) * inside


def _change_tone(tiles: Tiles, tones: Float[np.ndarray, "10 batch 1 1"], strength: float, key: PRNGKeyArray) -> Tiles:
    """Imitate other scanners, and digital mammograms' thickness equalisation and edge enhancement."""
    gamma, *harmonics, equalisation, contrast, sharpness, noise, gain, offset = tones * strength
    tissue = (tiles > 0).astype(tiles.dtype)
    curved = jnp.exp(jnp.log(tiles + 1e-3) * jnp.exp(0.45 * gamma))
    # Polynomials that vanish at 0 and 1 bend the curve; at these amplitudes it keeps rising.
    centred = 2 * jnp.minimum(curved, 1) - 1
    curved += (1 - centred**2) * (0.06 * harmonics[0] + 0.1 * harmonics[1] * centred + 0.06 * harmonics[2] * centred**2)
    curved *= tissue
    coarse = blur(curved, 20.0) / (blur(tissue, 20.0) + 1e-3)
    smooth = blur(curved, 1.2)
    level = coarse + jnp.clip(0.9 * equalisation, 0, 1) * (0.5 - coarse)
    result = (
        level + (smooth - coarse) * jnp.exp(0.4 * contrast + 0.1) + (curved - smooth) * jnp.exp(0.7 * sharpness + 0.1)
    )
    result += jax.random.uniform(key, tiles.shape, minval=-1.0) * 0.04 * jnp.square(jnp.maximum(noise, 0))
    return jnp.clip((result - 0.5) * jnp.exp(0.15 * gain) + 0.5 + 0.08 * offset, 0, 1.5) * tissue


def render_crops(pixels: Float[Array, " pixels"], crops: Crops, augmentation: Augmentation, key: PRNGKeyArray) -> Tiles:
    """Cut `crops` out of `TrainingFilms.pixels`, and change their tone."""
    # Without the barrier XLA repeats the gathers in every consumer.
    tiles = jax.lax.optimization_barrier(_interpolate(pixels, crops, augmentation.crop_shape))
    return _change_tone(tiles, crops.tones, augmentation.tone_strength, key)
