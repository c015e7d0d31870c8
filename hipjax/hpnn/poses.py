"""The warps through which a mass network samples a region: random in training, fixed in scoring.

With a thousand regions a network overfits unless the augmentation is strong, so a pose rotates, mirrors, zooms, shears
and shifts the region, and varies the zoom with the angle.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax.hpnn import features
from hipjax.hpnn.design import Design
from hipjax.hpnn.features import Images

_SCORING_POSE_COUNT = 8  # for each member of an ensemble
_SCORING_AMPLITUDE = 0.8
_OUTER_RADIUS = 1.2  # as a fraction of half the window
# The largest change of: the log radius, a matrix entry, the centre, and the log radius in each angular harmonic.
_ZOOM, _SHEAR, _SHIFT, _HARMONIC = 0.55, 0.26, 0.1, 0.17
_PRIMES = np.array([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47])  # one per degree of freedom


class Pose(NamedTuple):
    """Maps a grid point to the region, in units of half the window."""

    matrix: Float[np.ndarray, "n 2 2"]
    shift: Float[np.ndarray, "n 2"]
    column_zoom: Float[np.ndarray, "n columns"]


def _make_poses(design: Design, uniforms: Float[np.ndarray, "n 15"], amplitude: float) -> Pose:
    """Return a pose for each row of numbers from 0 to 1."""
    count, column_count = len(uniforms), 2 * design.radius_count
    if design.form.augmented:
        angle, mirror = 2 * np.pi * uniforms[:, 0], np.where(uniforms[:, 1] < 0.5, 1, -1)
        zoom, shear, shift, weights = np.split(amplitude * (2 * uniforms[:, 2:] - 1), [1, 5, 7], axis=1)
        rotation = np.array([[np.cos(angle), mirror * np.sin(angle)], [-np.sin(angle), mirror * np.cos(angle)]])
        matrix = rotation.transpose(2, 0, 1) @ (np.eye(2) + _SHEAR * shear.reshape(-1, 2, 2))
        phases = 2 * np.pi * np.arange(column_count) / column_count
        harmonics = [wave(k * phases) for k in (1, 2, 3) for wave in (np.sin, np.cos)]
        pose = Pose(matrix, _SHIFT * shift, _OUTER_RADIUS * np.exp(_ZOOM * zoom + _HARMONIC * weights @ harmonics))
    else:
        pose = Pose(np.tile(np.eye(2), (count, 1, 1)), np.zeros((count, 2)), np.ones((count, column_count)))
    return Pose(*(np.asarray(array, np.float32) for array in pose))


def sample_poses(design: Design, rng: np.random.Generator) -> Pose:
    return _make_poses(design, rng.random((design.batch_size, len(_PRIMES))), 1.0)


def make_scoring_poses(design: Design, member: int) -> Pose:
    """Return evenly distributed poses, from the segment of a Kronecker sequence that belongs to `member`."""
    indices = member * _SCORING_POSE_COUNT + np.arange(_SCORING_POSE_COUNT if design.form.augmented else 1)
    return _make_poses(design, (0.5 + np.outer(indices, np.sqrt(_PRIMES))) % 1, _SCORING_AMPLITUDE)


def _make_grid(design: Design) -> Float[np.ndarray, "2 y x"]:
    column_count = 2 * design.radius_count
    if not design.form.polar:
        # Sampling between pixels reduces aliasing.
        return features.compute_offsets((column_count, column_count))[..., 0] - 0.5 / column_count
    # Rings are denser near the centre, where small masses have their margins.
    radii = ((np.arange(design.radius_count)[:, None] + 0.5) / design.radius_count) ** 2
    angles = 2 * np.pi * np.arange(column_count) / column_count
    return np.array([radii * np.sin(angles), radii * np.cos(angles)], np.float32)


def resample_regions(design: Design, regions: Float[Array, "n rows cols"], pose: Pose) -> Images:
    """Sample each region in its pose on the network's polar or square grid, by bilinear interpolation."""
    (count, row_count, column_count), grid, half_side = regions.shape, _make_grid(design), min(regions.shape[1:]) / 2

    def compute_coordinates(axis: int, side: int) -> Array:
        offsets = sum(pose.matrix[:, axis, k, None, None] * grid[k] for k in (0, 1)) * pose.column_zoom[:, None]
        return jnp.clip(side // 2 + half_side * (pose.shift[:, axis, None, None] + offsets), 0, side - 1.001)

    rows, cols = compute_coordinates(0, row_count), compute_coordinates(1, column_count)
    # One flat index is several times as fast as `map_coordinates` under `vmap`.
    corners = (np.arange(count)[:, None, None] * row_count + rows.astype(int)) * column_count + cols.astype(int)

    def interpolate_row(starts: Array | np.ndarray) -> Array:
        left, right = (regions.ravel().take(starts + step, mode="clip") for step in (0, 1))
        return left + cols % 1 * (right - left)

    top = interpolate_row(corners)
    return (top + rows % 1 * (interpolate_row(corners + column_count) - top))[..., None]
