"""The Gaussian emission's statistics, prior, M-step (Eq. 16 to 19 and Section 3.4) and splitting, in float64."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hipjax._utils.numerics import AnyArray
from hipjax.model.emissions.base import DataSummary, EmissionShape
from hipjax.model.emissions.gaussian_form import GaussianForm, GaussianPolynomial, WhitenedGaussian

PSEUDO_OBSERVATION_COUNT = 0.25  # per component and entry of [g; f; 1], shared among the scales


class GaussianStatistics(NamedTuple):
    """Sums over a layer's nodes, weighted by the posterior `γ[z, m]` (Eq. 15). Here `r = g − M f`.

    `distance` and `alignment` serve only to separate the scales, so they are not gathered for a layer with one scale.
    """

    moments: Float[np.ndarray, "m v+1 v+1"]  # Σ γ u uᵀ, with u = [g/σ; f/σ; 1]
    occupancy: Float[np.ndarray, "z m"]  # Σ γ
    distance: Float[np.ndarray, " z"]  # Σ γ rᵀ Λ⁻¹ r
    alignment: Float[np.ndarray, " z"]  # Σ γ ḡᵀ Λ⁻¹ r


def impute_absent_bands(
    statistics: GaussianStatistics, gaussian: WhitenedGaussian, present: Bool[np.ndarray, " g"]
) -> GaussianStatistics:
    """Complete the statistics of the marginal density with the absent bands' conditional means and covariances."""
    (q, r), band_count, occupancy = gaussian.factorise_absent_bands(present), len(present), statistics.occupancy
    gain = np.linalg.solve(r, q.mT)  # from the whitened residual to the absent entries of g/σ
    imputation = np.tile(np.eye(statistics.moments.shape[1]), (len(gain), 1, 1))
    imputation[:, :band_count] -= gain @ gaussian.affine_map
    moments = imputation @ statistics.moments @ imputation.mT
    moments[:, :band_count, :band_count] += occupancy.sum(0)[:, None, None] * (gain @ gain.mT)
    scales, absent_mean = np.exp(gaussian.log_scales), np.square(q.mT @ gaussian.mean[:, :, None]).sum((1, 2))
    distance = statistics.distance + scales**2 * (occupancy @ (absent_mean + np.sum(~present)))
    return GaussianStatistics(moments, occupancy, distance, statistics.alignment + scales * (occupancy @ absent_mean))


def _compute_prior_sums(polynomial: GaussianPolynomial, summary: DataSummary) -> tuple[float, AnyArray, AnyArray]:
    """Return the pseudo-observations per (scale, component), and their distance and alignment at each scale."""
    weight = PSEUDO_OBSERVATION_COUNT * len(summary.moments) / len(polynomial.precision)
    distance = (polynomial.quadratic * summary.moments[:-1, :-1]).sum()
    return weight, weight * distance, weight * (polynomial.linear * summary.moments[-1, :-1]).sum()


def compute_log_prior(polynomial: GaussianPolynomial, summary: DataSummary) -> Float[AnyArray, ""]:
    """Return the expected log-density of pseudo-observations drawn from the layer's pooled Gaussian.

    They shrink `Λ` and act as a ridge on `M`, and are unaffected when `σ` and `Λ` trade a common factor.
    """
    weight, distance, alignment = _compute_prior_sums(polynomial, summary)
    per_scale = alignment * polynomial.inverse_scale - distance * polynomial.precision / 2
    return weight * polynomial.constant.sum() + per_scale.sum()


def compute_prior_statistics(polynomial: GaussianPolynomial, summary: DataSummary) -> GaussianStatistics:
    (weight, *sums), (scale_count, component_count) = (
        _compute_prior_sums(polynomial, summary),
        polynomial.constant.shape,
    )
    scaling = np.ones((scale_count, len(summary.moments)))
    scaling[:, :-1] = polynomial.inverse_scale[:, None]
    moments = np.tile(weight * (scaling.T @ scaling) * summary.moments, (component_count, 1, 1))
    distance, alignment = (np.full(scale_count, value) for value in sums)
    return GaussianStatistics(moments, np.full((scale_count, component_count), weight), distance, alignment)


def solve_components(
    moments: Float[np.ndarray, "m v+1 v+1"], log_scales: AnyArray, band_count: int, has_mean: bool, is_diagonal: bool
) -> GaussianForm:
    """Solve Eq. 16 to 19 together: `[M ḡ] = T_gu T_uu⁻¹` and `Λ = (T_gg − [M ḡ] T_ug) / n`, with `T` the moments.

    The result is rescaled so that `Π σ = 1` (Section 3.4).
    """
    bands, inputs = slice(0, band_count), slice(band_count, moments.shape[1] - (not has_mean))
    weights = np.zeros((len(moments), band_count, moments.shape[1]))
    weights[:, :, inputs] = np.linalg.solve(moments[:, inputs, inputs], moments[:, inputs, bands]).mT
    explained: np.ndarray = weights @ moments[:, :, bands]
    covariance: np.ndarray = moments[:, bands, bands] - explained
    covariance /= moments[:, -1:, -1:]
    if is_diagonal:
        covariance = covariance * np.eye(band_count)
    common_scale = np.exp(log_scales.mean())
    whitening = np.tril(np.linalg.inv(np.linalg.cholesky(covariance))) / common_scale
    regression, mean = weights[:, :, band_count:-1], weights[:, :, -1] * common_scale
    return GaussianForm(whitening, regression, mean, log_scales - log_scales.mean())


def maximise_scales(distance: Float[np.ndarray, " n"], alignment: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Return the `ln σ` that maximises `−ln σ − distance/(2σ²) + alignment/σ`.

    The paper uses gradient ascent. The only stationary point is the positive root of `σ² + alignment σ − distance`.
    """
    magnitude = np.sqrt(alignment**2 + 4 * distance) + np.abs(alignment)
    return np.log(np.where(alignment > 0, 2 * distance / magnitude, magnitude / 2))  # neither form cancels


def improve_scales(statistics: GaussianStatistics, log_scales: AnyArray, band_count: int) -> Float[np.ndarray, " z"]:
    """Return the best scales for the current components (Section 3.4), less the change common to all of them.

    `solve_components` makes that common change from the same statistics; making it twice would overshoot.
    """
    count = statistics.occupancy.sum(1) * band_count
    best = maximise_scales(statistics.distance / count, statistics.alignment / count)
    return best - np.average(best - log_scales, weights=count)


def rank_copies(old_count: int, new_count: int) -> Float[np.ndarray, " new_count"]:
    """Return each new label value's rank among the copies of its old value: from −1 to 1, or 0 if there is one."""
    copy_count = new_count // old_count
    return (np.arange(new_count) // old_count * 2 + 1 - copy_count) / max(copy_count - 1, 1)


def _compute_log_scale_offsets(old_count: int, new_count: int) -> Float[np.ndarray, " new_count"]:
    """The offsets are wide for a first split, and narrow between values that already differ."""
    return rank_copies(old_count, new_count) * 0.25 * np.log2(new_count / old_count + 1) / np.sqrt(old_count)


def split_scales(log_scales: AnyArray, scale_count: int) -> Float[np.ndarray, " z"]:
    return np.resize(log_scales, scale_count) + _compute_log_scale_offsets(len(log_scales), scale_count)


def split_moments(
    shape: EmissionShape, moments: Float[np.ndarray, "old v+1 v+1"], rng: np.random.Generator
) -> GaussianStatistics:
    """Return the statistics of the components' copies, each seen through a random linear map of its bands."""
    old_count, new_count, band_count = len(moments), shape.component_count, shape.band_count
    if old_count < new_count:
        moments = np.tile(moments, (new_count // old_count, 1, 1))
        rms = np.sqrt(moments.diagonal(axis1=1, axis2=2))
        mixing = np.tile(np.eye(moments.shape[1]), (new_count, 1, 1))
        noise = rng.normal(size=(new_count, band_count, moments.shape[1])) * rms[:, :band_count, None] / rms[:, None]
        mixing[:, :band_count, :band_count] += 0.3 / np.sqrt(max(band_count, 1)) * noise[:, :, :band_count]
        mixing[:, :band_count, -1] = 0.2 * noise[:, :, -1]
        if shape.scale_count == 1:
            mixing[:, :band_count] *= np.exp(_compute_log_scale_offsets(old_count, new_count))[:, None, None]
        moments = mixing @ moments @ mixing.mT
    zeros = np.zeros(shape.scale_count)
    return GaussianStatistics(moments, np.outer(zeros + 1 / shape.scale_count, moments[:, -1, -1]), zeros, zeros)
