"""Cycle spinning: the shifts of the trees that a result is averaged over."""

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from hipjax.restoration.arguments import check_integer

_MAX_SHIFT_COUNT = 1024


def compute_offsets(count: int, block: int, is_shifted: ArrayLike = True) -> Int[np.ndarray, "count 2"]:
    """Return up to `count` distinct shifts within a block, along the axes where `is_shifted`.

    Every four consecutive ones cover all phases of the finest level, every sixteen those of the next, and so on.
    """
    check_integer(count, "shifts", 1, _MAX_SHIFT_COUNT)
    digits = np.arange(min(count, block**2))[:, None] >> 2 * np.arange(block.bit_length() - 1) & 3
    phases = np.array([[0, 0], [1, 1], [0, 1], [1, 0]])[np.bitwise_xor.accumulate(digits, axis=1)]
    offsets = (phases << np.arange(digits.shape[1])[:, None]).sum(1) * np.asarray(is_shifted)
    return offsets[np.sort(np.unique(offsets, axis=0, return_index=True)[1])]
