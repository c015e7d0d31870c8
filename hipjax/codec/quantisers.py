"""From coefficients and their predictions to symbols, and back."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hipjax.codec import tables, trellis
from hipjax.codec.range_coding import Integers, SymbolCoder
from hipjax.codec.tables import Indices

type Values = Float[np.ndarray, " symbols"]

_MAX_COEFFICIENT = 2**28
_MIN_CENTRED_WIDTH = 88  # σ = 8, from which the fractional part of a mean is ignored
# The lossy settings are variances in squared steps, tuned on the training tiles.
_QUANTISATION_VARIANCE = 0.03
_MIN_TRELLIS_VARIANCE = 0.14  # below it, scalar quantisation is better because it can represent zero
# The selected symbols vary less than the values: by this difference with the trellis, and by this factor without.
_TRELLIS_VARIANCE_LOSS, _DEAD_ZONE_VARIANCE_FACTOR = 0.08, 0.6
_RATE_WEIGHT = 0.1  # the Lagrange multiplier: squared error per bit


def clip_coefficients(values: np.ndarray) -> np.ndarray:
    """Bound the coefficients of a corrupt stream, so that all sums stay exact. Valid ones never reach the bound."""
    return np.clip(values, -_MAX_COEFFICIENT, _MAX_COEFFICIENT)


class Prediction(NamedTuple):
    """A Student's t for each coefficient."""

    mean: Values
    variance: Values
    shape: Indices  # into `tables.DEGREES_OF_FREEDOM`


@dataclasses.dataclass(frozen=True)
class LosslessQuantiser:
    """Integer differences from the rounded prediction."""

    noise_variance = 0.02  # the quantisation noise that the labels' evidence assumes
    flat_threshold = 0.0  # a node whose low-pass differences do not exceed it bypasses the model

    def code_predicted(self, coder: SymbolCoder, values: Values | None, prediction: Prediction) -> Values:
        rounded_mean, widths = np.rint(prediction.mean), tables.convert_variance_to_width(prediction.variance)
        fraction = prediction.mean - rounded_mean
        sign = np.where(fraction < 0, -1.0, 1.0)
        centres = (fraction * sign * 4 + 0.5).astype(np.uint8) * (widths < _MIN_CENTRED_WIDTH)
        symbols = None if values is None else ((values - rounded_mean) * sign).astype(np.int64)
        symbols = coder.code_with_tables(symbols, widths, prediction.shape, centres)
        return clip_coefficients(rounded_mean + sign * symbols)

    def code_unpredicted(self, coder: SymbolCoder, values: Values | None, count: int) -> Values:
        median = coder.code_signed(None if values is None else [np.median(values)], 1)
        return clip_coefficients(coder.code_signed(None if values is None else values - median, count) + median)


@dataclasses.dataclass(frozen=True)
class LossyQuantiser:
    """Multiples of `step` about the predicted mean, selected by rate-distortion optimisation."""

    step: float

    @property
    def noise_variance(self) -> float:
        return _QUANTISATION_VARIANCE * self.step * self.step

    @property
    def flat_threshold(self) -> float:
        return self.step / 16

    def code_predicted(self, coder: SymbolCoder, values: Values | None, prediction: Prediction) -> Values:
        variance = prediction.variance / (self.step * self.step)
        uses_trellis = variance > _MIN_TRELLIS_VARIANCE
        variance = np.where(uses_trellis, variance - _TRELLIS_VARIANCE_LOSS, variance * _DEAD_ZONE_VARIANCE_FACTOR)
        widths, shapes, symbols = tables.convert_variance_to_width(variance), prediction.shape, None
        indices = np.flatnonzero(uses_trellis)
        if values is not None:
            residuals = (values - prediction.mean) / self.step
            symbols = _round_by_cost(residuals, widths, shapes)
            symbols[indices] = trellis.select_symbols(
                residuals[indices], widths[indices], shapes[indices], _RATE_WEIGHT
            )
        symbols = coder.code_with_tables(symbols, widths, shapes, uses_trellis)
        multiples = symbols.astype(float)
        multiples[indices] = trellis.reconstruct_values(symbols[indices])
        return clip_coefficients(np.rint(prediction.mean + multiples * self.step))

    def code_unpredicted(self, coder: SymbolCoder, values: Values | None, count: int) -> Values:
        symbols = None if values is None else np.trunc(values / self.step + 0.35 * np.sign(values))
        return clip_coefficients(np.rint(coder.code_signed(symbols, count) * self.step))


def _round_by_cost(residuals: Values, widths: Indices, shapes: Indices) -> Integers:
    """Round each residual down or up, whichever has the lower rate-distortion cost."""
    floor = np.floor(residuals).astype(np.int64)
    floor_cost, ceiling_cost = (
        (residuals - symbols) ** 2 + _RATE_WEIGHT * tables.get_code_lengths(symbols, widths, shapes, 0)
        for symbols in (floor, floor + 1)
    )
    return floor + (ceiling_cost < floor_cost)


type Quantiser = LosslessQuantiser | LossyQuantiser
