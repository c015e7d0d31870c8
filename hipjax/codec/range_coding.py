"""Integers into and out of a range coder.

Encoding and decoding run the same code, over a `SymbolEncoder` and a `SymbolDecoder`. Each `code_*` method takes the
values when encoding, or None when decoding, and returns the values in both cases.
"""

import abc
from collections.abc import Callable
from typing import override

import constriction
import numpy as np
from jaxtyping import Integer
from numpy.typing import ArrayLike

from hipjax.codec import tables
from hipjax.codec.tables import EntropyModel, Indices

type Integers = Integer[np.ndarray, " symbols"]

_UNIFORM_MODEL = constriction.stream.model.Uniform()
_HEAVIEST_SHAPE = len(tables.DEGREES_OF_FREEDOM) - 1
_CHUNK_BITS = 16  # the range coder takes fewer than 24 bits at once
_BIT_LENGTH_COUNT = 64


class SymbolCoder(abc.ABC):
    """One range coder, in either direction."""

    @abc.abstractmethod
    def _code_uniform(self, values: Integers | None, sizes: Integers) -> Integers:
        """Code `0 <= values < sizes`, where each size is at least 2."""

    @abc.abstractmethod
    def _code_run(self, symbols: Integers, model: EntropyModel) -> None:
        """Encode `symbols`, or decode into that array."""

    def _code_low_bits(self, values: Integers | None, bit_counts: Integers) -> Integers:
        low_bits = np.zeros(len(bit_counts), np.int64)
        for shift in range(0, bit_counts.max(initial=0), _CHUNK_BITS):
            indices = np.flatnonzero(bit_counts > shift)
            sizes = 1 << np.minimum(bit_counts[indices] - shift, _CHUNK_BITS).astype(np.int32)
            chunk = self._code_uniform(None if values is None else (values[indices] >> shift) & (sizes - 1), sizes)
            low_bits[indices] |= chunk.astype(np.int64) << shift
        return low_bits

    def code_unsigned(self, values: ArrayLike | None, count: int) -> Integers:
        """Code `count` non-negative integers of any magnitude: first their bit lengths, then their bits."""
        positive = None if values is None else np.asarray(values, np.int64) + 1
        sizes = np.full(count, _BIT_LENGTH_COUNT, np.int32)
        bit_lengths = self._code_uniform(None if positive is None else np.frexp(positive)[1] - 1, sizes)
        return (1 << bit_lengths.astype(np.int64)) + self._code_low_bits(positive, bit_lengths) - 1

    def code_by_key(
        self, symbols: Integers | None, keys: Indices, get_model: Callable[[int], EntropyModel]
    ) -> Integers:
        """Code non-negative `symbols`, each under `get_model(key)`. Symbols that share a key form one fast run."""
        order, counts = np.argsort(keys.astype(np.uint16, copy=False), kind="stable"), np.bincount(keys)
        sorted_symbols = np.empty(len(keys), np.int32) if symbols is None else symbols.astype(np.int32)[order]
        used_keys, start = np.flatnonzero(counts), 0
        for key, count in zip(used_keys.tolist(), counts[used_keys].tolist(), strict=True):
            self._code_run(sorted_symbols[start : start + count], get_model(key))
            start += count
        coded = np.empty(len(keys), np.int64)
        coded[order] = sorted_symbols
        return coded

    def code_with_tables(
        self, values: Integers | None, widths: Indices, shapes: int | Indices, centres: int | Indices
    ) -> Integers:
        """Code signed integers, each with the table that its width, shape and centre select."""
        octave = tables.WIDTHS_PER_OCTAVE
        bypass_bits = np.maximum(widths - (tables.WIDTH_COUNT - octave), 0) // octave
        widths, rounding = widths - bypass_bits * octave, (1 << bypass_bits) >> 1
        escapes, high_bits = tables.ESCAPE_SYMBOLS[widths], None
        if values is not None:
            values = values + rounding
            high_bits = values >> bypass_bits
        symbols = None if high_bits is None else np.clip(high_bits, -escapes, escapes) + escapes
        table_indices = tables.compute_table_indices(widths, shapes, centres)
        coded = self.code_by_key(symbols, table_indices, tables.get_entropy_model) - escapes
        if len(escaped := np.flatnonzero(np.abs(coded) == escapes)):
            excess = None if high_bits is None else np.abs(high_bits[escaped]) - escapes[escaped]
            coded[escaped] += np.sign(coded[escaped]) * self.code_unsigned(excess, len(escaped))
        if not bypass_bits.any():
            return coded
        return (coded << bypass_bits) + self._code_low_bits(values, bypass_bits) - rounding

    def code_signed(self, values: ArrayLike | None, count: int) -> Integers:
        """Code `count` integers about zero with one table, which the encoder selects. All zeros cost one symbol."""
        if not count:
            return np.zeros(0, np.int64)
        integers, selector = None, None
        if values is not None:
            integers = np.asarray(values, np.int64)
            selector = np.array([find_best_width(integers)[0] // 2 + 1 if integers.any() else 0])
        max_width = tables.WIDTH_COUNT + tables.WIDTHS_PER_OCTAVE * tables.MAX_BYPASS_BITS
        width = 2 * (int(self._code_uniform(selector, np.array([max_width // 2 + 1], np.int32))[0]) - 1)
        if width < 0:
            return np.zeros(count, np.int64)
        return self.code_with_tables(integers, np.full(count, width), _HEAVIEST_SHAPE, 0)


def find_best_width(values: Integers) -> tuple[int, float]:
    """Return the width at which `SymbolCoder.code_signed` codes `values` best, and their approximate size in bits."""
    magnitudes, counts = np.unique(np.abs(values), return_counts=True)
    widths = np.arange(0, tables.convert_variance_to_width(np.array([magnitudes[-1] ** 2 + 1.0]))[0] + 1, 2)
    variances = tables.convert_width_to_variance(widths)[:, None]
    upper, lower = (tables.compute_cdf(edge - magnitudes, variances, _HEAVIEST_SHAPE) for edge in (0.5, -0.5))
    probabilities: np.ndarray = (upper - lower).clip(2.0**-40)
    bit_counts = -np.log2(probabilities) @ counts
    return int(widths[bit_counts.argmin()]), float(bit_counts.min())


class SymbolEncoder(SymbolCoder):
    def __init__(self) -> None:
        self._encoder = constriction.stream.queue.RangeEncoder()

    @override
    def _code_uniform(self, values: Integers | None, sizes: Integers) -> Integers:
        assert values is not None
        self._encoder.encode(values.astype(np.int32), _UNIFORM_MODEL, sizes)
        return values

    @override
    def _code_run(self, symbols: Integers, model: EntropyModel) -> None:
        self._encoder.encode(symbols, model)

    def to_bytes(self) -> bytes:
        return self._encoder.get_compressed().astype("<u4").tobytes()


class SymbolDecoder(SymbolCoder):
    def __init__(self, data: bytes | memoryview) -> None:
        self._decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(data, "<u4").astype(np.uint32))

    @override
    def _code_uniform(self, values: Integers | None, sizes: Integers) -> Integers:
        return self._decoder.decode(_UNIFORM_MODEL, sizes)

    @override
    def _code_run(self, symbols: Integers, model: EntropyModel) -> None:
        symbols[:] = self._decoder.decode(model, len(symbols))
