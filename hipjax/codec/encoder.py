"""The encoder's decisions: the grey-level table, the quantiser step for an RMS target, and the smallest stream."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hipjax.codec import level_mapping
from hipjax.codec.distortion import predict_step
from hipjax.codec.level_mapping import LevelMapping
from hipjax.codec.pyramid import Pixels
from hipjax.codec.sections import MAX_STEP, encode_sections
from hipjax.codec.stages import Kernel
from hipjax.codec.stream import Method, Stream, compute_pixel_checksum

_MIN_RMS_RATIO = 0.992  # the search stops between this fraction of the target and the target
_AIM_RMS_RATIO = (1 + _MIN_RMS_RATIO) / 2
_MAX_SEARCH_STEPS = 10
# Above this size, the search starts on every `_STRIP_INTERVAL`-th strip of rows.
_MIN_SUBSAMPLED_PIXEL_COUNT, _STRIP_ROW_COUNT, _STRIP_INTERVAL = 2**21, 64, 8


class _SearchResult(NamedTuple):
    streams: list[Stream]  # those that meet the target
    step: float  # the last one tried
    slope: float  # of ln(RMS error) against ln(step)


def _compute_rms_error(image: np.ndarray, decoded: np.ndarray) -> float:
    strips = zip(level_mapping.split_into_strips(image), level_mapping.split_into_strips(decoded), strict=True)
    total = sum(np.square(np.subtract(a, b, dtype=np.int64, casting="unsafe")).sum() for a, b in strips)
    return math.sqrt(total / image.size)


class ImageEncoder:
    """Encodes one image of integers that span at most 16 bits."""

    def __init__(self, image: np.ndarray, kernel: Kernel) -> None:
        self._image, self._kernel, self._minimum = image, kernel, image.min()
        self._relative = np.subtract(image, self._minimum, dtype=np.uint16, casting="unsafe")
        self._margin_value, self._box = level_mapping.find_margin(self._relative)

    def _make_stream(self, method: Method, decoded: np.ndarray, sections: list[bytes]) -> Stream:
        checksum = compute_pixel_checksum(decoded)
        return Stream(method, self._image.dtype, self._image.shape, self._kernel.digest, checksum, b"", sections)

    def _encode_at_step(self, levels: Int[np.ndarray, " levels"], indices: Pixels, step: float) -> tuple[Stream, float]:
        """Return a stream and, if `step` is positive, its RMS error."""
        mapping = LevelMapping(int(self._minimum), self._margin_value, self._box, levels)
        sections, decoded = encode_sections(self._kernel, mapping, indices, step)
        decoded = mapping.build_image(decoded, self._image.shape, self._image.dtype)
        error = _compute_rms_error(self._image, decoded) if step else 0.0
        return self._make_stream(Method.CODED, decoded, sections), error

    def _estimate_step(self, rms: float) -> tuple[float, float]:
        """Return an initial step and slope."""
        strip_indices = np.arange(len(self._image)) // _STRIP_ROW_COUNT
        rows = np.flatnonzero(strip_indices % _STRIP_INTERVAL == _STRIP_INTERVAL // 2)
        if self._image.size > _MIN_SUBSAMPLED_PIXEL_COUNT and len(rows):
            streams, step, slope = ImageEncoder(self._image[rows], self._kernel)._search_step(rms)
            if streams and step < MAX_STEP:
                return step, slope
        return predict_step(self._relative[self._box], self._kernel.depth, _AIM_RMS_RATIO * rms, self._image.size)

    def _search_step(self, rms: float) -> _SearchResult:
        """Search for the step that gives `rms`, by the secant method on log scales, safeguarded by bisection."""
        step, slope = self._estimate_step(rms)
        levels, indices = np.arange(int(self._relative.max()) + 1), self._relative[self._box].astype(np.int32)
        streams, previous = [], None
        lower, step, upper = 0.25, min(max(step, 0.5), MAX_STEP), 2.0 * MAX_STEP
        for _ in range(_MAX_SEARCH_STEPS):
            stream, error = self._encode_at_step(levels, indices, step)
            if error <= rms:
                streams.append(stream)
                lower = step
            else:
                upper = step
            if _MIN_RMS_RATIO * rms <= error <= rms or lower >= MAX_STEP or upper < 1.002 * lower:
                break
            log_ratio = math.log(max(error / rms, 0.1) / _AIM_RMS_RATIO)
            if previous:
                slope = min(max((log_ratio - previous[1]) / math.log(step / previous[0]), 0.1), 10)
            previous, step = (step, log_ratio), min(step * math.exp(-log_ratio / slope), MAX_STEP)
            if not lower < step < upper:
                step = math.sqrt(lower * upper)
        return _SearchResult(streams, step, slope)

    def encode(self, max_error: int, rms: float) -> Stream:
        """Return the smallest stream found within the bound. At most one of `max_error` and `rms` is positive."""
        cropped = self._relative[self._box]
        levels, lookup_table = level_mapping.select_levels(cropped, min(max_error, level_mapping.MAX_LEVEL_COUNT))
        streams = self._search_step(rms).streams if rms else []
        # Below the gap between grey levels, lossless coding can be the cheaper way to meet `rms`.
        if not streams or len(levels) < 3 or rms < np.median(np.diff(levels)) / 2:
            streams.append(self._encode_at_step(levels, lookup_table.astype(np.int32)[cropped], 0)[0])
        streams.append(self._make_stream(Method.UNCOMPRESSED, self._image, [self._image.tobytes()]))
        return min(streams, key=lambda stream: sum(4 + len(section) for section in stream.sections))
