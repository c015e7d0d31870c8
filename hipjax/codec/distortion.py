"""A cheap prediction of the RMS error at each quantiser step, from which the encoder's search starts."""

import math

import numpy as np

from hipjax.codec.pyramid import Pixels
from hipjax.codec.sections import MAX_STEP
from hipjax.wavelets import lifting

_STEPS = np.geomspace(0.5, MAX_STEP, 145)
_SLOPE_SPAN = 0.15  # on either side, in ln(step)
# Fitted to the codec on training tiles, regions and photographs, where the predicted error is within about 3%.
_DEAD_ZONE = 0.59  # in steps; a smaller coefficient is lost
_DEAD_ZONE_GAIN, _ERROR_PER_SQUARED_STEP, _ROUNDING_VARIANCE = 1.21, 0.055, 0.076


def predict_step(image: Pixels, depth: int, rms: float, pixel_count: int) -> tuple[float, float]:
    """Return the step that should give `rms` over `pixel_count` pixels, and the slope of ln(error) against ln(step)."""
    low_pass, gains = image.astype(np.float32), lifting.NINE_SEVEN.band_gains.tolist()
    counts, energies = np.zeros((2, len(_STEPS) + 1))
    for level in range(depth):
        low_pass, *details = lifting.split(low_pass, lifting.NINE_SEVEN)
        for band, gain in zip(details, gains[1:], strict=True):
            magnitudes = np.abs(band.ravel()) * (gain * gains[0] ** level)
            bins = np.searchsorted(_DEAD_ZONE * _STEPS, magnitudes)
            counts += np.bincount(bins, minlength=len(counts))
            energies += np.bincount(bins, magnitudes * magnitudes, len(counts))
    kept_counts: np.ndarray = image.size - counts.cumsum()[:-1]
    errors: np.ndarray = energies.cumsum()[:-1] * _DEAD_ZONE_GAIN
    errors += kept_counts * _ERROR_PER_SQUARED_STEP * _STEPS**2
    errors += errors.clip(max=_ROUNDING_VARIANCE * image.size)
    log_errors, log_steps = np.log(errors / pixel_count) / 2, np.log(_STEPS)
    log_step = float(np.interp(math.log(rms), log_errors, log_steps))
    low, high = np.interp([log_step - _SLOPE_SPAN, log_step + _SLOPE_SPAN], log_steps, log_errors).tolist()
    return math.exp(log_step), max((high - low) / (2 * _SLOPE_SPAN), 0.1)
