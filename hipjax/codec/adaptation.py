"""The encoder's fit of a model to one level of one image. It is stored in the stream, so it need not be exact.

It consists of a gain for each detail, a correction to the regression, and for each child position a further correction
that also reads the causal neighbours.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hipjax.codec import fixed_point
from hipjax.codec.levels import CAUSAL_OFFSETS, Level
from hipjax.codec.range_coding import SymbolCoder, find_best_width
from hipjax.codec.stages import DETAILS, Kernel, Stage

_GAIN_STEP_TICKS = 8
_CORRECTION_STEP = 1 / 64
_MAX_SAMPLE_SIZE = 2**16
_GAUSSIAN_MEAN_ROOT = 0.8222  # E √|x| of a standard Gaussian


class Adaptation(NamedTuple):
    """The integers that the stream stores for one level."""

    log_gains: Float[np.ndarray, "3"]
    shared_correction: Float[np.ndarray, " weights"]
    child_corrections: Float[np.ndarray, " child_weights"]


class _Sample(NamedTuple):
    inputs: Float[np.ndarray, "inputs n"]
    residuals: Float[np.ndarray, "3 n"]
    is_present: Bool[np.ndarray, "3 n"]


def _compute_state_marginals(stages: list[Stage], level_index: int) -> Float[np.ndarray, " states"]:
    """Return the prior probability of each emission state at a level."""
    parent_marginals = np.ones(1)
    for stage in reversed(stages[level_index:]):
        joint = stage.table.sum(0) @ parent_marginals
        parent_marginals = joint.sum(0).ravel() / joint.sum()
    return joint.sum(2).ravel() / joint.sum()


def _compute_mean_root(
    residuals: Float[np.ndarray, "3 n"], is_present: Bool[np.ndarray, "3 n"]
) -> Float[np.ndarray, "3"]:
    """Return the mean of `√|residuals|`, a measure of scale that is robust to edges."""
    roots = np.sqrt(np.sqrt(residuals * residuals + 0.003))
    return (roots.sum(1, where=is_present) + 1e-9) / (is_present.sum(1) + 1e-9)


def _fit_corrections(samples: list[_Sample], predictors: dict[int, list[int]], stride: int) -> Float[np.ndarray, " n"]:
    """Fit a robust regression to each sample, and subtract it from the sample's residuals in place.

    `predictors` maps each detail that may be corrected to the details that it may read. A sampled node stands for
    `stride` nodes. The result is the flattened quantised weights, or zeros if they cost more bits than they save.
    """
    corrections, saved_bits = [np.zeros((len(DETAILS), len(sample.inputs))) for sample in samples], 0.0
    for weights, (inputs, residuals, is_present) in zip(corrections, samples, strict=True):
        mean_root = _compute_mean_root(residuals, is_present)
        energy = np.square(residuals / mean_root[:, None] ** 2).sum(0)
        weighted = inputs * is_present.any(0) / (energy + 24)
        moments, targets = weighted @ inputs.T, weighted @ (residuals * is_present).T
        moments += np.diag(moments.diagonal() / max(len(energy), 1) + 1e-9)
        for band, earlier_bands in predictors.items():
            indices = [*range(len(inputs) - len(DETAILS)), *(earlier - len(DETAILS) for earlier in earlier_bands)]
            weights[band, indices] = np.linalg.solve(moments[np.ix_(indices, indices)], targets[indices, band])
        np.clip(np.rint(weights / _CORRECTION_STEP), -256, 256, out=weights)
        ratios = mean_root / _compute_mean_root(residuals - weights * _CORRECTION_STEP @ inputs, is_present)
        saved_bits += stride * 2 * np.log2(ratios) @ is_present.sum(1)
    flattened = np.concatenate(corrections, axis=None)
    if not saved_bits > find_best_width(flattened.astype(int))[1]:
        return np.zeros_like(flattened)
    for weights, sample in zip(corrections, samples, strict=True):
        sample.residuals[:] -= weights * _CORRECTION_STEP @ sample.inputs
    return flattened


def fit_adaptation(
    kernel: Kernel,
    level_index: int,
    level: Level,
    input_scales: Float[np.ndarray, " f+3"],
    quantiser_steps: Float[np.ndarray, "3"],
) -> Adaptation:
    """Fit a sample of the level's nodes. Neighbours are rounded to `quantiser_steps`, as the decoder will have them."""
    stride = -(-level.low_pass.size // _MAX_SAMPLE_SIZE)
    indices = np.arange(0, level.low_pass.size - stride + 1, stride)
    indices += np.random.default_rng(0).integers(stride, size=len(indices))
    rows, cols = np.divmod(indices, level.low_pass.shape[1])
    children = (rows % 2 * 2 + cols % 2) * (level_index + 1 < kernel.depth)
    order = np.argsort(children, kind="stable")
    rows, cols, ends = rows[order], cols[order], np.bincount(children, minlength=4).cumsum()
    (context, is_flat), details = level.compute_context(rows, cols), level.read_details(rows, cols)
    pooled = _Sample(np.concatenate([context, details]), details, level.compute_presence(rows, cols) & ~is_flat)

    expected_mean_root, predictors = np.ones(len(DETAILS)), {}
    for stages in kernel.trees:
        stage, marginals = stages[level_index], _compute_state_marginals(stages, level_index)
        for band, log_deviation, regression in zip(
            stage.detail_indices, stage.log_deviation, stage.regression, strict=True
        ):
            mean_regression = marginals @ regression[stage.component] * input_scales / input_scales[band - len(DETAILS)]
            pooled.residuals[band] -= mean_regression @ pooled.inputs
            expected_mean_root[band] = _GAUSSIAN_MEAN_ROOT * marginals @ fixed_point.compute_exp2(log_deviation / 2)
            if stage.has_regression:
                predictors[band] = [other for other in stage.detail_indices if other < band]
    shared_correction = _fit_corrections([pooled], predictors, stride)

    child_samples, unbounded = [], np.array([[0, 2**31]] * 2)
    for child, nodes in enumerate(map(slice, [0, *ends], ends, strict=False)):
        inputs = level.gather_inputs(rows[nodes], cols[nodes], context[:, nodes], child, unbounded)
        inputs[-len(DETAILS) :] = pooled.inputs[-len(DETAILS) :, nodes]
        steps = np.tile(quantiser_steps, len(CAUSAL_OFFSETS[child]))[:, None]
        inputs[: len(steps)] = np.rint(inputs[: len(steps)] / steps) * steps
        child_samples.append(_Sample(inputs, pooled.residuals[:, nodes], pooled.is_present[:, nodes]))
    child_corrections = _fit_corrections(child_samples, predictors, stride)

    log_gains = 2 * np.log2(_compute_mean_root(pooled.residuals, pooled.is_present) / expected_mean_root)
    return Adaptation(np.rint(log_gains * fixed_point.TICKS / _GAIN_STEP_TICKS), shared_correction, child_corrections)


def code_adaptation(
    coder: SymbolCoder, adaptation: Adaptation | None, input_count: int
) -> tuple[Int[np.ndarray, "3"], list[Float[np.ndarray, "3 inputs"]]]:
    """Code `adaptation`. Return each detail's log-gain in ticks, and each child position's regression corrections."""
    input_counts = np.array([len(DETAILS) * len(offsets) + input_count for offsets in CAUSAL_OFFSETS])
    counts = len(DETAILS) * np.array([1, input_count, input_counts.sum()])
    log_gains, shared, per_child = map(coder.code_signed, adaptation or [None] * 3, counts, strict=True)
    corrections = [x.reshape(len(DETAILS), -1) for x in np.split(per_child, len(DETAILS) * input_counts.cumsum()[:-1])]
    for correction in corrections:
        correction[:, -input_count:] += shared.reshape(len(DETAILS), -1)
    return np.clip(log_gains, -(2**11), 2**11) * _GAIN_STEP_TICKS, [x * _CORRECTION_STEP for x in corrections]
