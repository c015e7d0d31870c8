"""Polar views of a region. Stored classifiers depend on every constant here.

Rows are radii and columns are angles. Wavelet bands become radial and tangential, a rotation becomes a shift, and
averaging along a row pools a ring.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy import sparse

from hipjax._utils.threads import map_in_threads
from hipjax.classification.geometry import Shape
from hipjax.classification.regions import Regions
from hipjax.model.graph import Graph

# Masses vary in size, so a region is viewed at several outer radii, as fractions of half the window's shorter side.
OUTER_RADII = (0.8, 1.0, 1.25)
VIEWS_PER_RADIUS = 3
_VIEW_COUNT = len(OUTER_RADII) * VIEWS_PER_RADIUS
_CENTRE_JITTER = 0.02  # of the window's side; a candidate's centre is no more accurate than that
_RING_COUNT = 16  # at the finest level
_GOLDEN_ANGLE = (3 - np.sqrt(5)) / 2  # in revolutions; its multiples never repeat


def remove_zones(graph: Graph) -> Graph:
    """Return the graph without zones, which are meaningless once rows are radii."""
    trees = [
        dataclasses.replace(
            tree, labels=[dataclasses.replace(x, position="none") if x.position == "zone" else x for x in tree.labels]
        )
        for tree in graph.trees
    ]
    return graph.replace(trees=trees, zones=None)


def compute_polar_shape(graph: Graph) -> Shape:
    radius_count = max(_RING_COUNT << graph.depths[0], graph.transform.block)
    return radius_count, 2 * radius_count


def _make_view_matrix(window: Shape, shape: Shape, view_index: int) -> sparse.csr_array:
    """Return the map from a window's pixels to the (radii, angles) cells of one view, each the mean over its area.

    Successive views start at other angles, alternate in orientation, and displace the centre in other directions.
    """
    radius_count, angle_count = shape
    outer_radius = min(window) / 2 * OUTER_RADII[view_index // VIEWS_PER_RADIUS]
    # About one sample per pixel in each cell prevents aliasing.
    radial_samples = math.ceil(outer_radius / radius_count) + 1
    angular_samples = math.ceil(2 * np.pi * outer_radius / angle_count)
    radii = np.arange(radius_count * radial_samples).reshape(radius_count, 1, radial_samples, 1) + 0.5
    radii = radii * outer_radius / radii.size
    start = view_index * _GOLDEN_ANGLE
    angles = np.arange(angle_count * angular_samples).reshape(angle_count, 1, angular_samples) + 0.5
    angles = start + angles / angles.size * (-1) ** view_index

    def interpolate_axis(side: int, wave: np.ufunc) -> tuple[np.ndarray, np.ndarray]:
        """Return the two neighbouring pixels of each sample along one axis, and their weights."""
        coordinates = side // 2 + _CENTRE_JITTER * side * wave(2 * np.pi * start) + radii * wave(2 * np.pi * angles)
        coordinates = np.clip(coordinates, 0, side - 1).reshape(radius_count * angle_count, -1)
        lower = coordinates.astype(np.int32)
        fractions = (coordinates - lower).astype(np.float32)
        return np.stack([lower, np.minimum(lower + 1, side - 1)], 1), np.stack([1 - fractions, fractions], 1)

    (rows, row_weights), (cols, column_weights) = map(interpolate_axis, window, (np.sin, np.cos), strict=True)
    pixels = (rows * window[1])[:, None] + cols[:, :, None]
    weights = (row_weights / (radial_samples * angular_samples))[:, None] * column_weights[:, :, None]
    row_starts = np.arange(0, pixels.size + 1, pixels[0].size, dtype=np.int32)
    matrix = sparse.csr_array((weights.ravel(), pixels.ravel(), row_starts), (math.prod(shape), math.prod(window)))
    matrix.sum_duplicates()
    return matrix


@functools.lru_cache(4)
def get_polar_matrix(window: Shape, shape: Shape) -> sparse.csr_array:
    """Return the map from a window's pixels to the cells of all views."""
    return sparse.vstack(list(map_in_threads(functools.partial(_make_view_matrix, window, shape), range(_VIEW_COUNT))))


def compute_views(graph: Graph, windows: Float[np.ndarray, "n rows cols"]) -> Float[np.ndarray, "n views radii angles"]:
    shape = compute_polar_shape(graph)
    cells = (
        get_polar_matrix(windows.shape[1:], shape) @ windows.astype(np.float32, copy=False).reshape(len(windows), -1).T
    )
    return cells.T.reshape(len(windows), -1, *shape)


def sample_views(graph: Graph, regions: Regions, pixel_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield a random subset of all the regions' views, with about `pixel_count` pixels in all."""
    view_count = max(1, pixel_count // math.prod(compute_polar_shape(graph)))
    masks = np.random.default_rng(seed).permutation(len(regions) * _VIEW_COUNT).reshape(-1, _VIEW_COUNT) < view_count
    for region, mask in zip(regions[masks.any(1)], masks[masks.any(1)], strict=True):
        yield from compute_views(graph, region[None])[0, mask]
