"""The kernel of an emission that has only the per-node methods."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from hipjax._utils.numerics import AnyArray
from hipjax.model.emissions.base import Emission, EmissionShape
from hipjax.model.emissions.kernel import EvidenceKernel

_DITHER = np.random.default_rng(0).uniform(-np.sqrt(3), np.sqrt(3), 4099)  # unit variance; a prime length


class _Weights(NamedTuple):
    parameters: PyTree
    floor: Float[AnyArray, " v"] | None
    present: Bool[AnyArray, " g"] | None


@dataclasses.dataclass(frozen=True)
class AutodiffKernel(EvidenceKernel):
    """Maps an emission's methods over nodes. Without a closed-form update, its statistics are the gradient.

    The variance floor is a fixed dither on the features, so no emission can collapse on a blank area.
    """

    emission: Emission
    shape: EmissionShape

    def prepare_weights(
        self, parameters: PyTree, floor: Float[AnyArray, " v"] | None, present: Bool[AnyArray, " g"] | None
    ) -> _Weights:
        return _Weights(parameters, floor, present)

    def _split_features(
        self, weights: _Weights, features: Float[Array, "v n"], node_weights: Float[Array, " n"]
    ) -> tuple[Float[Array, "g n"], Float[Array, "f n"]]:
        # Padding is zero, where a norm's gradient would be NaN even with a posterior of zero.
        vectors = jnp.where(node_weights > 0, features, 1)
        if weights.floor is not None:
            vectors += (jnp.sqrt(weights.floor) * jnp.resize(_DITHER.astype(vectors.dtype), vectors.T.shape)).T
        return vectors[: self.shape.band_count], vectors[self.shape.band_count :]

    def _compute_group_evidence(
        self, weights: _Weights, features: Float[Array, "v n"], node_weights: Float[Array, " n"]
    ) -> Float[Array, "z m n"]:
        label_shape = self.shape.scale_count, self.shape.component_count

        def compute_node_evidence(g: Array, f: Array) -> Array:
            if weights.present is None:
                evidence = self.emission.compute_log_evidence(weights.parameters, g, f)
            else:
                present = jnp.asarray(weights.present)
                evidence = self.emission.compute_marginal_log_evidence(weights.parameters, g, f, present)
            try:
                return jnp.broadcast_to(evidence, label_shape)
            except ValueError:
                raise ValueError(
                    f"{type(self.emission).__name__} gave log-evidence of shape {jnp.shape(evidence)}, which does not "
                    f"broadcast to (scale_count, component_count) = {label_shape}"
                ) from None

        with jax.default_matmul_precision("highest"):
            evidence = jax.vmap(compute_node_evidence, 1, 2)(*self._split_features(weights, features, node_weights))
        return evidence * node_weights

    def compute_log_evidence(
        self, weights: _Weights, features: Float[Array, "k v n"], node_weights: Float[Array, "k n"]
    ) -> tuple[Float[Array, "k z m n"], None]:
        return jax.vmap(self._compute_group_evidence)(weights, features, node_weights), None

    def _compute_group_sums(self, weights: _Weights, features: Array, node_weights: Array, posterior: Array) -> PyTree:
        def compute_expected_log_likelihood(parameters: PyTree) -> Array:
            evidence = self._compute_group_evidence(weights._replace(parameters=parameters), features, node_weights)
            return (posterior * evidence).sum()

        if not self.emission.implements("update_parameters"):
            return jax.grad(compute_expected_log_likelihood)(weights.parameters)
        present = jnp.ones(self.shape.band_count, bool) if weights.present is None else jnp.asarray(weights.present)
        g, f = self._split_features(weights, features, node_weights)
        compute_statistics = functools.partial(self.emission.compute_statistics, weights.parameters, g.T, f.T, present)
        with jax.default_matmul_precision("highest"):
            return compute_statistics(jnp.moveaxis(posterior * node_weights, 2, 0))

    def compute_sums(
        self,
        weights: _Weights,
        features: Float[Array, "k v n"],
        node_weights: Float[Array, "k n"],
        intermediates: None,
        posterior: Float[Array, "k z m n"],
    ) -> PyTree:
        return jax.vmap(self._compute_group_sums)(weights, features, node_weights, posterior)
