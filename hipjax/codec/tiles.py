"""Tiles of whole trees. Each has its own range coder and messages, so that tiles run in parallel."""

import functools
import itertools

import numpy as np
from jaxtyping import Bool, Int

from hipjax.codec import mixture
from hipjax.codec.levels import Coordinates, Level
from hipjax.codec.posteriors import LabelPosteriors, Selection
from hipjax.codec.quantisers import Quantiser
from hipjax.codec.range_coding import SymbolCoder, SymbolEncoder
from hipjax.codec.stages import DETAILS, Kernel

_TILE_ROW_COUNT, _TILE_PIXEL_COUNT = 256, 2**17


def compute_layout(shape: tuple[int, int], depth: int) -> list[tuple[range, range]]:
    """Return each tile's rows and columns of trees, in raster order."""
    row_count, column_count = (-(-side >> depth) for side in shape)
    max_tree_count = max(1, _TILE_PIXEL_COUNT >> 2 * depth)
    max_width = min(column_count, max(1, max_tree_count // min(row_count, max(1, _TILE_ROW_COUNT >> depth))))

    def split_evenly(length: int, max_length: int) -> list[range]:
        count = -(-length // max_length)
        return [range(length * index // count, length * (index + 1) // count) for index in range(count)]

    row_spans = split_evenly(row_count, max(1, max_tree_count // max_width))
    return list(itertools.product(row_spans, split_evenly(column_count, max_width)))


@functools.lru_cache(64)
def _compute_coordinates(row_count: int, column_count: int, depth: int) -> Int[np.ndarray, "2 siblings parents"]:
    """Return the row and column of every node that lies `depth` levels below a grid of roots."""
    if not depth:
        return np.indices((row_count, column_count)).reshape(2, 1, -1)
    parents = _compute_coordinates(row_count, column_count, depth - 1)
    return 2 * parents.reshape(2, 1, -1) + np.indices((2, 2)).reshape(2, 4, 1)


def _convert_to_selection(mask: Bool[np.ndarray, " nodes"]) -> Selection:
    return slice(None) if mask.all() else np.flatnonzero(mask)


class Tile:
    """The coding state of one tile, which advances by one level with each call of `code_level`."""

    def __init__(self, kernel: Kernel, tree_spans: tuple[range, range], coder: SymbolCoder) -> None:
        self._tree_spans, self._coder, self._depth = tree_spans, coder, 0
        self._is_encoding = isinstance(coder, SymbolEncoder)
        self._posteriors = [LabelPosteriors(stages, len(tree_spans[0]) * len(tree_spans[1])) for stages in kernel.trees]
        if len(kernel.trees[0]) > kernel.depth:  # the root has labels and no bands
            self._advance_level()

    def _advance_level(self) -> None:
        for posteriors in self._posteriors:
            posteriors.advance_level()

    def _code_flat_nodes(self, level: Level, rows: Coordinates, cols: Coordinates, quantisers: list[Quantiser]) -> None:
        """Where the low-pass band is flat, the details nearly always are too. They bypass the model."""
        details = level.read_details(rows, cols)
        for band, mask, quantiser in zip(details, level.compute_presence(rows, cols), quantisers, strict=True):
            if count := int(mask.sum()):
                band[mask] = quantiser.code_unpredicted(self._coder, band[mask] if self._is_encoding else None, count)
        level.write_details(rows, cols, details)

    def code_level(self, level: Level, band_models: list[list[mixture.BandModel]], quantisers: list[Quantiser]) -> None:
        """Code the tile's part of the next level, and store the decoded details in `level`."""
        if self._depth:
            self._advance_level()
        bounds = (np.array([[span.start, span.stop] for span in self._tree_spans]) << self._depth) - [0, 1]
        rows, cols = _compute_coordinates(*map(len, self._tree_spans), self._depth) + bounds[:, :1, None]
        is_modelled = (rows < level.low_pass.shape[0]) & (cols < level.low_pass.shape[1])
        rows, cols = rows[is_modelled], cols[is_modelled]
        context, is_flat = level.compute_context(rows, cols)
        self._code_flat_nodes(level, rows[is_flat], cols[is_flat], quantisers)
        is_modelled[is_modelled.copy()], selection = ~is_flat, _convert_to_selection(~is_flat)
        passes = (np.split(x[..., selection], is_modelled.sum(1).cumsum()[:-1], -1) for x in (rows, cols, context))
        for child, (rows, cols, context) in enumerate(zip(*passes, strict=True)):
            if not len(rows):
                continue
            parents, is_present = _convert_to_selection(is_modelled[child]), level.compute_presence(rows, cols)
            inputs = level.gather_inputs(rows, cols, context, child, bounds)
            details = level.read_details(rows, cols) if self._is_encoding else None
            for posteriors, bands in zip(self._posteriors, band_models, strict=True):
                prior = posteriors.predict_states(child, parents)
                evidence = mixture.code_nodes(self._coder, bands, child, prior, inputs, is_present, details)
                posteriors.add_evidence(child, parents, evidence)
            level.write_details(rows, cols, inputs[-len(DETAILS) :])
        self._depth += 1
        self._posteriors = [x for x in self._posteriors if x.has_finer_level]  # frees the messages after the last level
