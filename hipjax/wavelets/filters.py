"""Orthogonal two-channel filter banks, and filtering images with them."""

import functools
import math
from typing import Literal, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hipjax._utils.numerics import AnyArray, get_namespace
from hipjax._utils.threads import map_in_threads, serial_blas

Edges = Literal["mirror", "wrap"]

# Table B.1 of Sajda, Spence and Parra (2003): half of the low-pass filter, from the centre outward.
SAJDA_TAPS = (0.492631, 0.060246, -0.060468, 0.004588, 0.002779, 0.000223)
_SAJDA_LENGTH = 32
_SEGMENT_LENGTH = 32
_CACHE_FLOAT_COUNT = 2**18


def _compute_sajda_low_pass() -> Float[np.ndarray, " taps"]:
    """Return taps that round to the printed ones, and are orthogonal to 1e-11 instead of 3e-6."""
    printed = np.sqrt(2) * np.concatenate([SAJDA_TAPS[::-1], SAJDA_TAPS])
    spectrum = np.fft.fft(printed, 256)
    power = np.abs(spectrum) ** 2
    taps = np.fft.ifft(spectrum / np.sqrt((power + np.roll(power, 128)) / 2)).real
    taps = np.roll(taps, (_SAJDA_LENGTH - len(printed)) // 2)[:_SAJDA_LENGTH]
    return (taps + taps[::-1]) / 2


@functools.cache
def get_filter_bank(name: str) -> Float[np.ndarray, "2 taps"]:
    """Return the low-pass and high-pass taps, for `out[k] = Σ_j taps[j] · x[2k + j + 1 − len(taps)/2]`."""
    if name == "sajda":
        low = _compute_sajda_low_pass()
        return np.stack([low, -low * (-1) ** np.arange(len(low))])
    import pywt

    if name not in pywt.wavelist(kind="discrete"):
        raise ValueError(f"unknown wavelet {name!r}: use 'sajda' or an orthogonal PyWavelets name such as 'db4'")
    wavelet = pywt.Wavelet(name)
    bank = np.array([wavelet.dec_lo, wavelet.dec_hi])[:, ::-1]
    # PyWavelets calls 'dmey' orthogonal, though it misses by 2e-3, so test the taps themselves.
    even_lags = np.correlate(bank[0], bank[0], "full")[bank.shape[1] - 1 :: 2]
    if not wavelet.orthogonal or np.abs(even_lags - np.eye(len(even_lags))[0]).max() > 1e-8:
        raise ValueError(f"the wavelet {name!r} is not orthogonal, so the model would not be a density")
    return bank


def is_symmetric(name: str) -> bool:
    """Return whether the bank has the linear phase that mirror edges and rotation tying need."""
    low = get_filter_bank(name)[0]
    return bool(np.allclose(low, low[::-1]))


def extend_indices(indices: Int[np.ndarray, "*shape"], length: int, edges: Edges | None) -> Int[np.ndarray, "*shape"]:
    """Map indices into a signal of this length, wrapping or mirroring those beyond its ends."""
    if edges == "wrap":
        return indices % length
    folded = indices % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded)


def _multiply(left: AnyArray, right: AnyArray) -> AnyArray:
    if get_namespace(left, right) is np:
        return left @ right
    if left.ndim < right.ndim:  # or XLA would transpose the large operand, twice
        left = jnp.broadcast_to(left, (*right.shape[:-2], *left.shape))
    return jnp.matmul(left, right, precision="highest")


@functools.lru_cache(256)
def _build_filter_matrix(
    name: str, edges: Edges | None, length: int, start: int, count: int, dtype: np.dtype
) -> Float[np.ndarray, "length 2 count"]:
    bank, outputs = get_filter_bank(name), np.arange(count)[:, None]
    matrix = np.zeros((length, 2, count))
    inputs = extend_indices(start + 2 * outputs + np.arange(bank.shape[1]), length, edges)
    np.add.at(matrix.swapaxes(1, 2), (inputs, outputs), bank.T)
    return matrix.astype(dtype)


def _cut_segments(
    signal: AnyArray, axis: Literal[-1, -2], name: str, edges: Edges | None, first: int, count: int
) -> tuple[AnyArray, Float[np.ndarray, "window 2 outputs"]]:
    """Return windows of the signal and a matrix, whose product is both filters' outputs at `first + ½ + 2k`.

    Here `k < count`. The axis becomes two, (segment, window). Such banded products are much faster than a convolution.
    """
    xp, length, tap_count = get_namespace(signal), signal.shape[axis], get_filter_bank(name).shape[1]
    start, trailing = first + 1 - tap_count // 2, (slice(None),) * (-1 - axis)
    if length <= 4 * _SEGMENT_LENGTH:  # then one matrix with the edges folded in is cheaper
        return signal[..., None, :, *trailing], _build_filter_matrix(name, edges, length, start, count, signal.dtype)
    segment_count, window = -(-2 * count // _SEGMENT_LENGTH), _SEGMENT_LENGTH + tap_count - 2
    window += 0 if xp is np else -window % _SEGMENT_LENGTH
    stop = start + (segment_count - 1) * _SEGMENT_LENGTH + window
    before, after = (extend_indices(np.arange(*span), length, edges) for span in ((start, 0), (length, stop)))
    pieces = [signal[..., index, *trailing] for index in (before, slice(max(start, 0), stop), after)]
    padded = xp.concatenate(pieces, axis)
    if xp is np:
        windows = xp.lib.stride_tricks.sliding_window_view(padded, window, axis)
        windows = windows[..., ::_SEGMENT_LENGTH, *trailing, :].swapaxes(-1, axis)
    else:
        segments = padded.reshape(*padded.shape[:axis], -1, _SEGMENT_LENGTH, *padded.shape[axis:][1:])
        shifts = range(window // _SEGMENT_LENGTH)
        windows = xp.concatenate([segments[..., k : k + segment_count, :, *trailing] for k in shifts], axis)
    return windows, _build_filter_matrix(name, edges, window, 0, _SEGMENT_LENGTH // 2, signal.dtype)


def _filter_rows(
    bands: Float[AnyArray, "*batch height width"], name: str, edges: Edges | None, first: int, count: int
) -> Float[AnyArray, "*batch 2*count width"]:
    """Filter down the rows. Low-pass and high-pass outputs alternate."""
    windows, matrix = _cut_segments(bands, -2, name, edges, first, count)
    filtered = _multiply(matrix.T.reshape(-1, len(matrix)), windows)
    return filtered.reshape(*bands.shape[:-2], -1, bands.shape[-1])[..., : 2 * count, :]


def filter_signal(signal: Float[Array, "n *rest"], name: str, edges: Edges | None) -> tuple[Array, Array]:
    """Return the `⌈n/2⌉` low-pass and `⌊n/2⌋` high-pass outputs along the first axis."""
    count, columns = -(-len(signal) // 2), signal.reshape(len(signal), math.prod(signal.shape[1:]))
    with serial_blas:
        halves = _filter_rows(columns, name, edges, 0, count).reshape(count, 2, *signal.shape[1:])
    return cast(Array, halves[:, 0]), cast(Array, halves[: len(signal) // 2, 1])


def _count_outputs(length: int, at_corners: bool) -> int:
    return (length + 1 + at_corners) // 2


def _filter_strip(bands: AnyArray, name: str, edges: Edges | None, at_corners: bool, rows: range) -> AnyArray:
    """Return these rows of the result of `filter_bands`."""
    width, column_count = bands.shape[-1], _count_outputs(bands.shape[-1], at_corners)
    by_row = _filter_rows(bands, name, edges, 2 * rows.start - at_corners, len(rows))
    windows, matrix = _cut_segments(by_row.reshape(-1, width), -1, name, edges, -at_corners, column_count)
    if isinstance(windows, np.ndarray):  # one long product per segment, not a short one per row
        filtered = (windows.swapaxes(0, 1) @ matrix.reshape(len(matrix), -1)).swapaxes(0, 1)
    else:
        filtered = _multiply(windows, matrix.reshape(len(matrix), -1))
    children = filtered.reshape(len(bands), -1, 2, filtered.shape[1], *matrix.shape[1:]).transpose(0, 2, 4, 1, 3, 5)
    return children.reshape(4 * len(bands), *bands.shape[1:-2], len(rows), -1)[..., :column_count]


def filter_bands(
    bands: Float[AnyArray, "bands *images rows cols"], name: str, edges: Edges | None, at_corners: bool = False
) -> Float[AnyArray, "children *images out_rows out_cols"]:
    """Return the LL, LH, HL and HH outputs of each band at half the resolution.

    They are centred on the 2 x 2 cells or, with `at_corners`, on the cells' corners.
    """
    row_count, column_count = (_count_outputs(side, at_corners) for side in bands.shape[-2:])
    filter_strip = functools.partial(_filter_strip, bands, name, edges, at_corners)
    if not isinstance(bands, np.ndarray):
        return filter_strip(range(row_count))
    with serial_blas:
        if bands.size <= 2 * _CACHE_FLOAT_COUNT:
            return filter_strip(range(row_count))
        children = np.empty_like(bands, shape=(4 * len(bands), *bands.shape[1:-2], row_count, column_count))
        height = max(1, _CACHE_FLOAT_COUNT * row_count // (bands.size * _SEGMENT_LENGTH)) * _SEGMENT_LENGTH

        def fill_strip(top: int) -> None:
            children[..., top : top + height, :] = filter_strip(range(row_count)[top : top + height])

        list(map_in_threads(fill_strip, range(0, row_count, height)))
        return children
