"""Noise whose variance follows the signal, as in X-ray images, and the transform that makes it white."""

import dataclasses
import math
import numbers
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Values = Float[np.ndarray, "*shape"]

_MAX_VALUE = 1e18
_MIN_COUNT_DEVIATION = math.sqrt(3 / 8)  # of the transform, in gains, at a count of zero


@dataclasses.dataclass(frozen=True)
class PoissonGaussian:
    """Independent noise of variance `gain · (clean − offset) + sigma²`, in grey levels. Pass it to `denoise`.

    Args:
        gain: Grey levels per photon; negative where more photons make a darker pixel. None to estimate it.
        sigma: The deviation of the electronic noise. None to estimate it.
        offset: The grey level of no photons.

    Raises:
        ValueError: If a value is not finite, or `sigma` is negative.

    Example:
        >>> PoissonGaussian(gain=2.0, sigma=5.0).compute_variance(np.array(100.0)).item()
        225.0
    """

    gain: float | None = None
    sigma: float | None = None
    offset: float = 0.0

    def __post_init__(self) -> None:
        for name, minimum in {"gain": -_MAX_VALUE, "sigma": 0, "offset": -_MAX_VALUE}.items():
            if (value := getattr(self, name)) is None and name != "offset":
                continue
            number = np.asarray(value)[()] if np.ndim(value) == 0 else None
            if not isinstance(number, numbers.Real) or not minimum <= float(number) < _MAX_VALUE:
                raise ValueError(f"{name} must be a finite number{'' if minimum else ' >= 0'}, got {value!r}")
            object.__setattr__(self, name, float(number))

    def compute_variance(self, clean: Values) -> Values:
        """Return the noise's variance at these grey levels."""
        if self.gain is None or self.sigma is None:
            raise ValueError("the gain and sigma are not both known; use hipjax.estimate_noise")
        return np.maximum(self.gain * np.subtract(clean, self.offset, dtype=float), 0) + self.sigma**2


class Stabiliser(NamedTuple):
    """The generalised Anscombe transform, scaled to leave grey levels near `level` as they are.

    A model of the clean images then still fits, and the noise is white with the deviation that it had at `level`.
    """

    gain: float
    level: float
    deviation: float  # `√(variance at level + 3/8 gain²)`

    @classmethod
    def from_noise(cls, noise: PoissonGaussian, level: float) -> Stabiliser:
        gain, offset = noise.gain or 0.0, noise.offset
        level = level if gain * (level - offset) >= 0 else offset
        return cls(gain, level, math.sqrt(noise.compute_variance(np.array(level)) + 3 / 8 * gain**2))

    def stabilise(self, noisy: Values) -> Values:
        difference = np.subtract(noisy, self.level, dtype=float)
        # `2 deviation (root − deviation) / gain`, in a form that holds as the gain goes to zero. Beyond the level of no
        # photons the root is zero, and the map goes on linearly.
        root = np.sqrt(np.maximum(self.deviation**2 + self.gain * difference, 0))
        return self.level + 2 * self.deviation * difference / (root + self.deviation)

    def invert(self, denoised: Values) -> Values:
        """Return the clean level whose stabilised mean is `denoised`, by Mäkitalo and Foi's (2013) closed form."""
        difference = np.subtract(denoised, self.level, dtype=float)
        root = self.deviation + self.gain * difference / (2 * self.deviation)
        algebraic = self.level + difference * (np.maximum(root, 0) + self.deviation) / (2 * self.deviation)
        u = abs(self.gain) * _MIN_COUNT_DEVIATION / np.maximum(root, abs(self.gain) * _MIN_COUNT_DEVIATION)
        return algebraic + self.gain * (1 / 4 + u * (1 / 4 + u * (-11 / 12 + u * 5 / 12)))
