"""Statistics of a model's labels in each ring about a candidate.

A region is described by how often each ring uses each component, and by the components' mean whitened residuals
there. These are the Fisher scores of the mixture weights and means, as if each ring had its own.
"""

from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from hipjax._utils.numerics import compile_kernel
from hipjax._utils.threads import map_in_threads
from hipjax.classification.regions import Regions
from hipjax.classification.rules import polar
from hipjax.model.engine import messages
from hipjax.model.engine.forest import build_forest, select_layer_features
from hipjax.model.engine.geometry import convert_to_grid
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.model.model import Model

RingMeans = list[Float[np.ndarray, "*regions radii rings components 1+bands"]]  # one per layer that has bands

_STACK_SIZE = 8
_OCCUPANCY_FLOOR, _RESIDUAL_FLOOR = 1e-3, 0.6  # the second is a multiple of a component's mean occupancy


def _compute_statistics(
    graph: Graph, pool: bool, weights: PyTree, images: Float[Array, "n radii angles"]
) -> list[Array]:
    """Return, per layer, `γ_m · [1; L⁻¹((g − M f)/σ − ḡ)]` at each node or, with `pool`, its mean over each ring."""
    (terms, residual_maps), (count, radius_count, angle_count) = weights, images.shape
    forest = build_forest(graph, images, np.zeros((count, 2), np.float32))
    marginals, _ = messages.compute_marginals(graph, terms, forest, messages.make_zero_biases(graph, forest))
    statistics = []
    for layer, layer_terms, (inverse_scales, matrix) in zip(graph.layers, terms, residual_maps, strict=True):
        if not layer.bands:
            continue
        nodes, names = forest[layer.level], (layer.emission.component, layer.emission.scale)
        components, scales = (marginals[name,][layer.level] if name else nodes.weights[None] for name in names)
        features = select_layer_features(graph, layer, nodes, layer_terms.context)
        vectors = jnp.concatenate([features * (scales * inverse_scales[:, None, None]).sum(0), nodes.weights[None]])
        # The images' trees are consecutive, like those of one tall image.
        tall_shape = count * radius_count, angle_count
        grids = [convert_to_grid(graph, layer.level, x, tall_shape) for x in (components, vectors)]
        sums = jnp.einsum(f"yxm,yxv->y{'' if pool else 'x'}mv", *grids, precision="highest")
        means = jnp.einsum("mgv,...mv->...mg", matrix, sums, precision="highest") / grids[0].shape[1]
        statistics.append(means.reshape(count, -1, *means.shape[1:]))
    return statistics


def _make_residual_map(layer: Layer, parameters: PyTree) -> tuple[np.ndarray, np.ndarray]:
    """Return `1/σ`, and each component's matrix from `[g/σ; f/σ; 1]` to `[1; residual]`.

    An emission with no Gaussian form has the bands `g` themselves as its residual.
    """
    shape = layer.shape
    if layer.emission.implements("get_gaussian_form"):
        gaussian = layer.emission.get_gaussian_form(parameters).whiten()
        inverse_scales, affine_map = np.exp(-gaussian.log_scales), gaussian.affine_map
    else:
        inverse_scales = np.ones(shape.scale_count, np.float32)
        affine_map = np.tile(
            np.eye(shape.band_count, shape.feature_count + 1, dtype="f"), (shape.component_count, 1, 1)
        )
    matrix = np.pad(affine_map, [(0, 0), (1, 0), (0, 0)])
    matrix[:, 0, -1] = 1
    return inverse_scales, matrix


def _bind_statistics(model: Model, pool: bool) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Return `_compute_statistics` of windows, with the leading axes (region, outer radius, view)."""
    graph, units, emissions = model.graph, model.units.detach(), jax.device_get([x.emission for x in model.parameters])
    residual_maps = list(map(_make_residual_map, graph.layers, emissions, strict=True))
    weights = model.term_cache.complete_terms, jax.device_put(residual_maps)

    def compute_for_windows(windows: Float[np.ndarray, "n rows cols"]) -> list[np.ndarray]:
        views = polar.compute_views(graph, windows)
        layers = compile_kernel(_compute_statistics, 2)(
            graph, pool, weights, units.centre(views.reshape(-1, *views.shape[2:]), np.float32)
        )
        return [np.asarray(x, float).reshape(len(windows), -1, polar.VIEWS_PER_RADIUS, *x.shape[1:]) for x in layers]

    return compute_for_windows


def iterate_ring_means(model: Model, regions: Regions) -> Iterator[RingMeans]:
    """Yield, for a few regions at a time, the ring means at each outer radius, averaged over its views."""
    compute_statistics = _bind_statistics(model, pool=True)

    def compute_batch(start: int) -> RingMeans:
        windows = list(regions[start : start + _STACK_SIZE])
        stack = np.resize(windows, (_STACK_SIZE, *regions.view.window))  # one shape, so one compilation
        return [layer[: len(windows)].mean(2) for layer in compute_statistics(stack)]

    return map_in_threads(compute_batch, range(0, len(regions), _STACK_SIZE))


def compute_features(ring_means: RingMeans) -> tuple[np.ndarray, np.ndarray]:
    """Return the occupancy and residual features, with stabilised variances. It accepts NumPy and JAX arrays."""
    xp = ring_means[0].__array_namespace__()
    occupancies, residuals = [], []
    for layer in ring_means:
        *batch_shape, ring_count, component_count, _ = layer.shape
        kernel = np.exp(-np.square(np.arange(ring_count)[:, None] - np.arange(ring_count)))
        smoothed = (kernel / kernel.sum(1, keepdims=True)) @ layer.reshape(*batch_shape, ring_count, -1)
        occupancy, residual = xp.split(smoothed.reshape(layer.shape), [1], axis=-1)
        occupancies.append(xp.sqrt(occupancy + _OCCUPANCY_FLOOR).reshape(*batch_shape, -1))
        residuals.append((residual / xp.sqrt(occupancy + _RESIDUAL_FLOOR / component_count)).reshape(*batch_shape, -1))
    return xp.concatenate(occupancies, axis=-1), xp.concatenate(residuals, axis=-1)


def attribute_to_pixels(
    model: Model, window: Float[np.ndarray, "rows cols"], baseline: RingMeans, gradients: Sequence[np.ndarray]
) -> Float[np.ndarray, "classes rows cols"]:
    """Distribute `gradients · (ring means − baseline)` over the nodes, and each node's term over its pixels."""
    class_count, shape, cells = len(gradients[0]), polar.compute_polar_shape(model.graph), []
    for nodes, mean, gradient in zip(_bind_statistics(model, False)(window[None]), baseline, gradients, strict=True):
        ring_count, angle_count = nodes.shape[3:5]
        deviations = nodes[0] - mean[:, None, :, None] / angle_count
        terms = np.einsum("rvyxmg,crymg->crvyx", deviations, gradient) / polar.VIEWS_PER_RADIUS
        side = shape[0] // ring_count
        cells.append(np.kron(terms, np.ones((side, side)) / side**2).reshape(class_count, -1))
    return (sum(cells) @ polar.get_polar_matrix(window.shape, shape)).reshape(class_count, *window.shape)
