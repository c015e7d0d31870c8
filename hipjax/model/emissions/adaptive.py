"""An emission whose means, scales and mixture weights all follow the context."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hipjax._utils.numerics import AnyArray
from hipjax._utils.parts import Settings
from hipjax.model.emissions import student_form
from hipjax.model.emissions.base import DataSummary, Emission, EmissionShape
from hipjax.model.emissions.gaussian_form import WhitenedGaussian

_MAX_TERM_COUNT = 64
_MEAN_GAIN = 0.3  # a residual is a fraction of the contrast, so the optimiser moves the means in smaller steps
_MAX_LOG_WIDTH = 12.0  # relative to the contrast; keeps the density finite far from the training images
_STARTING_DEGREES = 12.0


class AdaptiveParameters(NamedTuple):
    """The rows of `weights` are, for each term: the means, the log-widths, the entries of `T`, and the logit."""

    weights: Float[AnyArray, "rows*terms f"]
    contrast_weights: Float[AnyArray, " rows*terms"]
    bias: Float[AnyArray, " rows*terms"]
    log_floor: Float[AnyArray, ""]
    log_degrees: Float[AnyArray, " terms"]
    log_scales: Float[AnyArray, " z"]
    component_logits: Float[AnyArray, "m terms"]


class _Terms(NamedTuple):
    """One node's mixture."""

    mean: Float[Array, "g terms"]
    log_width: Float[Array, "g terms"]
    coupling: Float[Array, "pairs terms"]  # the entries of T below its diagonal, row by row
    log_weights: Float[Array, "m terms"]

    def whiten(self, g: Float[Array, " g"]) -> Float[Array, "g terms"]:
        residual, rows = g[:, None] - self.mean, []
        for band in range(len(g)):
            coupling = self.coupling[band * (band - 1) // 2 :][:band]
            rows.append(residual[band] + (coupling * residual[:band]).sum(0))
        return jnp.stack(rows) * jnp.exp(-self.log_width)

    def compute_whitening(self) -> Float[Array, "terms g g"]:
        band_count, term_count = self.mean.shape
        identity = jnp.broadcast_to(jnp.eye(band_count, dtype=self.mean.dtype), (term_count, band_count, band_count))
        return (
            identity.at[:, *np.tril_indices(band_count, -1)].set(self.coupling.T)
            * jnp.exp(-self.log_width).T[..., None]
        )


@dataclasses.dataclass(frozen=True)
class AdaptiveMixture(Emission, kind="AdaptiveMixture"):
    """The emission `Σ_k π_k(f, m) t(g; μ_k(f), σ_z² Λ_k(f), ν_k)`, with `Λ⁻¹ = Tᵀ diag(width⁻²) T`.

    With `s` the root mean square of `f`, the logits, `μ / s`, `ln(width / s)` and the unit triangular `T` are affine in
    `f / s` and `ln s`. The mixture is normalised inside the node, so the context can move its weights, which it could
    not do to a label's table without changing the tree's total.

    Args:
        component: The label `m`, if any, which adds to the logits.
        scale: The label `z`, if any, which multiplies every width.
        term_count: The number of terms `k`.

    Example:
        >>> import hipjax as hj
        >>> hj.Graph(hj.Packet(depth=2), hj.Network(), emission=AdaptiveMixture()).layers[0].shape.context_count
        64
    """

    term_count: int = 4

    def __post_init__(self) -> None:
        if not isinstance(self.term_count, int) or not 1 <= self.term_count <= _MAX_TERM_COUNT:
            raise ValueError(f"term_count must be an integer from 1 to {_MAX_TERM_COUNT}, got {self.term_count!r}")

    def get_settings(self) -> Settings:
        stored = {"component": self.component, "scale": self.scale, "term_count": self.term_count}
        return stored | self.get_subclass_settings(AdaptiveMixture)

    def initialise_parameters(
        self, shape: EmissionShape, summary: DataSummary, rng: np.random.Generator
    ) -> AdaptiveParameters:
        band_count, count = shape.band_count, self.term_count
        context_powers = np.diag(summary.moments)[band_count:-1]
        floor = np.sqrt(summary.floor.min(where=summary.floor > 0, initial=1.0)) if shape.context_count else 1.0
        contrast = np.sqrt(context_powers.sum() / max(shape.context_count, 1) + floor**2)
        bias = np.zeros((band_count * (band_count + 3) // 2 + 1, count))
        if not shape.context_count:
            bias[:band_count] = summary.band_mean[:, None] / _MEAN_GAIN
        offsets = np.linspace(0, -0.7 if shape.context_count else -2, count)
        bias[band_count : 2 * band_count] = np.log(summary.band_std / contrast)[:, None] + offsets
        return AdaptiveParameters(
            np.zeros((bias.size, shape.context_count)),
            np.zeros(bias.size),
            bias.ravel(),
            np.array(math.log(floor)),
            np.full(count, math.log(_STARTING_DEGREES)),
            0.2 * np.linspace(-1, 1, shape.scale_count) * (shape.scale_count > 1),
            rng.normal(0, 0.5, (shape.component_count, count)) * (shape.component_count > 1),
        )

    def _predict_terms(self, parameters: AdaptiveParameters, f: Float[Array, " f"], band_count: int) -> _Terms:
        contrast = jnp.sqrt(jnp.square(f).sum() / max(len(f), 1) + jnp.exp(2 * parameters.log_floor))
        log_contrast = jnp.log(contrast)
        # The offset centres `ln s` for photographs. Without a context `s` is constant, and the bias suffices.
        outputs = parameters.weights @ f / contrast + parameters.contrast_weights * (log_contrast + 2.5) * bool(len(f))
        rows = (outputs + parameters.bias).reshape(-1, self.term_count)
        return _Terms(
            rows[:band_count] * (_MEAN_GAIN * contrast),
            jnp.clip(rows[band_count : 2 * band_count], -_MAX_LOG_WIDTH, _MAX_LOG_WIDTH) + log_contrast,
            rows[2 * band_count : -1],
            jax.nn.log_softmax(rows[-1] + parameters.component_logits),
        )

    def _mix_terms(
        self,
        parameters: AdaptiveParameters,
        log_weights: Float[Array, "m terms"],
        squared_distance: Float[Array, " terms"],
        log_determinant: Float[AnyArray, " terms"],
        band_count: AnyArray | int,
    ) -> Float[Array, "z m"]:
        degrees, log_scales = student_form.convert_to_degrees(parameters.log_degrees), parameters.log_scales[:, None]
        log_peak = student_form.compute_log_peak_ratio(degrees, band_count)
        log_widths = log_scales + math.log(2 * math.pi) / 2
        log_peak -= band_count * log_widths
        log_decay = student_form.compute_log_decay(squared_distance * jnp.exp(-2 * log_scales), degrees, band_count)
        return jax.nn.logsumexp((log_determinant + log_peak + log_decay)[:, None] + log_weights, axis=2)

    def compute_log_evidence(
        self, parameters: AdaptiveParameters, g: Float[Array, " g"], f: Float[Array, " f"]
    ) -> Float[Array, "z m"]:
        terms = self._predict_terms(parameters, f, len(g))
        squared_distance = jnp.square(terms.whiten(g)).sum(0)
        return self._mix_terms(parameters, terms.log_weights, squared_distance, -terms.log_width.sum(0), len(g))

    def compute_marginal_log_evidence(
        self, parameters: AdaptiveParameters, g: Float[Array, " g"], f: Float[Array, " f"], present: Bool[Array, " g"]
    ) -> Float[Array, "z m"]:
        """A marginal of a t density has the Gaussian's marginal scale matrix, and the same `ν`."""
        terms = self._predict_terms(parameters, f, len(g))
        whitening, log_determinant = terms.compute_whitening(), -terms.log_width.sum(0)
        whitened_mean = (whitening * terms.mean.T[:, None]).sum(2)
        gaussian = WhitenedGaussian(whitening, whitened_mean, log_determinant, len(g), parameters.log_scales)
        marginal = gaussian.marginalise(present)
        squared_distance = jnp.square((marginal.residual * g).sum(2) - marginal.mean).sum(1)
        return self._mix_terms(
            parameters, terms.log_weights, squared_distance, marginal.log_determinant, marginal.band_count
        )

    def sample(
        self,
        parameters: AdaptiveParameters,
        key: PRNGKeyArray,
        f: Float[Array, " f"],
        scale: Int[Array, ""],
        component: Int[Array, ""],
    ) -> Float[Array, " g"]:
        parameters, (term_key, deviation_key) = jax.tree.map(jnp.asarray, parameters), jax.random.split(key)
        band_count = (math.isqrt(8 * len(parameters.bias) // self.term_count + 1) - 3) // 2  # inverts the row count
        terms = self._predict_terms(parameters, f, band_count)
        term = jax.random.categorical(term_key, terms.log_weights[component])
        degrees = jnp.asarray(student_form.convert_to_degrees(parameters.log_degrees))[term]
        deviation = student_form.draw_deviation(deviation_key, degrees, band_count)
        deviation *= jnp.exp(terms.log_width[:, term] + parameters.log_scales[scale])
        for band in range(1, band_count):  # forward substitution in T
            coupling = terms.coupling[band * (band - 1) // 2 :, term][:band]
            deviation = deviation.at[band].subtract((coupling * deviation[:band]).sum())
        return terms.mean[:, term] + deviation
