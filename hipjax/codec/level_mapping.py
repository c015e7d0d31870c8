"""The steps before the transform: cropping the constant margin, and the table of grey levels that pixels index."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int, UInt16

from hipjax.codec.range_coding import SymbolCoder, find_best_width
from hipjax.codec.stream import make_corruption_error

MAX_LEVEL_COUNT = 2**16
type RelativePixels = UInt16[np.ndarray, "rows cols"]  # minus the image's minimum
type Box = tuple[slice, slice]


class LevelMapping(NamedTuple):
    """Maps an array of indices to an image. `margin_value` and `levels` are relative to `minimum`."""

    minimum: int
    margin_value: int  # of every pixel outside `box`
    box: Box
    levels: Int[np.ndarray, " levels"]  # the value of each index

    @property
    def shape(self) -> tuple[int, int]:
        return self.box[0].stop - self.box[0].start, self.box[1].stop - self.box[1].start

    def build_image(self, indices: Int[np.ndarray, "y x"], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        values = np.r_[self.levels, self.margin_value].astype(np.uint64) + np.uint64(self.minimum % 2**64)
        values = values.astype(dtype)
        image = np.full(shape, values[-1], dtype)
        image[self.box] = values[:-1][np.clip(indices, 0, len(self.levels) - 1)]
        return image

    def encode(self, coder: SymbolCoder) -> None:
        gaps = np.diff(self.levels)
        median_gap = int(np.median(gaps)) if len(gaps) else 0
        edges = [edge for span in self.box for edge in (span.start, span.stop)]
        fields = [
            *divmod(self.minimum % 2**64, 2**32),
            self.margin_value,
            *edges,
            self.levels[0],
            len(gaps),
            median_gap,
        ]
        coder.code_unsigned(fields, len(fields))
        coder.code_signed(gaps - median_gap, len(gaps))

    @classmethod
    def decode(cls, coder: SymbolCoder, shape: tuple[int, int]) -> Self:
        fields = coder.code_unsigned(None, 10).tolist()
        high_word, low_word, margin_value, top, bottom, left, right, first_level, gap_count, median_gap = fields
        if not (0 <= top < bottom <= shape[0] and 0 <= left < right <= shape[1] and 0 <= gap_count < MAX_LEVEL_COUNT):
            raise make_corruption_error(f"its crop box or level count is invalid for shape {shape}")
        levels = np.cumsum(np.r_[first_level, coder.code_signed(None, gap_count) + median_gap])
        return cls(high_word * 2**32 + low_word, margin_value, (slice(top, bottom), slice(left, right)), levels)


def split_into_strips(image: np.ndarray) -> list[np.ndarray]:
    """Return strips of about a million pixels, for steps that would otherwise convert a whole film to 64 bits."""
    return np.array_split(image, 1 + image.size // 2**20)


def find_margin(pixels: RelativePixels) -> tuple[int, Box]:
    """Return a corner's value, and the smallest box that contains every pixel of another value."""

    def find_span(mask: np.ndarray) -> slice:
        return slice(int(mask.argmax()), len(mask) - int(mask[::-1].argmax())) if mask.any() else slice(0, 1)

    masks = ((value, pixels != value) for value in {int(pixels[0, 0]), int(pixels[-1, -1])})
    candidates = [(value, (find_span(mask.any(1)), find_span(mask.any(0)))) for value, mask in masks]
    return min(candidates, key=lambda candidate: pixels[candidate[1]].size)


def select_levels(pixels: RelativePixels, max_error: int) -> tuple[Int[np.ndarray, " levels"], Int[np.ndarray, " n"]]:
    """Return levels within `max_error` of every pixel, and the lookup table from a pixel's value to its level's index.

    The levels are evenly spaced, unless skipping the unused values saves more bits than listing the others costs.
    """
    histogram = np.sum([np.bincount(x.ravel(), minlength=MAX_LEVEL_COUNT) for x in split_into_strips(pixels)], axis=0)
    used_values, bin_width = np.flatnonzero(histogram), 2 * max_error + 1
    next_starts, bin_starts = np.searchsorted(used_values, used_values + bin_width).tolist(), [0]
    while next_starts[bin_starts[-1]] < len(used_values):
        bin_starts.append(next_starts[bin_starts[-1]])
    if len(bin_starts) > 1:
        levels = (used_values[bin_starts] + used_values[np.array([*bin_starts[1:], 0]) - 1]) // 2
        gaps = np.diff(levels)
        # A level saves bits only to the extent that both its neighbours are farther away than `bin_width`.
        nearest_gaps = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
        saved_bits = np.add.reduceat(histogram[used_values], bin_starts) @ np.log2(nearest_gaps / bin_width)
        if saved_bits > find_best_width(gaps - int(np.median(gaps)))[1]:
            return levels, np.searchsorted(used_values[bin_starts], np.arange(MAX_LEVEL_COUNT), "right") - 1
    first, last = used_values[[0, -1]]
    lookup_table = (np.arange(MAX_LEVEL_COUNT) - first + max_error) // bin_width
    return np.minimum(first + bin_width * np.arange(lookup_table[last] + 1), last), lookup_table
