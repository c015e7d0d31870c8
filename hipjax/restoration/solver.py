"""MAP-EM and blocked Gibbs sampling for any linear observation, in the model's centred units.

Given the labels the image is Gaussian, so each step passes messages and then solves a linear system by conjugate
gradients. Weighting the labels by their posterior is EM; drawing them, and perturbing the system, is Gibbs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hipjax._utils.numerics import AnyArray
from hipjax.model.emissions.gaussian_form import WhitenedGaussian
from hipjax.model.engine import conditioning, geometry, messages
from hipjax.model.engine.forest import (
    Forest,
    analyse_images,
    build_forest,
    compute_node_features,
    gather_edge_nodes,
    select_layer_features,
)
from hipjax.model.engine.parameters import LayerTerms, prepare_terms
from hipjax.model.graph import Graph
from hipjax.model.model import Model
from hipjax.restoration.conjugate_gradients import maximise_quadratic
from hipjax.restoration.wiener import compute_outlier_weights

Image = Float[Array, "rows cols *channels"]


class Observation(NamedTuple):
    """`values = operator(image) + noise`. The functions are linear, and wrapped in `jax.tree_util.Partial`."""

    operator: Callable[[Image], Array]
    values: AnyArray
    precision: Float[AnyArray, ""]
    project: Callable[[Image], Image]  # orthogonally, on the changes that exact observations allow


class Placement(NamedTuple):
    """Where the trees lie on the image."""

    offset: Int[np.ndarray, "2"] | None  # None for no shift, and no margin
    centre: Float[AnyArray, "2"]


class _Quadratic(NamedTuple):
    """The terms `Σ_m weights · |matrix · v|² / 2 − linear · v` of some nodes' negative log-prior."""

    matrix: Float[Array, "*groups m g v"]
    weights: Float[Array, "*groups m n"]  # Σ_z γ / σ²
    linear: Float[Array, "*groups v n"]  # Σ_z Σ_m γ matrixᵀ L⁻¹ḡ / σ

    def apply_transpose(self, values: Float[Array, "m g n"]) -> Float[Array, "v n"]:
        transposed = jax.lax.optimization_barrier(self.matrix.transpose(2, 0, 1))  # or XLA takes a slower product
        return jnp.tensordot(transposed, values, 2, precision="highest")

    def apply_hessian(self, features: Float[Array, "*groups v n"]) -> Float[Array, "*groups v n"]:
        if self.matrix.ndim == 4:
            return jax.vmap(_Quadratic.apply_hessian)(self, features)
        whitened = jnp.tensordot(self.matrix, features, 1, precision="highest")
        return self.apply_transpose(self.weights[:, None] * whitened)

    def perturb(self, key: PRNGKeyArray) -> _Quadratic:
        """Add noise whose covariance is the Hessian, for nodes that have one component each."""
        if self.matrix.ndim == 4:
            return jax.vmap(_Quadratic.perturb)(self, jax.random.split(key, len(self.matrix)))
        noise = jax.random.normal(key, (self.matrix.shape[1], self.weights.shape[1]), self.weights.dtype)
        deviations = jnp.sqrt(jnp.maximum(self.weights, 0))[:, None]
        return self._replace(linear=self.linear + self.apply_transpose(deviations * noise))


def _shift_image(graph: Graph, placement: Placement, image: Image) -> tuple[Image, Float[Array, "2"]]:
    """An axis shorter than a block is not shifted, because mirroring it would only repeat the image."""
    block, centre = graph.transform.block, jnp.asarray(placement.centre)
    for axis, side in enumerate(image.shape[:2]):
        if placement.offset is not None and side >= block:
            widths, length = [(0, 0)] * image.ndim, side + -side % block + block
            widths[axis], offset = (block, length - side), placement.offset[axis]
            image = jax.lax.dynamic_slice_in_dim(jnp.pad(image, widths, "reflect"), block - offset, length, axis)
            centre = centre.at[axis].add(offset)
    return image, centre


def _compute_posteriors(
    graph: Graph, terms: Sequence[LayerTerms], forest: Forest, biases: messages.Biases
) -> tuple[Float[Array, "trees levels"], list[Float[Array, "z m nodes trees"]]]:
    """Return the log-likelihood, and each layer's joint posterior of scale and component."""
    keys = [tree.emission.label_names for tree in graph.trees if tree.emission.label_names]
    probes = messages.make_zero_biases(graph, forest, keys) | dict(biases)
    marginals, log_terms = messages.compute_marginals(graph, terms, forest, probes)
    posteriors = []
    for layer in graph.layers:
        names, shape = layer.emission.label_names, forest[layer.level].weights.shape
        posterior = marginals[names][layer.level] if names else jnp.ones(shape, log_terms.dtype)
        posteriors.append(posterior.reshape(layer.scale_count, layer.component_count, *shape))
    return log_terms, posteriors


def _list_features(graph: Graph, forest: Forest, image: Image) -> list[Float[Array, "*groups v n"]]:
    """Return `[g; f]` of each layer's nodes and then, if it has any, of its groups of edge nodes.

    They stay in raster order: the forest's order would cost two permutations in each iteration of the solver.
    """
    pyramid, features = analyse_images(graph, image), []
    for layer in (layer for layer in graph.layers if layer.bands):
        nodes, split = forest[layer.level], pyramid[graph.depths[layer.level] - 1]
        row_count, column_count = split.leaves.shape[-2:]
        grids = compute_node_features(graph, layer.level, split, (range(row_count), range(column_count)))
        values = select_layer_features(graph, layer, nodes._replace(features=jnp.asarray(grids)))
        features.append(values.reshape(len(values), -1))
        if edges := nodes.edges:
            indices = np.arange(row_count * column_count).reshape(row_count, column_count)
            sources = geometry.convert_from_grid(graph, layer.level, indices, image.shape, 0)
            features.append(gather_edge_nodes(values, edges._replace(indices=sources.ravel()[edges.indices])))
    return features


def _weight_nodes(
    gaussian: WhitenedGaussian, posterior: Float[Array, "z m n"], features: Float[Array, "v n"]
) -> _Quadratic:
    polynomial = jax.tree.map(jnp.asarray, gaussian.expand())
    factors = jnp.stack([polynomial.inverse_scale, polynomial.precision])
    distance = jnp.square(jnp.tensordot(polynomial.residual.swapaxes(0, 1), features, 1, precision="highest")).sum(0)
    alignment = jnp.matmul(polynomial.linear, features, precision="highest")
    squared_distances = factors[1, :, None, None] * distance - 2 * factors[0, :, None, None] * alignment
    squared_distances += jnp.square(gaussian.mean).sum(1, keepdims=True)
    outlier_weights = compute_outlier_weights(squared_distances.min((0, 1)), gaussian.mean.shape[1])
    mean_weights, weights = jnp.tensordot(factors, posterior, 1, precision="highest") * outlier_weights
    return _Quadratic(polynomial.residual, weights, jnp.matmul(polynomial.linear.T, mean_weights, precision="highest"))


def _list_quadratics(
    model: Model, forest: Forest, posteriors: Sequence[Array], shape: Sequence[int]
) -> list[_Quadratic]:
    """Return the terms of the expected log-prior of an image of `shape`, one for each result of `_list_features`."""
    graph, quadratics = model.graph, []
    shape = geometry.compute_padded_shape(graph, shape) if graph.padding == "reflect" else shape
    for layer, parameters, posterior in zip(graph.layers, model.parameters, posteriors, strict=True):
        if not layer.bands:
            continue
        nodes = forest[layer.level]
        features = select_layer_features(graph, layer, nodes)
        gaussian = layer.emission.get_gaussian_form(parameters.emission).whiten()
        node_posterior = (posterior * nodes.weights).reshape(*posterior.shape[:2], -1)
        matrix, *per_node = _weight_nodes(gaussian, node_posterior, features.reshape(len(features), -1))
        grids = (
            geometry.convert_to_grid(graph, layer.level, x.reshape(-1, *nodes.weights.shape), shape) for x in per_node
        )
        quadratics.append(_Quadratic(matrix, *(jnp.reshape(x, (-1, x.shape[2])).T for x in grids)))
        if edges := nodes.edges:
            marginals = jax.vmap(gaussian.marginalise)(edges.present[:, np.array(layer.band_indices)])
            edge_posterior = gather_edge_nodes(posterior, edges) * (edges.indices >= 0)[:, None, None]
            quadratics.append(jax.vmap(_weight_nodes)(marginals, edge_posterior, gather_edge_nodes(features, edges)))
    return quadratics


def take_step(
    model: Model,
    observation: Observation,
    image: Image,
    placement: Placement,
    variance_floor: float,
    iterations: int,
    key: PRNGKeyArray | None = None,
) -> tuple[Image, Float[Array, ""]]:
    """Return the next image, and the log-posterior at this one. With a `key`, draw the next image.

    Without a `key` the log-posterior never decreases, unless a node is an outlier, whose prior term is weakened.

    `variance_floor` is a variance that the labels assume on every band, as in training. It stands for the uncertainty
    in the image, without which the labels would treat its smooth estimates as certain.
    """
    graph, (shifted, centre) = model.graph, _shift_image(model.graph, placement, image)
    floors = [variance_floor * (jnp.arange(len(x.features)) < len(x.bands)).astype(image.dtype) for x in graph.layers]
    forest = build_forest(graph, shifted, centre)
    terms, biases = prepare_terms(graph, model.parameters, forest, floors), {}
    if key is not None:
        label_key, prior_key, data_key = jax.random.split(key, 3)
        zeros = messages.make_zero_biases(graph, forest)
        biases = dict(conditioning.draw_posterior_labels(graph, terms, forest, zeros, label_key))
    log_prior, posteriors = _compute_posteriors(graph, terms, forest, biases)

    # The system is that of weighted least squares on the whitened residuals and the observation's error.
    quadratics = _list_quadratics(model, forest, posteriors, shifted.shape)
    data_linear = observation.precision * observation.values
    if key is not None:
        quadratics = [x.perturb(jax.random.fold_in(prior_key, index)) for index, x in enumerate(quadratics)]
        data_linear += jnp.sqrt(observation.precision) * jax.random.normal(data_key, data_linear.shape, image.dtype)

    def apply_linear_maps(point: Image) -> tuple[list[Array], Array]:
        return _list_features(graph, forest, _shift_image(graph, placement, point)[0]), observation.operator(point)

    def compute_gradient(point: Image, is_affine: Bool[Array, ""]) -> Image:
        (features, predicted), transpose = jax.vjp(apply_linear_maps, point)
        prior = [is_affine * x.linear - x.apply_hessian(v) for x, v in zip(quadratics, features, strict=True)]
        return observation.project(transpose((prior, is_affine * data_linear - observation.precision * predicted))[0])

    change = observation.project(maximise_quadratic(compute_gradient, image, iterations))
    error = observation.values - observation.operator(image)
    return image + change, log_prior.sum() - observation.precision * jnp.square(error).sum() / 2
