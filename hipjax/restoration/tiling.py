"""Overlapping tiles, which bound the memory that a large image needs."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hipjax._utils.progress import make_progress_bar

type Window = tuple[slice, slice]

_TILE_STRIDE, _OVERLAP = 576, 64  # a larger tile needs over 32 MiB of buffers, which glibc maps anew in each call


class _Span(NamedTuple):
    indices: slice
    weights: Float[np.ndarray, " side"]


def compute_centre(shape: tuple[int, ...], window: Window = (slice(0, 0), slice(0, 0))) -> Float[np.ndarray, "2"]:
    """Return the position of the image's centre in the coordinates of one of its tiles."""
    return (np.array(shape[:2]) - 1) / 2 - [span.start for span in window]


def get_tile_id(shape: tuple[int, ...], window: Window) -> int:
    """Return the raster index of a tile's first pixel."""
    return int(window[0].start * shape[1] + window[1].start)


def _compute_spans(length: int, alignment: int) -> list[_Span]:
    """Return equal spans, with weights that exclude the outer quarter of an overlap and cross-fade over its middle."""
    overlap = _OVERLAP + -_OVERLAP % alignment
    if length <= _TILE_STRIDE + overlap:
        return [_Span(slice(0, length), np.ones(length, np.float32))]
    count = -(-(length - overlap) // _TILE_STRIDE)
    side = -(-(length - overlap) // (count * alignment)) * alignment + overlap
    starts = np.linspace(0, (length - side) // alignment, count).round().astype(int) * alignment
    positions, total, spans = np.arange(side) + 0.5, np.zeros(length, np.float32), []
    for start in starts:
        distance = np.minimum(positions if start else np.inf, side - positions if start + side < length else np.inf)
        spans.append(_Span(slice(start, start + side), np.clip(2 * distance / overlap - 0.5, 0, 1).astype(np.float32)))
        total[spans[-1].indices] += spans[-1].weights
    return [_Span(indices, weights / total[indices]) for indices, weights in spans]


def blend_tiles(
    compute_tile: Callable[[Window], Float[np.ndarray, "*layers y x"]],
    shape: tuple[int, ...],
    progress: bool,
    alignment: int = 1,
) -> Float[np.ndarray, "*layers rows cols"]:
    """Blend the results of `compute_tile` over tiles of one shape, whose edges are multiples of `alignment`."""
    blended = None
    tiles = list(itertools.product(*(_compute_spans(side, alignment) for side in shape[:2])))
    for rows, cols in make_progress_bar(tiles, "restoring", "tile", progress and len(tiles) > 1):
        tile = compute_tile((rows.indices, cols.indices))
        blended = np.zeros((*tile.shape[:-2], *shape[:2]), tile.dtype) if blended is None else blended
        blended[..., rows.indices, cols.indices] += tile * np.outer(rows.weights, cols.weights)
    assert blended is not None
    return blended
