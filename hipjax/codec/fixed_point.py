"""Arithmetic that gives the same bits on every machine.

One differing bit in a probability desynchronises a range decoder, so everything that feeds the coder obeys two rules.
A reduction or matrix product takes only integers whose total stays below 2^53, which float64 adds exactly in any
order. Every other step is one NumPy call of +, −, ×, ÷, √ or rounding, which IEEE 754 defines to the last bit. XLA
may fuse and reorder such steps, so the codec does not use it.
"""

import math

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

TICKS = 256  # base-2 logarithms are fixed-point numbers, in ticks of 1 / TICKS
LOG2_E = 1.4426950408889634
MAX_WEIGHT = 2**15


def _tabulate_exp2() -> Float[np.ndarray, " ticks"]:
    root = 2.0
    for _ in range(TICKS.bit_length() - 1):
        root = math.sqrt(root)
    return np.array([math.prod([root] * count, start=1.0) for count in range(TICKS)])


_EXP2_TABLE = _tabulate_exp2()


def compute_exp2(ticks: ArrayLike) -> Float[np.ndarray, "..."]:
    """Return `2^(ticks / TICKS)`, with `ticks` rounded to the nearest integer."""
    exponent, fraction = np.divmod(np.rint(np.clip(ticks, -500 * TICKS, 500 * TICKS)).astype(np.int32), TICKS)
    return np.ldexp(_EXP2_TABLE[fraction], exponent)


def compute_log2(values: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Return the inverse of `compute_exp2`, rounded down to a tick."""
    mantissa, exponent = np.frexp(values)
    return (exponent - 1.0) * TICKS + np.searchsorted(_EXP2_TABLE, 2 * mantissa, "right") - 1


def quantise_weights(weights: Float[np.ndarray, "*rest values nodes"]) -> Float[np.ndarray, "*rest values nodes"]:
    """Rescale each node's positive `weights` to integers from 1 to about `MAX_WEIGHT`."""
    scaled = weights * (MAX_WEIGHT / weights.max(-2, keepdims=True))
    return np.ceil(scaled, out=scaled)
