"""The Gaussian's evidence and statistics as matrix products, arranged for XLA. `gaussian_form` has the mathematics."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from hipjax._utils.numerics import AnyArray, materialise_on_cpu, multiply_batched, save_for_backward_pass
from hipjax.model.emissions.base import EmissionShape, Rotation
from hipjax.model.emissions.gaussian_form import GaussianForm
from hipjax.model.emissions.gaussian_learning import GaussianStatistics, impute_absent_bands
from hipjax.model.emissions.kernel import EvidenceKernel
from hipjax.model.emissions.pairs import FeaturePairs


class _Weights(NamedTuple):
    """A `GaussianPolynomial`. In a block, each leaf has a leading axis of groups."""

    projections: list[Float[AnyArray, "*rows inputs"]]  # see `_whitens`, and the parts in `FeaturePairs`
    linear: Float[AnyArray, "m v"]
    constant: Float[AnyArray, "z m"]
    inverse_scale: Float[AnyArray, " z"]
    precision: Float[AnyArray, " z"]


class _Sums(NamedTuple):
    """Sums over nodes, weighted by the posterior `γ[z, m]`."""

    products: list[Float[AnyArray, "*groups pairs rows"]]  # Σ γ v vᵀ / σ²
    features: Float[AnyArray, "*groups v m"] | None  # Σ γ v / σ; None without a mean
    occupancy: Float[AnyArray, "*groups z m"]  # Σ γ
    per_scale: Float[AnyArray, "*groups z 2"] | None  # Σ γ |residual v|² and Σ γ linear · v; None for one scale


@dataclasses.dataclass(frozen=True, eq=False)
class GaussianKernel(EvidenceKernel):
    shape: EmissionShape
    get_form: Callable[[PyTree], GaussianForm]
    has_mean: bool
    half_turn: Rotation | None

    @property
    def _whitens(self) -> bool:
        """Whether projecting the features on each component's axes is cheaper than weighting their products."""
        return 3 * self.shape.band_count < self.shape.feature_count

    @functools.cached_property
    def _pairs(self) -> FeaturePairs:
        return FeaturePairs(self.shape, self.half_turn)

    def prepare_weights(
        self, parameters: PyTree, floor: Float[AnyArray, " v"] | None, present: Bool[AnyArray, " g"] | None
    ) -> _Weights:
        polynomial = self.get_form(parameters).whiten().marginalise(present).expand(floor)
        if self._whitens:
            return _Weights([polynomial.residual.swapaxes(0, 1)], *polynomial[1:])
        return _Weights(self._pairs.pack_weights(polynomial.quadratic, may_halve=present is None), *polynomial[1:])

    def compute_log_evidence(
        self, weights: _Weights, features: Float[Array, "k v n"], node_weights: Float[Array, "k n"]
    ) -> tuple[Float[Array, "k z m n"], tuple[Array, AnyArray | None]]:
        if self._whitens:
            distance = jnp.square(multiply_batched(weights.projections[0], features)).sum(1)
        else:
            distance = self._pairs.compute_forms(weights.projections, features)
        distance, alignment = save_for_backward_pass(distance), None
        evidence = weights.constant[..., None] - weights.precision[..., None, None] / 2 * distance[:, None]
        if self.has_mean:
            alignment = multiply_batched(weights.linear, features)
            evidence += weights.inverse_scale[..., None, None] * alignment[:, None]
        return materialise_on_cpu(node_weights[:, None, None] * evidence), (distance, alignment)

    def compute_sums(
        self,
        weights: _Weights,
        features: Float[Array, "k v n"],
        node_weights: Float[Array, "k n"],
        intermediates: tuple[Array, Array | None],
        posterior: Float[Array, "k z m n"],
    ) -> _Sums:
        (distance, alignment), (group_count, scale_count, component_count, node_count) = intermediates, posterior.shape
        posterior = materialise_on_cpu(posterior * node_weights[:, None, None])
        by_scale = posterior.reshape(group_count, scale_count, -1)
        # XLA is fastest at matrix products with the larger operand first, and with two columns rather than one.
        factors = jnp.stack([weights.precision, weights.inverse_scale], axis=1)
        scaled = multiply_batched(factors, by_scale).reshape(group_count, 2, component_count, node_count)
        terms = jnp.stack([distance, jnp.zeros_like(distance) if alignment is None else alignment], axis=1)
        return _Sums(
            self._pairs.compute_sums(len(weights.projections), features, scaled[:, 0]),
            None if alignment is None else multiply_batched(features, scaled[:, 1].mT),
            posterior.sum(3),
            multiply_batched(by_scale, terms.reshape(group_count, 2, -1).mT) if scale_count > 1 else None,
        )

    def convert_sums(
        self, sums: _Sums, parameters: PyTree, floor: Float[np.ndarray, " v"], present: Bool[np.ndarray, " g"] | None
    ) -> GaussianStatistics:
        """The statistics are their expectation with the floor's noise added to the features."""
        gaussian, occupancy, size = self.get_form(parameters).whiten(), np.asarray(sums.occupancy), len(floor) + 1
        moments = np.zeros((self.shape.component_count, size, size))
        moments[:, :-1, :-1] = self._pairs.unpack_sums(sums.products)
        moments[:, :-1, :-1] += np.multiply.outer(np.exp(-2 * gaussian.log_scales) @ occupancy, np.diag(floor))
        moments[:, -1, :-1] = moments[:, :-1, -1] = 0 if sums.features is None else sums.features.T
        moments[:, -1, -1] = occupancy.sum(0)
        distance, alignment = np.zeros((2, len(occupancy))) if sums.per_scale is None else sums.per_scale.T
        distance = distance + occupancy @ gaussian.marginalise(present).compute_noise_distance(floor)
        statistics = GaussianStatistics(moments, occupancy, distance, np.asarray(alignment))
        return statistics if present is None else impute_absent_bands(statistics, gaussian, present)
