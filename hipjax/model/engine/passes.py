"""Same-level context: a level is generated in passes, and a node sees the leaves of the earlier ones.

A node's pass depends only on which child it is. Given the labels, the nodes are then conditionally generated in a fixed
order, so the density is normalised for any label tables, and the messages stay exact. The top level has no child
positions, and nothing coarser to keep distant nodes alike, so it is generated node by node in raster order.
"""

import numpy as np
from jaxtyping import Float, Shaped

from hipjax._utils.numerics import AnyArray, get_namespace, pad_last_axes

# The pass of each child position. With four, the second completes a chequerboard, so the last two see all four sides.
CHILD_PASSES = {2: np.array([[0, 1], [1, 0]]), 4: np.array([[0, 2], [3, 1]])}
RASTER_OFFSETS = ((0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0))


def gather_raster_neighbours(
    leaves: Float[AnyArray, "leaves *images y x"], region: tuple[range, range], marker: float
) -> Float[AnyArray, "offsets*leaves+1 *images rows cols"]:
    """Return the leaves at each of `RASTER_OFFSETS`, and a last feature that is `marker` at the first node, else 0.

    A neighbour beyond the grid is replaced by the nearest earlier node. The first node has none, and gets zeros.
    """
    xp, column_count = get_namespace(leaves), leaves.shape[-1]
    rows, columns = np.ix_(*region)
    indices, features = rows * column_count + columns, []
    previous = np.maximum(indices - np.where(columns > 0, 1, column_count), 0)
    flat = leaves.reshape(*leaves.shape[:-2], -1)
    for row, column in RASTER_OFFSETS:
        sources = (rows + row).clip(0) * column_count + (columns + column).clip(0, column_count - 1)
        features.append(xp.where(indices > 0, flat[..., np.where(sources < indices, sources, previous)], 0))
    markers = np.where(indices > 0, 0, marker).astype(leaves.dtype)
    return xp.concatenate([*features, xp.broadcast_to(markers, features[0][:1].shape)])


def count_raster_steps(grid_shape: tuple[int, ...]) -> int:
    """Return the length of the longest chain of `RASTER_OFFSETS` in a grid."""
    return 2 * (grid_shape[0] - 1) + grid_shape[1]


def split_children(grid: Shaped[AnyArray, "*leading y x"]) -> Shaped[AnyArray, "*leading 4 half_y half_x"]:
    """Return the grid of each child position, in raster order. Odd sides are padded with zeros."""
    row_count, column_count = (-(-side // 2) for side in grid.shape[-2:])
    cells = pad_last_axes(grid, (2 * row_count, 2 * column_count))
    cells = cells.reshape(*grid.shape[:-2], row_count, 2, column_count, 2)
    children = get_namespace(grid).moveaxis(cells, (-3, -1), (-4, -3))
    return children.reshape(*grid.shape[:-2], 4, row_count, column_count)


def merge_children(
    children: Shaped[AnyArray, "*leading 4 half_y half_x"], shape: tuple[int, ...]
) -> Shaped[AnyArray, "*leading y x"]:
    """Invert `split_children` for a grid of this shape."""
    *leading, _, row_count, column_count = children.shape
    cells = children.reshape(*leading, 2, 2, row_count, column_count)
    grid = get_namespace(cells).moveaxis(cells, (-4, -3), (-3, -1)).reshape(*leading, 2 * row_count, 2 * column_count)
    return grid[..., : shape[0], : shape[1]]


def mask_leaves(
    leaves: Float[AnyArray, "*leading y x"], region: tuple[range, range], radius: int, pass_count: int
) -> Float[AnyArray, "*leading 4 h w"]:
    """Return, for each child position, the leaves that it may see about a region that starts at an even corner.

    Each copy has a margin of `radius`, with zeros beyond the grid, and is shifted so that its child position comes
    first.
    """
    xp, spans, widths = get_namespace(leaves), [], [(0, 0)] * (leaves.ndim - 2)
    for span, side in zip(region, leaves.shape[-2:], strict=True):
        start, stop = span.start - radius, span.stop + len(span) % 2 + radius
        spans.append(slice(max(start, 0), min(stop, side)))
        widths.append((max(-start, 0), max(stop - side, 0)))
    padded, child_passes = xp.pad(leaves[..., spans[0], spans[1]], widths), CHILD_PASSES[pass_count]
    (height, width), copies = padded.shape[-2:], []
    for (row, column), child_pass in np.ndenumerate(child_passes):
        rows, columns = xp.arange(row, height - 1 + row), xp.arange(column, width - 1 + column)
        is_known = xp.asarray(child_passes < child_pass)[(rows - radius) % 2][:, (columns - radius) % 2]
        copies.append(xp.where(is_known, padded[..., row : height - 1 + row, column : width - 1 + column], 0))
    return xp.stack(copies, axis=-3)
