"""The bank of fixed distributions that every symbol is coded with: Student's t, discretised to integers.

A table is selected by a width, a shape and a centre. Student's t is the marginal of a Gaussian whose scale is
uncertain, and with even degrees of freedom its distribution function needs nothing beyond a square root.
"""

import functools
import math
from typing import Any

import constriction
import numpy as np
from jaxtyping import Float, Int, Integer

type Indices = Integer[np.ndarray, " symbols"]
type EntropyModel = Any  # constriction has no type stubs

DEGREES_OF_FREEDOM = (48, 16, 8, 4, 2)  # of each shape, lightest tails first
CENTRE_COUNT = 3  # 0, ¼ and ½
WIDTHS_PER_OCTAVE = 8  # of σ
WIDTH_COUNT = 104  # from σ = 2^−8 to 2^5; the low bits of wider symbols bypass the tables
MAX_BYPASS_BITS = 23
# The leading bits of a float32 are a logarithm that is exact and almost evenly spaced.
_MANTISSA_SHIFT, _WIDTH_BIAS = 21, (127 - 16) * 4
_MAX_TABULATED_SYMBOL = 8  # in `get_code_lengths`


def convert_variance_to_width(variance: Float[np.ndarray, " symbols"]) -> Indices:
    """Return each variance's width index, which may exceed `WIDTH_COUNT`."""
    width = (variance.astype(np.float32).view(np.int32) >> _MANTISSA_SHIFT) - _WIDTH_BIAS
    return np.clip(width, 0, WIDTH_COUNT + WIDTHS_PER_OCTAVE * MAX_BYPASS_BITS - 1, out=width)


def convert_width_to_variance(width: int | Indices) -> Float[np.ndarray, "..."]:
    """Return the midpoint of the variances that have this width index."""
    bits = (2 * (width + _WIDTH_BIAS) + 1) << (_MANTISSA_SHIFT - 1)
    return np.array(bits, np.int32).view(np.float32).astype(float)


# Per width, the magnitude of the table's two end symbols. Larger values are coded as that symbol and an excess.
ESCAPE_SYMBOLS = np.ceil(7 * np.sqrt(convert_width_to_variance(np.arange(WIDTH_COUNT)))).astype(np.int32) + 3


def compute_cdf(
    x: Float[np.ndarray, "..."], variance: float | Float[np.ndarray, "..."], shape: int
) -> Float[np.ndarray, "..."]:
    """Return the distribution function of the Student's t whose Gaussians have this geometric mean `variance`."""
    degrees = DEGREES_OF_FREEDOM[shape]
    x = x / (np.sqrt(variance) * (1 - 0.5 / degrees))
    ratio = degrees / (degrees + x * x)
    series = np.ones_like(x)
    for term in range(degrees // 2 - 1, 0, -1):
        series = 1 + series * ratio * (1 - 0.5 / term)
    return 0.5 + 0.5 * x * np.sqrt(ratio) / math.sqrt(degrees) * series


def compute_table_indices(widths: Indices, shapes: int | Indices, centres: int | Indices) -> Indices:
    return ((widths * len(DEGREES_OF_FREEDOM) + shapes) * CENTRE_COUNT + centres).astype(np.uint16)


def make_categorical_model(weights: Float[np.ndarray, " symbols"]) -> EntropyModel:
    """Return the range coder's model for integer-valued `weights`."""
    return constriction.stream.model.Categorical(weights, perfect=False)


@functools.cache
def get_entropy_model(table_index: int) -> EntropyModel:
    """Return the range coder's model for one table, over the symbols between its two escape symbols inclusive."""
    width, remainder = divmod(table_index, len(DEGREES_OF_FREEDOM) * CENTRE_COUNT)
    shape, centre = divmod(remainder, CENTRE_COUNT)
    edges = np.arange(-ESCAPE_SYMBOLS[width], ESCAPE_SYMBOLS[width]) + 0.5 - centre / 4
    probabilities = np.diff(compute_cdf(edges, convert_width_to_variance(width), shape), prepend=0, append=1)
    return make_categorical_model(np.maximum(np.rint(probabilities * 2**24), 1))


@functools.cache
def _tabulate_code_lengths() -> Float[np.ndarray, "widths shapes centres symbols"]:
    edges = np.arange(-_MAX_TABULATED_SYMBOL, _MAX_TABULATED_SYMBOL + 2) - 0.5 - np.arange(CENTRE_COUNT)[:, None] / 4
    variances = convert_width_to_variance(np.arange(WIDTH_COUNT))[:, None, None]
    probabilities = [np.diff(compute_cdf(edges, variances, shape)) for shape in range(len(DEGREES_OF_FREEDOM))]
    return -np.log2(np.maximum(np.stack(probabilities, axis=1), 2.0**-24)).astype(np.float32)


def get_code_lengths(
    symbols: Int[np.ndarray, "... symbols"], widths: Indices, shapes: Indices, centre: int
) -> Float[np.ndarray, "... symbols"]:
    """Return code lengths in bits, for rate-distortion decisions. Large symbols are clipped: neighbours cost alike."""
    limit = _MAX_TABULATED_SYMBOL
    table_indices = compute_table_indices(np.minimum(widths, WIDTH_COUNT - 1), shapes, centre).astype(np.intp)
    return _tabulate_code_lengths().take(table_indices * (2 * limit + 1) + np.clip(symbols, -limit, limit) + limit)
