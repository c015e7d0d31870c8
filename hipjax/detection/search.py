"""From a prepared film to the peaks of its heat map."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from hipjax._utils.threads import map_in_threads
from hipjax.detection.backbones.base import Tiles
from hipjax.detection.layers import Weights
from hipjax.detection.network import HeatMaps, Network
from hipjax.detection.preparation import PreparedFilm

_MIN_OVERLAP = 0.15  # of a tile's side
_SMOOTHING = 0.7  # Gaussian deviation, in heat-map positions
_MAX_PEAKS = 50
_VIEW_FLIPS = ((), (0, 1), (0,), (1,))


@dataclasses.dataclass(frozen=True)
class Search:
    """How a film is presented to a network.

    Args:
        spacing: The network's millimetres per pixel.
        tile_shape: Rows and columns of the tiles. One shape means one compiled program for films of any size.
        view_count: How many flips of the film are averaged, from 1 to 4.
    """

    spacing: float
    tile_shape: tuple[int, int]
    view_count: int


@functools.partial(jax.jit, static_argnums=0)
def _apply_network(network: Network, weights: Weights, tiles: Tiles) -> HeatMaps:
    with jax.default_matmul_precision("highest"):
        return network.compute_heat_maps(weights, tiles)


def _place_tiles(length: int, side: int) -> np.ndarray:
    """The starts of the fewest evenly spaced tiles that cover `length` with enough overlap."""
    count = 1 + int(np.ceil((length - side) / (side * (1 - _MIN_OVERLAP))))
    return np.linspace(0, length - side, count).round().astype(int)


def compute_heat_map(
    network: Network, weights: Weights, search: Search, pixels: Float[np.ndarray, "rows cols"]
) -> tuple[Float[np.ndarray, "y x 2"], Float[np.ndarray, "2"]]:
    """The network's outputs blended over tiles and views, and the pixel coordinates of their first position."""
    stride = network.backbone.stride
    tile_grid = np.array(search.tile_shape) // stride
    grid = np.maximum(-(-np.array(pixels.shape) // stride), tile_grid)
    margins = grid * stride - pixels.shape
    padded = np.pad(pixels, np.c_[margins // 2, margins - margins // 2])

    def evaluate_tile(job: tuple[int, int, tuple[int, ...]]) -> np.ndarray:
        top, left, flips = job
        tile = padded[top * stride :, left * stride :][: search.tile_shape[0], : search.tile_shape[1]]
        return np.flip(np.asarray(_apply_network(network, weights, np.flip(tile, flips)[None]))[0], flips)

    tops, lefts = map(_place_tiles, grid, tile_grid, strict=True)
    jobs = list(itertools.product(tops, lefts, _VIEW_FLIPS[: search.view_count]))
    taper = np.outer(*(np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5 for side in tile_grid))[..., None]
    total, total_weight = np.zeros((*grid, 2)), np.zeros((*grid, 1))
    for (top, left, _), outputs in zip(jobs, map_in_threads(evaluate_tile, jobs), strict=True):
        window = np.s_[top : top + tile_grid[0], left : left + tile_grid[1]]
        total[window] += taper * outputs
        total_weight[window] += taper
    return total / total_weight, (stride - 1) / 2 - margins // 2


def find_peaks(network: Network, weights: Weights, search: Search, film: PreparedFilm) -> Float[np.ndarray, "peaks 4"]:
    """(row, column, radius, score) of each peak inside the breast, best first, in the original film's pixels.

    A peak inside a better one's circle is dropped.
    """
    heat_map, origin = compute_heat_map(network, weights, search, film.pixels)
    scores = ndimage.gaussian_filter(heat_map[..., 0], _SMOOTHING, mode="nearest")
    stride = network.backbone.stride
    inside = ndimage.affine_transform(film.mask, [stride, stride], origin, scores.shape, order=0)
    scores = np.where(inside, scores, -np.inf)
    maxima = np.argwhere(inside & (scores == ndimage.maximum_filter(scores, 3)))
    padded_scores, peaks = np.pad(scores, 1, constant_values=-np.inf), np.zeros((0, 4))
    for row, column in maxima[np.argsort(-scores[tuple(maxima.T)], kind="stable")][:_MAX_PEAKS]:
        # The centroid of the odds in the 3 x 3 neighbourhood places a peak between positions.
        odds = np.exp(padded_scores[row : row + 3, column : column + 3] - scores[row, column])
        centre = (np.array([row, column]) - 1 + ndimage.center_of_mass(odds)) * stride + origin
        if (np.hypot(*(peaks[:, :2] - centre).T) > peaks[:, 2]).all():
            peaks = np.vstack([peaks, [*centre, np.exp(heat_map[row, column, 1]), scores[row, column]]])
    zoom = np.sqrt(abs(np.linalg.det(film.matrix)))
    return np.c_[film.map_to_film(peaks[:, :2]), peaks[:, 2] * zoom, peaks[:, 3]]
