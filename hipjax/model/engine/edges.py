"""Which nodes of a forest are complete, which are absent, and which lack some bands.

A node on an image's last row or column has only the bands that are long enough to reach it, and its evidence is the
marginal over those. Such *edge nodes* are few, so the engine takes them apart from the complete ones, in groups that
share their bands and their child position. All of this depends only on shapes, and runs in NumPy.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hipjax._utils.numerics import AnyArray, pad_last_axes
from hipjax.model.engine.geometry import arrange_as_trees, get_tree_side
from hipjax.model.graph import Graph
from hipjax.wavelets.bands import compute_band_length, get_axis_filters

# A chunk has 16, 64, 256, ... groups per level, so that all image sizes share a few programs.
_MIN_GROUP_COUNT, _GROUP_COUNT_RATIO = 16, 4
_GROUP_TREE_FRACTION = 1 / 32  # a group holds one row of nodes from this fraction of the trees


class EdgeGroups(NamedTuple):
    indices: Int[AnyArray, "groups n"]  # into the flattened (nodes, trees); −1 in unused slots
    present: Bool[AnyArray, "groups leaves"]


class LevelLayout(NamedTuple):
    weights: Float[AnyArray, "nodes trees"]  # 1 at the complete nodes, else 0; with `Graph.padding`, their overlap
    edges: EdgeGroups | None


def _compute_node_extents(graph: Graph, level: int, tree_extents: np.ndarray) -> Int[np.ndarray, "2 nodes trees"]:
    cell, side = 2 ** graph.depths[level], get_tree_side(graph, level)
    return np.clip(tree_extents.T[:, None] - cell * arrange_as_trees(np.indices((side, side)), side), 0, cell)


@functools.lru_cache(64)
def _classify_extents(graph: Graph, level: int, axis: int) -> tuple[Bool[np.ndarray, "classes leaves"], np.ndarray]:
    """Return the sets of bands that a node can have along one axis, and the set's index for each extent in pixels."""
    filters = [get_axis_filters(band, axis) for band in graph.leaves(level)]
    extents = range(2 ** graph.depths[level] + 1)
    present = [[compute_band_length(names, extent) > 0 for names in filters] for extent in extents]
    return np.unique(present, axis=0, return_inverse=True)


def _find_edge_nodes(graph: Graph, level: int, extents: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the flat indices and the bands of each set of edge nodes that share bands and child position."""
    if not graph.leaves(level):
        return []
    (row_bands, row_classes), (column_bands, column_classes) = (
        _classify_extents(graph, level, axis) for axis in (0, 1)
    )
    rows, columns = row_classes[extents[0]].ravel(), column_classes[extents[1]].ravel()
    is_complete = row_bands.all(1)[rows] & column_bands.all(1)[columns]
    indices = np.flatnonzero(extents.all(0).ravel() & ~is_complete)
    children = indices * min(extents.shape[1], 4) // len(rows)
    keys = (rows[indices] * len(column_bands) + columns[indices]) * 4 + children
    sets = [indices[keys == key] for key in np.unique(keys)]
    return [(members, row_bands[rows[members[0]]] & column_bands[columns[members[0]]]) for members in sets]


def _pack_groups(sets: list[tuple[np.ndarray, np.ndarray]], group_size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (np.asarray(pad_last_axes(indices[start : start + group_size], (group_size,), -1)), present)
        for indices, present in sets
        for start in range(0, len(indices), group_size)
    ]


def build_layout(
    graph: Graph, tree_extents: Int[np.ndarray, "trees 2"], min_group_count: int | None = None
) -> list[LevelLayout]:
    """Return each level's complete nodes and edge groups, for trees with these pixel extents inside their images.

    Args:
        graph: The graph.
        tree_extents: Zero for a tree that is only padding.
        min_group_count: None gives the smallest arrays. A number gives arrays from a short list of shapes, with at
            least this many groups; 0 allows none.
    """
    weights, groups, group_sizes = [], [], []
    for level, depth in enumerate(graph.depths):
        extents = _compute_node_extents(graph, level, tree_extents)
        overlap = extents.prod(0) / 4**depth
        sets = _find_edge_nodes(graph, level, extents) if graph.padding == "none" else []
        weights.append((overlap > 0 if graph.padding == "none" else overlap).astype(np.float32))
        for indices, _ in sets:
            weights[level].flat[indices] = 0
        fixed_size = get_tree_side(graph, level) * int(np.ceil(len(tree_extents) * _GROUP_TREE_FRACTION))
        group_sizes.append(max([1, *(len(x) for x, _ in sets)]) if min_group_count is None else fixed_size)
        groups.append(_pack_groups(sets, group_sizes[level]))

    needed_count = max(min_group_count or 0, *map(len, groups))
    if min_group_count is not None and needed_count:
        group_count = _MIN_GROUP_COUNT
        while group_count < needed_count:
            group_count *= _GROUP_COUNT_RATIO
        for level in (level for level in range(len(groups)) if graph.leaves(level)):
            unused = np.full(group_sizes[level], -1), np.ones(len(graph.leaves(level)), bool)
            groups[level] += [unused] * (group_count - len(groups[level]))

    def stack_groups(level_groups: list[tuple[np.ndarray, np.ndarray]]) -> EdgeGroups:
        return EdgeGroups(np.array([x for x, _ in level_groups], np.int32), np.array([x for _, x in level_groups]))

    return [LevelLayout(x, stack_groups(y) if y else None) for x, y in zip(weights, groups, strict=True)]
