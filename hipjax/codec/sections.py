"""The range-coded sections of a stream, at one quantiser step: side information first, then one for each tile."""

from collections.abc import Sequence

import numpy as np

from hipjax.codec import tiles
from hipjax.codec.level_mapping import LevelMapping
from hipjax.codec.pyramid import Pixels, code_pyramid
from hipjax.codec.range_coding import SymbolCoder, SymbolDecoder, SymbolEncoder
from hipjax.codec.sparse_background import SparseBackgroundCoder
from hipjax.codec.stages import Kernel
from hipjax.codec.stream import make_corruption_error
from hipjax.wavelets.lifting import FIVE_THREE, NINE_SEVEN

MAX_STEP = 2**17  # grey levels
_STEP_RESOLUTION = 2**-12
_FRACTION_BITS = 4  # of the lossy transform's fixed-point numbers


def _code_indices(
    kernel: Kernel, mapping: LevelMapping, step: float, coders: Sequence[SymbolCoder], indices: Pixels | None = None
) -> Pixels:
    if not step:
        background = SparseBackgroundCoder(coders[0], mapping.shape, len(mapping.levels) - 1, indices)
        return background.insert_blocks(code_pyramid(kernel, FIVE_THREE, 0, coders, mapping.shape, indices))
    scaled = None if indices is None else indices << _FRACTION_BITS
    decoded = code_pyramid(kernel, NINE_SEVEN, step * 2**_FRACTION_BITS, coders, mapping.shape, scaled)
    decoded += 1 << (_FRACTION_BITS - 1)
    decoded >>= _FRACTION_BITS
    return decoded


def encode_sections(kernel: Kernel, mapping: LevelMapping, indices: Pixels, step: float) -> tuple[list[bytes], Pixels]:
    """Return the sections, and the indices that they decode to. A `step` of 0 is lossless."""
    encoders = [SymbolEncoder() for _ in range(1 + len(tiles.compute_layout(mapping.shape, kernel.depth)))]
    mapping.encode(encoders[0])
    step = int(encoders[0].code_unsigned([round(step / _STEP_RESOLUTION)], 1)[0]) * _STEP_RESOLUTION
    decoded = _code_indices(kernel, mapping, step, encoders, indices)
    return [encoder.to_bytes() for encoder in encoders], decoded


def decode_sections(kernel: Kernel, sections: list[bytes], shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Return the image that `sections` hold."""
    side_decoder = SymbolDecoder(sections[0])
    mapping = LevelMapping.decode(side_decoder, shape)
    step = int(side_decoder.code_unsigned(None, 1)[0]) * _STEP_RESOLUTION
    if len(sections) != 1 + len(tiles.compute_layout(mapping.shape, kernel.depth)) or not 0 <= step <= MAX_STEP:
        raise make_corruption_error(f"its tile count or quantiser step is invalid for shape {shape}")
    indices = _code_indices(kernel, mapping, step, [side_decoder, *map(SymbolDecoder, sections[1:])])
    return mapping.build_image(indices, shape, dtype)
