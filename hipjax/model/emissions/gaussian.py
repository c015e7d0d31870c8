"""The paper's emission."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hipjax._utils.numerics import AnyArray, get_namespace
from hipjax._utils.parts import Settings
from hipjax.model.emissions import gaussian_learning
from hipjax.model.emissions.base import DataSummary, Emission, EmissionShape, Rotation
from hipjax.model.emissions.gaussian_form import GaussianForm
from hipjax.model.emissions.gaussian_kernel import GaussianKernel
from hipjax.model.emissions.gaussian_learning import GaussianStatistics
from hipjax.model.emissions.kernel import EvidenceKernel

Covariance = Literal["full", "diagonal"]

_MAX_VECTORISED_NODES = 2**14


@dataclasses.dataclass(frozen=True)
class Gaussian(Emission, kind="Gaussian"):
    """The emission `N(g; M_m f + σ_z ḡ_m, σ_z² Λ_m)` (Eq. 32). Its parameters have the fields of `GaussianForm`.

    Args:
        component: The label `m` that selects `M`, `ḡ` and `Λ`, if any.
        scale: The label `z` that selects `σ`, if any.
        covariance: Whether `Λ` is `"full"` or `"diagonal"`.
        mean: False fixes `ḡ` at zero.
        regression: False fixes `M` at zero.

    Example:
        >>> print(Gaussian("m", "z", mean=False))
        N(g; M[m] f, σ[z]² Λ[m]), full
    """

    covariance: Covariance = "full"
    mean: bool = True
    regression: bool = True

    def __post_init__(self) -> None:
        if self.covariance not in ("full", "diagonal"):
            raise ValueError(f"covariance must be 'full' or 'diagonal', got {self.covariance!r}")

    def __str__(self) -> str:
        if type(self) is not Gaussian:
            return repr(self)
        m = f"[{self.component}]" if self.component else ""
        sigma, variance = (f"σ[{self.scale}] ", f"σ[{self.scale}]² ") if self.scale else ("", "")
        mean = " + ".join([f"M{m} f"] * self.regression + [f"{sigma}ḡ{m}"] * self.mean) or "0"
        return f"N(g; {mean}, {variance}Λ{m}), {self.covariance}"

    def get_settings(self) -> Settings:
        labels = {"component": self.component, "scale": self.scale}
        structure = {"covariance": self.covariance, "mean": self.mean, "regression": self.regression}
        return labels | structure | self.get_subclass_settings(Gaussian)

    def export_arrays(self, parameters: GaussianForm) -> Mapping[str, AnyArray]:
        return dict(zip(("whitening", "regression", "mean", "log_scales"), parameters, strict=True))

    @property
    def uses_context(self) -> bool:
        return self.regression

    def _constrain(self, parameters: GaussianForm) -> GaussianForm:
        """Map any real values to a member of the family. Values that are already in it are unchanged."""
        xp, band_count = get_namespace(parameters), parameters.mean.shape[1]
        is_free = np.tri(band_count, dtype=bool) if self.covariance == "full" else np.eye(band_count, dtype=bool)
        is_negative = xp.diagonal(parameters.whitening, axis1=1, axis2=2)[:, :, None] < 0
        whitening = xp.where(is_free, xp.where(is_negative, -parameters.whitening, parameters.whitening), 0)
        mean = parameters.mean if self.mean else xp.zeros_like(parameters.mean)
        return GaussianForm(whitening, parameters.regression, mean, parameters.log_scales)

    def get_gaussian_form(self, parameters: GaussianForm) -> GaussianForm:
        return self._constrain(parameters)

    def compute_log_evidence(
        self, parameters: GaussianForm, g: Float[Array, " g"], f: Float[Array, " f"]
    ) -> Float[Array, "z m"]:
        return jnp.asarray(self._constrain(parameters).whiten().compute_log_density(jnp.concatenate([g, f])))

    def compute_marginal_log_evidence(
        self, parameters: GaussianForm, g: Float[Array, " g"], f: Float[Array, " f"], present: Bool[Array, " g"]
    ) -> Float[Array, "z m"]:
        marginal = self._constrain(parameters).whiten().marginalise(present)
        return jnp.asarray(marginal.compute_log_density(jnp.concatenate([g, f])))

    def create_kernel(self, shape: EmissionShape, half_turn: Rotation | None) -> EvidenceKernel:
        return GaussianKernel(shape, self.get_gaussian_form, self.mean, half_turn)

    def _colour_noise(self, parameters: GaussianForm, *grids: Array) -> Float[Array, "y x g"]:
        form = jax.tree.map(jnp.asarray, self._constrain(parameters))
        factor = jnp.linalg.inv(form.whitening)

        def colour_nodes(nodes: tuple[Array, ...]) -> Array:
            noise, f, scale, component = nodes
            deviation = jnp.einsum("...gh,...h->...g", factor[component], noise, precision="highest")
            prediction = jnp.einsum("...gf,...f->...g", form.regression[component], f, precision="highest")
            return prediction + jnp.exp(form.log_scales)[scale][..., None] * (deviation + form.mean[component])

        # Every node gets a copy of its component's matrices, so a large level goes row by row.
        return jax.lax.map(colour_nodes, grids) if grids[-1].size > _MAX_VECTORISED_NODES else colour_nodes(grids)

    def sample(
        self,
        parameters: GaussianForm,
        key: PRNGKeyArray,
        f: Float[Array, " f"],
        scale: Int[Array, ""],
        component: Int[Array, ""],
    ) -> Float[Array, " g"]:
        noise = jax.random.normal(key, parameters.mean.shape[1:], f.dtype)
        return self._colour_noise(parameters, noise, f, scale, component)

    def sample_level(
        self,
        parameters: GaussianForm,
        key: PRNGKeyArray,
        noise: Float[Array, "y x g"],
        f: Float[Array, "y x f"],
        scale: Int[Array, "y x"],
        component: Int[Array, "y x"],
    ) -> Float[Array, "y x g"]:
        return self._colour_noise(parameters, noise, f, scale, component)

    def _solve(self, shape: EmissionShape, statistics: GaussianStatistics, log_scales: AnyArray) -> GaussianForm:
        is_diagonal = self.covariance == "diagonal"
        return gaussian_learning.solve_components(
            statistics.moments, log_scales, shape.band_count, self.mean, is_diagonal
        )

    def update_parameters(
        self, shape: EmissionShape, statistics: GaussianStatistics, parameters: GaussianForm
    ) -> GaussianForm:
        return self._solve(shape, statistics, parameters.log_scales)

    def propose_parameters(
        self, shape: EmissionShape, statistics: GaussianStatistics, parameters: GaussianForm
    ) -> GaussianForm | None:
        """Take both sub-steps of Section 3.4 from the same statistics. Together they gain to second order."""
        if shape.scale_count == 1 or not shape.band_count:
            return None
        log_scales = gaussian_learning.improve_scales(statistics, parameters.log_scales, shape.band_count)
        return self._solve(shape, statistics, log_scales)

    def initialise_statistics(
        self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator
    ) -> GaussianStatistics:
        return gaussian_learning.split_moments(shape, summary.moments[None], rng)

    def initialise_parameters(
        self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator
    ) -> GaussianForm:
        statistics = gaussian_learning.split_moments(shape, summary.moments[None], rng)
        return self._solve(shape, statistics, gaussian_learning.split_scales(np.zeros(1), shape.scale_count))

    def split_components(
        self, shape: EmissionShape, statistics: GaussianStatistics, parameters: GaussianForm, rng: np.random.Generator
    ) -> tuple[GaussianStatistics, GaussianForm]:
        statistics = gaussian_learning.split_moments(shape, statistics.moments, rng)
        log_scales = gaussian_learning.split_scales(parameters.log_scales, shape.scale_count)
        return statistics, self._solve(shape, statistics, log_scales)

    def compute_log_prior(
        self, shape: EmissionShape, parameters: GaussianForm, summary: DataSummary
    ) -> Float[AnyArray, ""]:
        return gaussian_learning.compute_log_prior(self._constrain(parameters).whiten().expand(), summary)

    def compute_prior_statistics(
        self, shape: EmissionShape, parameters: GaussianForm, summary: DataSummary
    ) -> GaussianStatistics:
        return gaussian_learning.compute_prior_statistics(self._constrain(parameters).whiten().expand(), summary)

    def rotate_statistics(self, statistics: GaussianStatistics, rotation: Rotation) -> GaussianStatistics:
        moments = rotation.rotate_moments(statistics.moments)
        return statistics._replace(moments=moments, occupancy=statistics.occupancy[:, rotation.component_sources])

    def count_parameters(self, shape: EmissionShape, rotation: Rotation | None) -> int:
        """Tie random integer moments as the M-step ties real ones, and count the distinct values that remain."""
        band_count, size = shape.band_count, shape.feature_count + 1
        is_free = np.ones((band_count, size), bool)
        is_free[:, :band_count] = self.covariance == "full" or np.eye(band_count, dtype=bool)
        is_free[:, -1] = self.mean
        turned = np.random.default_rng(0).integers(1, 2**48, (shape.component_count, size, size))
        total = turned = turned + turned.mT
        for turn in [rotation] * 3 if rotation else []:
            turned = turn.rotate_moments(turned)
            total = total + turned
        distinct_count = np.count_nonzero(np.unique(np.abs(total[:, :band_count][:, is_free])))
        return int(distinct_count) + (shape.scale_count - 1) * bool(band_count)
