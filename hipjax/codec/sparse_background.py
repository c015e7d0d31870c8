"""Background in which the scanner clipped its noise: isolated non-zero pixels on a constant field.

A wavelet would spread each such pixel over many coefficients. These blocks are coded as pixels with adaptive tables,
and the transform then sees them as constant. All blocks are processed as one vector, pixel by pixel.
"""

import itertools

import numpy as np
from jaxtyping import Int

from hipjax.codec import fixed_point, tables
from hipjax.codec.pyramid import Pixels
from hipjax.codec.range_coding import SymbolCoder

_BLOCK_SIDE = 16
_SYMBOL_COUNT = 256  # a block with a pixel this far from the background is left to the transform
_MIN_BLOCK_COUNT = 16
_ACTIVITY_BIN_COUNT = 33  # bins of a block's sum, in half octaves; 0 marks a block that is not sparse
_NEIGHBOUR_WEIGHTS = {(0, -1): 3, (-1, 0): 3, (-1, -1): 1, (-1, 1): 1, (0, -2): 1, (-2, 0): 1}
_BLOCK_MEAN_WEIGHT = 14  # the mean also replaces neighbours outside the block
_CONTEXT_COUNT = 40
_TABLE_UPDATE_INTERVAL = 8  # pixels


def _view_blocks(image: Pixels) -> Int[np.ndarray, "block_rows block_cols side side"]:
    row_count, column_count = (side // _BLOCK_SIDE for side in image.shape)
    cropped = image[: row_count * _BLOCK_SIDE, : column_count * _BLOCK_SIDE]
    return cropped.reshape(row_count, _BLOCK_SIDE, column_count, _BLOCK_SIDE).swapaxes(1, 2)


def _compute_activity_bins(image: Pixels, background: int) -> Int[np.ndarray, "block_rows block_cols"]:
    blocks = _view_blocks(image)
    is_candidate = (blocks == background).sum((2, 3)) >= _BLOCK_SIDE**2 // 16
    distances = np.abs(blocks[is_candidate] - background)
    sums = distances.sum((1, 2))
    total_variation = sum(np.abs(np.diff(distances, axis=axis)).sum((1, 2)) for axis in (1, 2))
    is_sparse = (sums > 0) & (distances.max((1, 2), initial=0) < _SYMBOL_COUNT) & (sums < total_variation)
    bins = np.zeros(is_candidate.shape, np.int64)
    bins[is_candidate] = is_sparse * np.rint(1 + 2 * np.log2(np.maximum(sums, 1)))
    return bins * (is_sparse.sum() >= _MIN_BLOCK_COUNT)


def _code_distances(
    coder: SymbolCoder, activity_bins: Int[np.ndarray, " blocks"], distances: Int[np.ndarray, "blocks side side"] | None
) -> Int[np.ndarray, "blocks side side"]:
    """Code each pixel's distance from the background, in a context given by its causal neighbours."""
    means = fixed_point.compute_exp2((activity_bins - 1) * fixed_point.TICKS // 2) / _BLOCK_SIDE**2
    padded = np.tile(means, (_BLOCK_SIDE + 2, _BLOCK_SIDE + 3, 1))
    counts = np.tile(fixed_point.compute_exp2(-8 * np.arange(_SYMBOL_COUNT)) / 16, (_CONTEXT_COUNT, 1))
    for step, (row, col) in enumerate(itertools.product(range(_BLOCK_SIDE), repeat=2)):
        if step < _TABLE_UPDATE_INTERVAL or step % _TABLE_UPDATE_INTERVAL == 0:
            models = [tables.make_categorical_model(weights) for weights in np.ceil(counts * 256)]
        neighbour_sum = sum(weight * padded[row + 2 + y, col + 2 + x] for (y, x), weight in _NEIGHBOUR_WEIGHTS.items())
        log_activity = tables.convert_variance_to_width(neighbour_sum + _BLOCK_MEAN_WEIGHT * means)
        contexts = np.clip((log_activity - 50) * 2 // 3, 0, _CONTEXT_COUNT - 1)
        symbols = coder.code_by_key(None if distances is None else distances[:, row, col], contexts, models.__getitem__)
        padded[row + 2, col + 2] = symbols
        counts += np.bincount(contexts * _SYMBOL_COUNT + symbols, minlength=counts.size).reshape(counts.shape)
    return padded[2:, 2:-1].astype(np.int32).transpose(2, 0, 1)


class SparseBackgroundCoder:
    """Encodes the sparse blocks of `image` and fills them with the background in place. Without `image`, decodes them.

    The background is 0 or `max_value`, whichever is more frequent.
    """

    def __init__(self, coder: SymbolCoder, shape: tuple[int, int], max_value: int, image: Pixels | None) -> None:
        is_white = None if image is None else [np.count_nonzero(image == max_value) > np.count_nonzero(image == 0)]
        self._background = max_value * bool(coder.code_unsigned(is_white, 1)[0])
        row_count, column_count = (side // _BLOCK_SIDE for side in shape)
        changes = None if image is None else np.diff(_compute_activity_bins(image, self._background).ravel(), prepend=0)
        bins = np.clip(coder.code_signed(changes, row_count * column_count).cumsum(), 0, _ACTIVITY_BIN_COUNT)
        self._is_sparse, self._distances = bins.reshape(row_count, column_count) > 0, None
        if self._is_sparse.any():
            distances = None if image is None else np.abs(_view_blocks(image)[self._is_sparse] - self._background)
            self._distances = _code_distances(coder, bins[bins > 0], distances)
            if image is not None:
                _view_blocks(image)[self._is_sparse] = self._background

    def insert_blocks(self, image: Pixels) -> Pixels:
        """Write the sparse blocks back into `image`, and return it."""
        if self._distances is not None:
            _view_blocks(image)[self._is_sparse] = np.abs(self._background - self._distances)
        return image
