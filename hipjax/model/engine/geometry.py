"""Where nodes lie: the grids of an image's levels, their order in a forest, and the transform's Jacobian.

A tree's nodes are ordered by which child they are, then by their parent's order. Siblings therefore lie a quarter of
the level apart, and a message reaches its parent without any shuffling. A `shape` here is (rows, columns).
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Shaped

from hipjax._utils.numerics import AnyArray, get_namespace, pad_last_axes
from hipjax.model.graph import Graph
from hipjax.wavelets.bands import compute_band_shape

_MAX_PADDED_PIXELS = 2**25


def compute_grid_shape(graph: Graph, level: int, shape: Sequence[int]) -> tuple[int, int]:
    """Return how many nodes of a level an image reaches into. Level −1 gives the grid of trees."""
    row_count, column_count = (-(-side // 2 ** graph.depths[level]) for side in shape[:2])
    return row_count, column_count


def compute_padded_shape(graph: Graph, shape: Sequence[int]) -> tuple[int, int]:
    """Return the shape, in pixels, of the whole trees that cover an image."""
    row_count, column_count = _round_up(shape[:2], graph.transform.block)
    return row_count, column_count


def get_tree_side(graph: Graph, level: int) -> int:
    """Return how many nodes lie along one side of a tree, at a level."""
    return graph.transform.block >> graph.depths[level]


def pad_by_reflection(graph: Graph, image: AnyArray, first_axis: int = 0) -> AnyArray:
    """Extend `first_axis` and the next axis to whole trees. Repeating the last pixel would give exact zeros."""
    widths = [(0, 0)] * image.ndim
    for axis in (first_axis, first_axis + 1):
        widths[axis] = 0, -image.shape[axis] % graph.transform.block
    return get_namespace(image).pad(image, widths, "reflect") if any(map(any, widths)) else image


def compute_tree_extents(graph: Graph, shape: Sequence[int]) -> Int[np.ndarray, "trees 2"]:
    """Return how many rows and columns of each tree's block lie inside the image, in raster order."""
    corners = np.indices(compute_grid_shape(graph, -1, shape)).reshape(2, -1).T * graph.transform.block
    return np.minimum(np.subtract(shape[:2], corners), graph.transform.block)


def _split_coordinates(grid_shape: tuple[int, ...], side: int) -> tuple[tuple[int, ...], list[int]]:
    """Return a shape that splits grid coordinates into a tree and binary digits, and those axes' order in a forest."""
    digit_count = side.bit_length() - 1
    shape = (math.prod(grid_shape[:-1]) // side, *[2] * digit_count, grid_shape[-1] // side, *[2] * digit_count)
    return shape, [axis for digit in range(digit_count, -1, -1) for axis in (digit, digit + digit_count + 1)]


@functools.lru_cache(32)
def _find_forest_sources(grid_shape: tuple[int, ...], side: int) -> Int[np.ndarray, "nodes trees"]:
    indices = np.arange(math.prod(grid_shape)).reshape(grid_shape)
    return np.asarray(_permute_digits(pad_last_axes(indices, _round_up(grid_shape[-2:], side))[None], side)[0])


def _round_up(shape: Sequence[int], side: int) -> tuple[int, ...]:
    return tuple(length + -length % side for length in shape)


def _permute_digits(grids: Shaped[AnyArray, "values *images y x"], side: int) -> Shaped[AnyArray, "values nodes trees"]:
    shape, order = _split_coordinates(grids.shape[1:], side)
    digits = grids.reshape(len(grids), *shape).transpose(0, *(1 + axis for axis in order))
    return digits.reshape(len(grids), side**2, math.prod(shape) // side**2)


def arrange_as_trees(
    grids: Shaped[AnyArray, "values *images y x"], side: int
) -> Shaped[AnyArray, "values nodes trees"]:
    """Reorder grids as a forest of trees that are `side` nodes square. Nodes beyond a grid get arbitrary values."""
    if isinstance(grids, np.ndarray):  # one gather is faster than padding and then permuting many short axes
        flat = grids.reshape(len(grids), math.prod(grids.shape[1:]))
        return flat.take(_find_forest_sources(grids.shape[1:], side), axis=1)
    return _permute_digits(pad_last_axes(grids, _round_up(grids.shape[-2:], side)), side)


def convert_to_grid(
    graph: Graph, level: int, values: Shaped[AnyArray, "values nodes trees"], shape: Sequence[int]
) -> Shaped[AnyArray, "y x values"]:
    """Lay one image's nodes out as a map, without those outside it."""
    padded_grid = compute_grid_shape(graph, level, compute_padded_shape(graph, shape))
    digits, order = _split_coordinates(padded_grid, get_tree_side(graph, level))
    grid = values.reshape(len(values), *(digits[axis] for axis in order)).transpose(*(1 + np.argsort(order)), 0)
    row_count, column_count = compute_grid_shape(graph, level, shape)
    return grid.reshape(*padded_grid, len(values))[:row_count, :column_count]


def convert_from_grid(
    graph: Graph, level: int, grid: Int[AnyArray, "y x"], shape: Sequence[int], fill: int
) -> Int[AnyArray, "nodes trees"]:
    """Invert `convert_to_grid` for one value per node, with `fill` at those outside the image."""
    padded = pad_last_axes(grid, compute_grid_shape(graph, level, compute_padded_shape(graph, shape)), fill)
    return arrange_as_trees(padded[None], get_tree_side(graph, level))[0]


def compute_level_shares(graph: Graph) -> Float[np.ndarray, " levels"]:
    """Return the fraction of a large image's coefficients that lies at each level."""
    return np.array([len(graph.leaves(level)) / 4**depth / graph.channels for level, depth in enumerate(graph.depths)])


@functools.lru_cache(1024)
def _measure_levels(graph: Graph, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    log_determinants = np.zeros(len(graph.depths))
    if graph.padding == "reflect":
        return math.prod(shape) * graph.channels * compute_level_shares(graph), log_determinants
    for depth in range(1, graph.transform.depth + 1):
        log_determinants[max(depth - graph.depths[0], 0)] += graph.transform.compute_depth_log_determinant(depth, shape)
    counts = [
        sum(math.prod(compute_band_shape(band, shape)) for band in graph.leaves(level))
        for level in range(len(graph.depths))
    ]
    return np.array(counts, float), graph.channels * log_determinants


def compute_log_jacobians(
    graph: Graph, shape: Sequence[int], scale: Float[AnyArray, ""] | float
) -> Float[AnyArray, " levels"]:
    """Return each level's part of `ln |det|` of the map from pixels, divided by `scale`, to coefficients."""
    xp, (counts, log_determinants) = get_namespace(scale), _measure_levels(graph.geometry, tuple(shape[:2]))
    dtype = float if xp is np else xp.result_type(scale)
    return log_determinants.astype(dtype) - counts.astype(dtype) * xp.log(xp.asarray(scale, dtype))


def compute_tree_log_determinants(graph: Graph, shape: Sequence[int]) -> Float[np.ndarray, " trees"]:
    """Divide the transform's `ln |det|` among an image's trees: each gets that of an image of its own extent."""
    extents, inverse = np.unique(compute_tree_extents(graph, shape), axis=0, return_inverse=True)
    values = np.array([compute_log_jacobians(graph, extent, 1.0).sum() for extent in extents.tolist()])[inverse]
    return values + (compute_log_jacobians(graph, shape, 1.0).sum() - values.sum()) / len(values)


def check_padding(graph: Graph, shape: Sequence[int]) -> None:
    """Refuse a long image much thinner than a block, for a task that holds all of its padded trees at once."""
    padded_size = math.prod(compute_padded_shape(graph, shape))
    if padded_size > max(_MAX_PADDED_PIXELS, 4 * math.prod(shape[:2])):
        raise ValueError(
            f"an image of shape {tuple(shape)} fills trees of {padded_size:,} pixels, over the limit of "
            f"{_MAX_PADDED_PIXELS:,} for posteriors, clamps and traced calls; cut it shorter, or use hipjax.score"
        )
