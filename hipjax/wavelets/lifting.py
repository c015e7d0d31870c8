"""Biorthogonal wavelets by lifting: in floats for the density, and in integers, reversibly, for the codec."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import get_namespace
from hipjax._utils.parts import Settings
from hipjax.wavelets.transform import Transform


class Wavelet(NamedTuple):
    steps: tuple[float, ...]  # each adds this multiple of a sample's two neighbours: to odd samples, then even, ...
    gain: float  # low-pass × gain and high-pass / gain are nearly orthonormal

    @property
    def band_gains(self) -> Float[np.ndarray, "4"]:
        """The same for LL, LH, HL and HH."""
        square = self.gain * self.gain
        return np.array([square, 1, 1, 1 / square])


# Le Gall's, and that of Cohen, Daubechies and Feauveau.
FIVE_THREE = Wavelet((-0.5, 0.25), 1.4142135623730951)
NINE_SEVEN = Wavelet((-1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971), 1.149604398860241)


def _apply_lifting_steps[A: (Array, np.ndarray)](even: A, odd: A, wavelet: Wavelet, inverse: bool) -> list[A]:
    """Lift along the first axis, mirroring about the end samples. Integers stay integers."""
    xp, pair = get_namespace(even), [even, odd]
    for index, step in list(enumerate(wavelet.steps if len(odd) else ()))[:: -1 if inverse else 1]:
        source, target = pair[index % 2], pair[1 - index % 2]
        padded = xp.concatenate([source[: index % 2], source, source[-1:]])
        update = step * (padded[: len(target)] + padded[1 : len(target) + 1])
        if target.dtype.kind == "i":
            update = np.rint(update, out=update).astype(target.dtype)
        pair[1 - index % 2] = target - update if inverse else target + update
    return pair


def _split_rows[A: (Array, np.ndarray)](signal: A, wavelet: Wavelet) -> list[A]:
    return _apply_lifting_steps(signal[::2], signal[1::2], wavelet, inverse=False)


def _merge_rows[A: (Array, np.ndarray)](low: A, high: A, wavelet: Wavelet) -> A:
    even, odd = _apply_lifting_steps(low, high, wavelet, inverse=True)
    xp, count = get_namespace(low), len(high)
    if xp is not np:
        pairs = xp.stack([even[:count], odd], axis=1).reshape(2 * count, *low.shape[1:])
        return xp.concatenate([pairs, even[count:]])
    signal = xp.empty_like(even, shape=(len(even) + len(odd), *even.shape[1:]))  # type: ignore[has-type]
    signal[::2], signal[1::2] = even, odd
    return signal


def split(image: np.ndarray, wavelet: Wavelet) -> list[np.ndarray]:
    """Return LL, LH, HL and HH, unscaled. Along an odd side, the low-pass half has one sample more."""
    return [band.T for half in _split_rows(image, wavelet) for band in _split_rows(half.T, wavelet)]


def merge(bands: Sequence[np.ndarray], wavelet: Wavelet) -> np.ndarray:
    """Return the inverse of `split`."""
    low, high = (_merge_rows(bands[index].T, bands[index + 1].T, wavelet).T for index in (0, 2))
    return _merge_rows(low, high, wavelet)


@dataclasses.dataclass(frozen=True)
class Lifting(Transform, kind="Lifting"):
    """The 9/7 pyramid with mirrored edges, which the codec works in. It is nearly orthogonal.

    Args:
        depth: How many times the low-pass band is split.

    Example:
        >>> Lifting(depth=3).leaves(1)
        ('LH', 'HL', 'HH')
    """

    depth: int = 5
    accepts_numpy = True

    def __post_init__(self) -> None:
        self.check_depth()

    def get_settings(self) -> Settings:
        return {"depth": self.depth} | self.get_subclass_settings(Lifting)

    @property
    def supports_odd_lengths(self) -> bool:
        return True

    def split_signal(self, signal: Float[Array, "n *rest"]) -> tuple[Float[Array, "l *rest"], Float[Array, "h *rest"]]:
        low, high = _split_rows(signal, NINE_SEVEN)
        return low * NINE_SEVEN.gain, high / NINE_SEVEN.gain

    def merge_signal(self, low: Float[Array, "l *rest"], high: Float[Array, "h *rest"]) -> Float[Array, "n *rest"]:
        return _merge_rows(low / NINE_SEVEN.gain, high * NINE_SEVEN.gain, NINE_SEVEN)

    def compute_log_determinant(self, length: int) -> float:
        return length % 2 * math.log(NINE_SEVEN.gain)

    def __str__(self) -> str:
        return f"9/7 pyramid, depth {self.depth}, mirror edges"
