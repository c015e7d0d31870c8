"""Codes a node's details in sequence, each from a mixture that the earlier details have reweighted."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hipjax.codec import fixed_point, tables
from hipjax.codec.fixed_point import LOG2_E, MAX_WEIGHT, TICKS
from hipjax.codec.posteriors import Weights
from hipjax.codec.quantisers import Prediction, Quantiser
from hipjax.codec.range_coding import SymbolCoder
from hipjax.codec.stages import DETAILS, Stage

_REGRESSION_SCALE = 2**12  # regression coefficients are fixed-point numbers with this denominator
_MAX_REGRESSION = 8 * _REGRESSION_SCALE
_TICKS_PER_BIN = 16  # log-deviations and negative log-likelihoods are binned at this resolution
_MAX_BIN = 480  # on either side of the middle log-deviation
_EVIDENCE_TABLE = np.ceil(
    MAX_WEIGHT * fixed_point.compute_exp2(-_TICKS_PER_BIN * np.arange(15 * TICKS // _TICKS_PER_BIN + 1))
)
# The variance of ln σ is 1/(2ν) under Student's t. These thresholds, in squared bins, separate the tables' shapes.
_SHAPE_THRESHOLDS = np.array([0.018, 0.045, 0.1, 0.25]) * (LOG2_E * TICKS / _TICKS_PER_BIN) ** 2
assert len(_SHAPE_THRESHOLDS) + 1 == len(tables.DEGREES_OF_FREEDOM)


class BandModel(NamedTuple):
    """One detail's conditional density under each emission state, in the units of the coefficients."""

    detail_index: int  # into `DETAILS`
    quantiser: Quantiser
    component: Int[np.ndarray, " states"]
    regressions: list[Float[np.ndarray, "m inputs"]]  # one for each child position
    moment_matrix: Float[np.ndarray, "m+2 states"]  # sums weights per component, and times the bin and its square
    variance_table: Float[np.ndarray, " entries"]  # indexed by the mean log-deviation, in steps of 4 ticks
    # The negative log-likelihood in bins is `cost_slope · residual² + cost_offset`.
    cost_slope: Float[np.ndarray, "states 1"]
    cost_offset: Float[np.ndarray, "states 1"]


def build_band_models(
    stage: Stage,
    log_gains: Int[np.ndarray, "3"],
    corrections: list[Float[np.ndarray, "3 inputs"]],
    input_scales: Float[np.ndarray, " f+3"],
    quantisers: list[Quantiser],
) -> list[BandModel]:
    """Return a stage's bands, adapted to an image by `log_gains` (in ticks) and `corrections` to the regressions.

    `input_scales` converts the context and each detail to the orthonormal units that the model was trained in.
    """
    models = []
    for index, log_deviation, regression in zip(
        stage.detail_indices, stage.log_deviation, stage.regression, strict=True
    ):
        rescaled = regression * input_scales / input_scales[index - len(DETAILS)]
        regressions = [
            np.pad(rescaled, [(0, 0), (correction.shape[1] - len(input_scales), 0)]) + correction[index]
            for correction in corrections
        ]
        middle = np.rint((log_deviation.min() + log_deviation.max()) / 2)
        bins = np.clip(np.rint((log_deviation - middle) / _TICKS_PER_BIN), -_MAX_BIN, _MAX_BIN)
        max_entry = _MAX_BIN * _TICKS_PER_BIN // 4
        table_ticks = middle + log_gains[index] + 4 * np.arange(-max_entry, max_entry + 1)
        variance = (
            fixed_point.compute_exp2(2 * (log_deviation + log_gains[index]))[:, None] + quantisers[index].noise_variance
        )
        precision: np.ndarray = LOG2_E * TICKS / _TICKS_PER_BIN / 2 / variance
        table_variance: np.ndarray = fixed_point.compute_exp2(2 * table_ticks)
        models.append(
            BandModel(
                index,
                quantisers[index],
                stage.component,
                [np.clip(np.rint(x * _REGRESSION_SCALE), -_MAX_REGRESSION, _MAX_REGRESSION) for x in regressions],
                np.array([*(stage.component == np.arange(len(regression))[:, None]), bins, bins * bins]),
                table_variance.clip(max=2.0**60),
                precision.clip(2.0**-60).astype(np.float32),
                (fixed_point.compute_log2(variance) / (2 * _TICKS_PER_BIN)).astype(np.float32),
            )
        )
    return models


def _match_moments(band: BandModel, weights: Weights, means: Float[np.ndarray, "m nodes"]) -> Prediction:
    """Approximate each node's mixture by one Student's t."""
    moments = band.moment_matrix @ weights
    moments /= moments[:-2].sum(0)
    component_weights, mean_bin, mean_squared_bin = moments[:-2], moments[-2], moments[-1]
    mean = functools.reduce(np.add, component_weights * means)
    mean_offsets = means - mean
    variance = band.variance_table.take(((mean_bin + _MAX_BIN) * (_TICKS_PER_BIN // 4) + 0.5).astype(np.intp))
    variance += functools.reduce(np.add, component_weights * mean_offsets * mean_offsets)
    bin_variance = mean_squared_bin - mean_bin * mean_bin
    shape = functools.reduce(np.add, ((bin_variance > threshold).view(np.uint8) for threshold in _SHAPE_THRESHOLDS))
    return Prediction(mean, variance, shape)


def code_nodes(
    coder: SymbolCoder,
    bands: list[BandModel],
    child: int,
    prior: Weights,
    inputs: Float[np.ndarray, "inputs nodes"],
    is_present: Bool[np.ndarray, "3 nodes"],
    details: Float[np.ndarray, "3 nodes"] | None,
) -> Weights:
    """Code the nodes' `details` into the last rows of `inputs`, and return their likelihood under each state."""
    cost, evidence = np.zeros(prior.shape, np.float32), None
    for band in bands:
        means = band.regressions[child] @ inputs / _REGRESSION_SCALE
        prediction = _match_moments(band, prior if evidence is None else prior * evidence, means)
        mask = is_present[band.detail_index]
        nodes = slice(None) if mask.all() else np.flatnonzero(mask)
        coded = inputs[band.detail_index - len(DETAILS)]
        values = None if details is None else details[band.detail_index, nodes]
        coded[nodes] = band.quantiser.code_predicted(coder, values, Prediction(*(x[nodes] for x in prediction)))
        residuals = ((coded - means) * mask).astype(np.float32)
        buffer = (residuals * residuals)[band.component]
        buffer *= band.cost_slope
        buffer += band.cost_offset
        cost += buffer
        np.subtract(cost, cost.min(0), out=buffer)
        evidence = _EVIDENCE_TABLE.take(np.minimum(buffer, len(_EVIDENCE_TABLE) - 1, out=buffer).astype(np.intp))
    assert evidence is not None
    return evidence
