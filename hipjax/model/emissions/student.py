"""A heavy-tailed emission with closed-form EM updates (Liu and Rubin, 1995).

A t variable is a Gaussian whose precision is multiplied by a hidden `w ~ Gamma(ν/2, rate ν/2)`. At a squared distance
`δ` over `d` bands, the posterior of `w` is `Gamma((ν + d)/2, rate (ν + δ)/2)`. So the E-step is the Gaussian's, with
each node weighted by `E[w] = (ν + d)/(ν + δ)`, and everything here delegates to the Gaussian.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from hipjax._utils.numerics import AnyArray
from hipjax._utils.parts import Settings
from hipjax.model.emissions import student_form
from hipjax.model.emissions.base import DataSummary, Emission, EmissionShape, Rotation
from hipjax.model.emissions.gaussian import Covariance, Gaussian
from hipjax.model.emissions.gaussian_form import GaussianForm
from hipjax.model.emissions.gaussian_learning import GaussianStatistics, impute_absent_bands
from hipjax.model.emissions.kernel import EvidenceKernel

_STARTING_DEGREES = 12.0


class StudentParameters(NamedTuple):
    form: GaussianForm  # its covariance is the scale matrix
    log_degrees: Float[AnyArray, " m"]


class StudentStatistics(NamedTuple):
    """Sums over a layer's nodes, weighted by the posterior `γ[z, m]`."""

    gaussian: GaussianStatistics  # with the further weight E[w], except in the occupancy
    counts: Float[np.ndarray, " m"]  # Σ γ, without the prior's pseudo-observations
    log_weight_sums: Float[np.ndarray, " m"]  # Σ γ (E[ln w] − E[w] + 1)


class _Weights(NamedTuple):
    gaussian: PyTree
    gaussian_log_peak: Float[AnyArray, "z m"]
    log_peak: Float[AnyArray, "z m"]
    degrees: Float[AnyArray, " m"]
    band_count: Float[AnyArray, ""]


class _Sums(NamedTuple):
    gaussian: PyTree
    occupancy: Float[AnyArray, "*groups z m"]
    log_weight_sums: Float[AnyArray, "*groups m"]  # Σ γ (ln E[w] − E[w] + 1)


@dataclasses.dataclass(frozen=True, eq=False)
class _StudentKernel(EvidenceKernel):
    gaussian: Gaussian
    gaussian_kernel: EvidenceKernel

    def prepare_weights(
        self, parameters: StudentParameters, floor: Float[AnyArray, " v"] | None, present: Bool[AnyArray, " g"] | None
    ) -> _Weights:
        marginal = self.gaussian.get_gaussian_form(parameters.form).whiten().marginalise(present)
        degrees = student_form.convert_to_degrees(parameters.log_degrees)
        return _Weights(
            self.gaussian_kernel.prepare_weights(parameters.form, floor, present),
            marginal.log_peak,
            marginal.log_peak + student_form.compute_log_peak_ratio(degrees, marginal.band_count),
            degrees,
            0 * degrees[0] + marginal.band_count,
        )

    def compute_log_evidence(
        self, weights: _Weights, features: Float[Array, "k v n"], node_weights: Float[Array, "k n"]
    ) -> tuple[Float[Array, "k z m n"], PyTree]:
        is_node = (node_weights > 0).astype(features.dtype)
        evidence, intermediates = self.gaussian_kernel.compute_log_evidence(weights.gaussian, features, is_node)
        distance = jnp.maximum(2 * (weights.gaussian_log_peak[..., None] - evidence), 0)
        degrees, band_count = weights.degrees[:, None, :, None], weights.band_count[:, None, None, None]
        log_evidence = weights.log_peak[..., None] + student_form.compute_log_decay(distance, degrees, band_count)
        expected_weights = (degrees + band_count) / (degrees + distance)
        return jnp.asarray(log_evidence) * node_weights[:, None, None], (intermediates, expected_weights)

    def compute_sums(
        self,
        weights: _Weights,
        features: Float[Array, "k v n"],
        node_weights: Float[Array, "k n"],
        intermediates: PyTree,
        posterior: Float[Array, "k z m n"],
    ) -> _Sums:
        (gaussian_intermediates, expected_weights), posterior = intermediates, posterior * node_weights[:, None, None]
        inputs = weights.gaussian, features, (node_weights > 0).astype(features.dtype), gaussian_intermediates
        return _Sums(
            self.gaussian_kernel.compute_sums(*inputs, posterior * expected_weights),
            posterior.sum(3),
            (posterior * (jnp.log(expected_weights) - expected_weights + 1)).sum(3).sum(1),
        )

    def convert_sums(
        self,
        sums: _Sums,
        parameters: StudentParameters,
        floor: Float[np.ndarray, " v"],
        present: Bool[np.ndarray, " g"] | None,
    ) -> StudentStatistics:
        from scipy import special

        statistics = self.gaussian_kernel.convert_sums(sums.gaussian, parameters.form, floor, present)
        # An absent band's conditional variance is divided by w, which cancels that weight. Add the difference.
        surplus = jax.tree.map(np.zeros_like, statistics)._replace(occupancy=sums.occupancy - statistics.occupancy)
        gaussian = self.gaussian.get_gaussian_form(parameters.form).whiten()
        if present is not None:
            surplus = impute_absent_bands(surplus, gaussian._replace(mean=0 * gaussian.mean), present)
        band_count = gaussian.band_count if present is None else present.sum()
        shape, counts = (
            (student_form.convert_to_degrees(parameters.log_degrees) + band_count) / 2,
            sums.occupancy.sum(0),
        )
        log_weight_sums = sums.log_weight_sums + counts * (special.digamma(shape) - np.log(shape))
        return StudentStatistics(jax.tree.map(np.add, statistics, surplus), np.asarray(counts), log_weight_sums)


def _solve_degrees(statistics: StudentStatistics) -> Float[np.ndarray, " m"]:
    """Return the `ln ν` that maximises `Σ γ E[ln Gamma(w; ν/2, rate ν/2)]`, which is concave in `ν`."""
    from scipy import optimize, special  # slow to import, and scoring does not need them

    bounds = math.log(student_form.MIN_DEGREES), math.log(student_form.MAX_DEGREES)

    def solve_component(count: float, log_weight_sum: float) -> float:
        def compute_slope(log_degrees: float) -> float:
            return count * (log_degrees - math.log(2) - special.digamma(math.exp(log_degrees) / 2)) + log_weight_sum

        if compute_slope(bounds[1]) >= 0:
            return bounds[1]
        return bounds[0] if compute_slope(bounds[0]) <= 0 else optimize.brentq(compute_slope, *bounds)

    return np.array(list(map(solve_component, statistics.counts, statistics.log_weight_sums, strict=True)))


def _wrap_statistics(statistics: GaussianStatistics, degrees: float | None = None) -> StudentStatistics:
    """Return Gaussian statistics as the t's. With `degrees` they imply that `ν`, and otherwise say nothing about it."""
    from scipy import special

    counts = np.full(len(statistics.moments), float(degrees is not None))
    half = (degrees or 2) / 2
    return StudentStatistics(statistics, counts, counts * (special.digamma(half) - math.log(half)))


@dataclasses.dataclass(frozen=True)
class StudentT(Emission, kind="StudentT"):
    """The emission `t(g; M_m f + σ_z ḡ_m, σ_z² Λ_m, ν_m)`: Eq. 32 with heavy tails. It takes `Gaussian`'s arguments.

    Each component learns its degrees of freedom `ν`, between 2.1 and 200. The parameters are a `GaussianForm`, `form`,
    and `log_degrees`.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1), emission=StudentT()), images)
        >>> bool(np.exp(model.parameters[0].emission.log_degrees[0]) > 12)  # Gaussian data
        True
    """

    covariance: Covariance = "full"
    mean: bool = True
    regression: bool = True

    def __post_init__(self) -> None:
        _ = self._gaussian  # checks the arguments

    @functools.cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.component, self.scale, self.covariance, self.mean, self.regression)

    def __str__(self) -> str:
        return "t" + str(self._gaussian).removeprefix("N") if type(self) is StudentT else repr(self)

    def get_settings(self) -> Settings:
        return self._gaussian.get_settings() | self.get_subclass_settings(StudentT)

    @property
    def uses_context(self) -> bool:
        return self.regression

    def compute_marginal_log_evidence(
        self, parameters: StudentParameters, g: Float[Array, " g"], f: Float[Array, " f"], present: Array | None
    ) -> Float[Array, "z m"]:
        marginal = self._gaussian.get_gaussian_form(parameters.form).whiten().marginalise(present)
        distance = 2 * (marginal.log_peak - marginal.compute_log_density(jnp.concatenate([g, f])))
        degrees, band_count = student_form.convert_to_degrees(parameters.log_degrees), marginal.band_count
        log_peak = marginal.log_peak + student_form.compute_log_peak_ratio(degrees, band_count)
        return jnp.asarray(log_peak + student_form.compute_log_decay(distance, degrees, band_count))

    def compute_log_evidence(
        self, parameters: StudentParameters, g: Float[Array, " g"], f: Float[Array, " f"]
    ) -> Float[Array, "z m"]:
        return StudentT.compute_marginal_log_evidence(self, parameters, g, f, None)

    def create_kernel(self, shape: EmissionShape, half_turn: Rotation | None) -> EvidenceKernel:
        return _StudentKernel(self._gaussian, self._gaussian.create_kernel(shape, half_turn))

    def sample(
        self,
        parameters: StudentParameters,
        key: PRNGKeyArray,
        f: Float[Array, " f"],
        scale: Int[Array, ""],
        component: Int[Array, ""],
    ) -> Float[Array, " g"]:
        return StudentT.sample_level(self, parameters, key, None, f, scale, component)

    def sample_level(
        self,
        parameters: StudentParameters,
        key: PRNGKeyArray,
        noise: Float[Array, "*grid g"] | None,
        f: Float[Array, "*grid f"],
        scale: Int[Array, "*grid"],
        component: Int[Array, "*grid"],
    ) -> Float[Array, "*grid g"]:
        degrees = jnp.asarray(student_form.convert_to_degrees(parameters.log_degrees))[component]
        deviation = student_form.draw_deviation(key, degrees, parameters.form.mean.shape[1])
        return self._gaussian.sample_level(parameters.form, key, deviation, f, scale, component)

    def _finish_update(self, form: GaussianForm, statistics: StudentStatistics) -> StudentParameters:
        """The Gaussian's M-step divides the scatter by `Σ γ E[w]`, and the t's by `Σ γ`."""
        ratios = statistics.gaussian.occupancy.sum(0) / statistics.gaussian.moments[:, -1, -1]
        whitening = form.whitening * np.sqrt(ratios)[:, None, None]
        return StudentParameters(form._replace(whitening=whitening), _solve_degrees(statistics))

    def update_parameters(
        self, shape: EmissionShape, statistics: StudentStatistics, parameters: StudentParameters
    ) -> StudentParameters:
        form = self._gaussian.update_parameters(shape, statistics.gaussian, parameters.form)
        return self._finish_update(form, statistics)

    def propose_parameters(
        self, shape: EmissionShape, statistics: StudentStatistics, parameters: StudentParameters
    ) -> StudentParameters | None:
        form = self._gaussian.propose_parameters(shape, statistics.gaussian, parameters.form)
        return form and self._finish_update(form, statistics)

    def initialise_statistics(
        self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator
    ) -> StudentStatistics:
        return _wrap_statistics(self._gaussian.initialise_statistics(shape, summary, rng), _STARTING_DEGREES)

    def initialise_parameters(
        self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator
    ) -> StudentParameters:
        form = self._gaussian.initialise_parameters(shape, summary, rng)
        return StudentParameters(form, np.full(shape.component_count, math.log(_STARTING_DEGREES)))

    def split_components(
        self,
        shape: EmissionShape,
        statistics: StudentStatistics,
        parameters: StudentParameters,
        rng: np.random.Generator,
    ) -> tuple[StudentStatistics, StudentParameters]:
        gaussian, form = self._gaussian.split_components(shape, statistics.gaussian, parameters.form, rng)
        old_values = statistics.counts, statistics.log_weight_sums, parameters.log_degrees
        counts, log_weight_sums, log_degrees = (np.resize(values, shape.component_count) for values in old_values)
        return StudentStatistics(gaussian, counts, log_weight_sums), StudentParameters(form, log_degrees)

    def compute_log_prior(
        self, shape: EmissionShape, parameters: StudentParameters, summary: DataSummary
    ) -> Float[AnyArray, ""]:
        return self._gaussian.compute_log_prior(shape, parameters.form, summary)

    def compute_prior_statistics(
        self, shape: EmissionShape, parameters: StudentParameters, summary: DataSummary
    ) -> StudentStatistics:
        return _wrap_statistics(self._gaussian.compute_prior_statistics(shape, parameters.form, summary))

    def rotate_statistics(self, statistics: StudentStatistics, rotation: Rotation) -> StudentStatistics:
        gaussian, sources = self._gaussian.rotate_statistics(statistics.gaussian, rotation), rotation.component_sources
        return StudentStatistics(gaussian, statistics.counts[sources], statistics.log_weight_sums[sources])

    def count_parameters(self, shape: EmissionShape, rotation: Rotation | None) -> int:
        orbits = turned = np.arange(shape.component_count)
        for turn in [rotation] * 3 if rotation else []:
            orbits = np.minimum(orbits, turned := turned[turn.component_sources])
        return self._gaussian.count_parameters(shape, rotation) + len(np.unique(orbits))
