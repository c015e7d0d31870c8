"""Codes an image of integers level by level, from the coarsest. One routine both encodes and decodes."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from hipjax._utils.threads import map_in_threads, serial_blas
from hipjax.codec import adaptation, mixture, tiles
from hipjax.codec.levels import Level
from hipjax.codec.quantisers import LosslessQuantiser, LossyQuantiser, Quantiser, clip_coefficients
from hipjax.codec.range_coding import SymbolCoder
from hipjax.codec.stages import Kernel
from hipjax.wavelets import lifting
from hipjax.wavelets.lifting import Wavelet

type Pixels = Int[np.ndarray, "rows cols"]


def _code_low_pass(coder: SymbolCoder, low_pass: Pixels | None, shape: tuple[int, int], step: float) -> Pixels:
    """Code each value's difference from its left neighbour or, in the first column, from the one above."""
    differences = None
    if low_pass is not None:
        multiples = np.rint(low_pass / step)
        differences = np.hstack([np.diff(multiples[:, :1], axis=0, prepend=0), np.diff(multiples, axis=1)]).ravel()
    first = coder.code_signed(None if differences is None else differences[:1], 1)
    others = coder.code_signed(None if differences is None else differences[1:], shape[0] * shape[1] - 1)
    coded = np.r_[first, others].reshape(shape)
    coded[:, 0] = coded[:, 0].cumsum()
    return clip_coefficients(np.rint(coded.cumsum(1) * step)).astype(np.int32)


def code_pyramid(
    kernel: Kernel,
    wavelet: Wavelet,
    step: float,
    coders: Sequence[SymbolCoder],
    shape: tuple[int, int],
    image: Pixels | None = None,
) -> Pixels:
    """Encode `image`, or decode one if it is None. Return the decoded image in both cases.

    `step` is the quantiser's step in orthonormal units, or 0 for lossless coding. The first of `coders` takes the side
    information that all tiles share, and there is one more for each tile of `tiles.compute_layout`.
    """
    side_coder, *tile_coders = coders
    shapes, details, gains = [shape], [], [wavelet.band_gains]
    for _ in range(kernel.depth):
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
        gains.append(gains[-1] * gains[0][0])
        if image is not None:
            image, *level_details = lifting.split(image, wavelet)
            details.append(level_details)
    low_pass = _code_low_pass(side_coder, image, shapes[-1], max(1.0, 0.7 * step / gains[-1][1]))
    layout = tiles.compute_layout(shape, kernel.depth)
    tile_states = [tiles.Tile(kernel, spans, coder) for spans, coder in zip(layout, tile_coders, strict=True)]
    input_scales = np.r_[[gains[0][0]] * len(kernel.context_offsets), gains[0][1:]]
    with serial_blas:
        for index in reversed(range(kernel.depth)):
            steps = step / gains[index][1:]
            quantisers: list[Quantiser] = [LossyQuantiser(x) if step else LosslessQuantiser() for x in steps]
            level, fitted = Level(low_pass, shapes[index], kernel.context_offsets, quantisers[0].flat_threshold), None
            if image is not None:
                for view, values in zip(level.get_bands()[1:], details.pop(), strict=True):
                    view[...] = values
                fitted = adaptation.fit_adaptation(kernel, index, level, input_scales, np.maximum(steps, 1))
            log_gains, corrections = adaptation.code_adaptation(side_coder, fitted, len(input_scales))
            models = [
                mixture.build_band_models(stages[index], log_gains, corrections, input_scales, quantisers)
                for stages in kernel.trees
            ]
            code_tile = functools.partial(tiles.Tile.code_level, level=level, band_models=models, quantisers=quantisers)
            list(map_in_threads(code_tile, tile_states))
            low_pass = lifting.merge(level.get_bands(), wavelet)
    return low_pass
