"""The density of noisy images that follows from a density of clean images.

Given the labels, a noisy node's residual `g − M f` has covariance `σ²Λ + s²I + M Cov(f) Mᵀ`, where `Cov(f)` is the
covariance of the noise in its context. Treating the nodes as independent given the labels is exact when `M = 0`.
Images and variances are in the model's centred units.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike
from scipy import special

from hipjax._utils.numerics import AnyArray, compile_kernel, multiply_matrices
from hipjax.model.batching.terms import TermCache
from hipjax.model.engine import geometry, messages
from hipjax.model.engine.edges import build_layout
from hipjax.model.engine.forest import Forest, build_forest
from hipjax.model.engine.parameters import LayerTerms
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.model.model import Model
from hipjax.restoration.feature_noise import compute_edge_gains, compute_noise_covariances

_OUTLIER_PROBABILITY = 1e-5  # that a node drawn from the model is treated as an outlier


class NoisyEmission(NamedTuple):
    """`ln E[z, m] = constant + Σ_i (linear_i + quadratic_i t_i) t_i`, with `t = projection · [g; f]`.

    The projection diagonalises `Λ` and the noise covariance jointly, so one projection serves every scale. In a block
    of nodes, each array has a leading axis of groups.
    """

    projection: Float[AnyArray, "m g v"]
    quadratic: Float[AnyArray, "m z g"]
    linear: Float[AnyArray, "m z g"]
    constant: Float[AnyArray, "m z"]
    log_peak: Float[AnyArray, "m z"]  # ln E at the mean


def compute_noisy_emissions(
    model: Model, variance: float, shape: Sequence[int], includes_noise: bool = False
) -> TermCache:
    """Return the terms for images of `shape` under white noise of `variance`, with `NoisyEmission`s as weights.

    If `includes_noise`, `model` was fitted to noisy images, and the noise is a lower bound on its covariances instead
    of a term to add. A covariance below that bound would give a Wiener gain outside [0, 1], which amplifies.
    """
    graph, combine = model.graph, np.maximum if includes_noise else np.add
    covariances = dict(zip(graph.layers, compute_noise_covariances(graph), strict=True))

    def add_noise(layer: Layer, parameters: PyTree, _: object, present: Bool[AnyArray, " g"] | None) -> NoisyEmission:
        gaussian = layer.emission.get_gaussian_form(parameters).whiten().marginalise(present)
        gains = compute_edge_gains(graph, layer, shape, present)
        covariance = variance * np.outer(gains, gains) * covariances[layer]
        noise_variances, axes = np.linalg.eigh(gaussian.residual @ covariance @ gaussian.residual.mT)
        scales = np.exp(gaussian.log_scales)[:, None]
        variances = combine(scales**2, noise_variances.clip(0)[:, None])
        means = scales * (gaussian.mean[:, None] @ axes)
        log_peak = gaussian.log_peak.T - np.log(variances / scales**2).sum(2) / 2
        constant = log_peak - (means**2 / variances).sum(2) / 2
        return NoisyEmission(axes.mT @ gaussian.residual, -0.5 / variances, means / variances, constant, log_peak)

    return TermCache(graph, model.parameters, prepare=add_noise)


def compute_finest_variance(model: Model) -> float:
    """Return the geometric mean of the conditional variances in the finest layer that has bands."""
    layer, parameters = next(pair for pair in zip(model.graph.layers, model.parameters, strict=True) if pair[0].bands)
    gaussian = layer.emission.get_gaussian_form(jax.device_get(parameters.emission)).whiten()
    return float(np.exp(2 * (gaussian.log_scales.mean() - gaussian.log_determinant.mean() / len(layer.bands))))


def _compute_log_evidence(emission: NoisyEmission, features: Float[Array, "k v n"]) -> Float[Array, "k m z n"]:
    k, m, g, v = emission.projection.shape
    t = multiply_matrices(emission.projection.reshape(k, m * g, v), features).reshape(k, m, g, -1)
    polynomial = multiply_matrices(emission.quadratic, t * t) + multiply_matrices(emission.linear, t)
    return polynomial + emission.constant[..., None]


def compute_outlier_weights(squared_distance: Float[Array, "*nodes"], band_count: int) -> Float[Array, "*nodes"]:
    """Return each node's factor on its precision, given the least squared Mahalanobis distance over its labels.

    It is 1 unless no label explains the node, and otherwise makes the nearest label plausible. A Gaussian's score
    grows linearly with the residual, so an edge or marker outside the training distribution would be moved without
    bound. With this factor the score decays to zero instead.
    """
    limit = float(special.chdtri(band_count, _OUTLIER_PROBABILITY))
    return limit / jnp.maximum(squared_distance, limit)


def _temper_outliers(emission: NoisyEmission, log_evidence: Float[Array, "k m z n"]) -> Float[Array, "k m z n"]:
    """Scale each node's precisions by its outlier weight. The normalising constants stay, so its cost is bounded."""
    deficit = emission.log_peak[..., None] - log_evidence
    weights = compute_outlier_weights(2 * jax.lax.stop_gradient(deficit).min((1, 2)), emission.projection.shape[2])
    return jnp.subtract(emission.log_peak[..., None], deficit * weights[:, None, None])


def _compute_log_prob(graph: Graph, terms: Sequence[LayerTerms], forest: Forest) -> Float[Array, " trees"]:
    def compute_evidence(_: Layer, emission: NoisyEmission, features: Array, __: Array) -> Array:
        return _temper_outliers(emission, _compute_log_evidence(emission, features)).swapaxes(1, 2)

    return messages.pass_upward(graph, terms, forest, compute_evidence=compute_evidence).sum(1)


def make_log_likelihood(
    model: Model, crops: Sequence[Float[AnyArray, "rows cols *channels"]]
) -> Callable[[float], float]:
    """Return the log-likelihood of equally shaped noisy `crops`, up to a constant, as a function of the variance."""
    stack = np.array(crops)
    centres = np.full((len(stack), 2), stack.shape[1:3], np.float32) / 2
    forest = jax.device_put(build_forest(model.graph, stack, centres))

    def compute_log_likelihood(variance: float) -> float:
        terms = compute_noisy_emissions(model, variance, stack.shape[1:]).get_terms(forest)
        return float(np.asarray(compile_kernel(_compute_log_prob)(model.graph, terms, forest)).sum(dtype=float))

    return compute_log_likelihood


def _compute_score(
    graph: Graph, terms: Sequence[LayerTerms], noisy: Float[Array, "rows cols *channels"], centre: Float[Array, "2"]
) -> Float[Array, "rows cols *channels"]:
    def compute_total(image: Array) -> Array:
        return _compute_log_prob(graph, terms, build_forest(graph, image, centre)).sum()

    return jax.grad(compute_total)(noisy)


def compute_shifted_score(
    model: Model,
    emissions: TermCache,
    noisy: Float[AnyArray, "rows cols *channels"],
    centre: Float[np.ndarray, "2"],
    margin: ArrayLike,
    offset: Int[np.ndarray, "2"],
) -> Float[np.ndarray, "rows cols *channels"]:
    """Return `∇ ln p(noisy)` with the trees shifted by `offset`, which is clipped to `margin` (one, or one per axis).

    An axis with a margin is mirrored to whole blocks, so that nearby sizes share a program. One without is not padded.
    """
    graph, shape, offset = model.graph, np.array(noisy.shape[:2]), np.minimum(offset, margin)
    padded_shape = np.where(margin, np.add(geometry.compute_padded_shape(graph, noisy.shape), margin), shape)
    widths = [*zip(offset, padded_shape - shape - offset, strict=True), *[(0, 0)] * (noisy.ndim - 2)]
    terms = emissions.get_terms(
        build_layout(graph.geometry, geometry.compute_tree_extents(graph, padded_shape.tolist()))
    )
    padded = np.pad(noisy, widths, "reflect")
    score = compile_kernel(_compute_score)(graph, terms, padded, (centre + offset).astype(model.dtype))
    return np.asarray(score)[offset[0] :, offset[1] :][: shape[0], : shape[1]]
