"""Ancestral sampling of Eq. 7, from the roots down."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hipjax._utils.numerics import AnyArray
from hipjax.model.engine import forest, geometry, passes
from hipjax.model.engine.parameters import LayerParameters, normalise_table
from hipjax.model.graph import Graph
from hipjax.model.labels import parent
from hipjax.model.layer import Layer
from hipjax.wavelets.bands import compute_band_shape
from hipjax.wavelets.transform import Split

LabelMaps = dict[str, Int[AnyArray, "y x"]]


class FixedLevel(NamedTuple):
    """What is fixed at one level before the draw: every label, and perhaps the bands."""

    labels: LabelMaps
    leaves: Float[Array, "g y x"] | None


def _draw_labels(
    layer: Layer, parameters: LayerParameters, noise: Mapping[str, Array], parents: LabelMaps, zones: AnyArray | None
) -> LabelMaps:
    labels: LabelMaps = {}
    for label in layer.tree.sort_labels():
        rows, columns = np.indices(noise[label.name].shape, sparse=True)
        stride = 2 if layer.sibling_count == 4 else 1
        known = labels | {parent(name): values[rows // stride, columns // stride] for name, values in parents.items()}
        position = {"none": 0, "child": rows % stride * stride + columns % stride, "zone": zones}[label.position]
        table = jnp.cumsum(normalise_table(parameters.log_tables[label.name]), axis=-1)
        cumulative = table[(position, *(known.get(name, 0) for name in label.given))]
        labels[label.name] = (cumulative[..., :-1] <= noise[label.name][..., None]).sum(-1)
    return labels


def _draw_bands(
    layer: Layer,
    parameters: LayerParameters,
    labels: LabelMaps,
    key: PRNGKeyArray,
    noise: Float[Array, "g y x"],
    context: Float[Array, "inputs y x"],
) -> Float[Array, "g y x"]:
    emission, zeros = layer.emission, np.zeros(noise.shape[1:], np.int32)
    scale, component = (jnp.asarray(labels.get(name or "", zeros)) for name in (emission.scale, emission.component))
    if layer.has_context_per_child:
        by_child = forest.apply_context(layer, parameters.context, jnp.asarray(passes.split_children(context)))
        f = jnp.asarray(passes.merge_children(by_child, noise.shape[1:]))
    else:
        f = forest.apply_context(layer, parameters.context, context)
    noise, f = (jnp.moveaxis(x, 0, -1) for x in (noise, f))
    with jax.default_matmul_precision("highest"):
        bands = emission.sample_level(parameters.emission, key, noise, f, scale, component)
    if bands.shape != noise.shape:
        raise ValueError(f"{type(emission).__name__}.sample gave shape {bands.shape[2:]}, expected {noise.shape[2:]}")
    return jnp.moveaxis(bands, -1, 0)


def _draw_leaves(
    graph: Graph,
    level: int,
    shape: Sequence[int],
    branches: Float[Array, "bands channels y x"],
    layer_samplers: Sequence[tuple[Layer, Callable[[Array], Array]]],
) -> Float[Array, "g y x"]:
    """Return a level's leaves, given each layer's function from the context's features to its bands.

    Every pass draws all nodes again from the same noise. That leaves those of the earlier passes as they were, since
    their context is unchanged.
    """
    names, (row_count, column_count) = graph.leaves(level), branches.shape[-2:]
    branch_features = forest.compute_branch_features(graph, level, branches)
    band_shapes = np.array([compute_band_shape(band, shape) for band in names], int).reshape(-1, 2, 1, 1)

    def run_pass(_: int, leaves: Array) -> Array:
        rows, columns = jnp.indices((row_count, column_count), sparse=True)
        known = jnp.where((rows < band_shapes[:, 0]) & (columns < band_shapes[:, 1]), leaves, 0)
        known = known.reshape(len(names) // graph.channels, graph.channels, row_count, column_count)
        neighbours = forest.compute_neighbour_features(graph, level, known, (range(row_count), range(column_count)))
        for layer, draw_bands in layer_samplers:
            bands = draw_bands(jnp.concatenate([branch_features, neighbours]))
            leaves = bands if len(bands) == len(leaves) else leaves.at[np.array(layer.band_indices)].set(bands)
        return leaves

    zeros = jnp.zeros((len(names), row_count, column_count), branches.dtype)
    if not (graph.context and graph.list_neighbour_features(level)):
        return run_pass(0, zeros)
    pass_count = passes.count_raster_steps(zeros.shape[1:]) if graph.is_top_level(level) else graph.context.passes
    return jax.lax.fori_loop(0, pass_count, run_pass, zeros)


def draw_image(
    graph: Graph,
    parameters: Sequence[LayerParameters],
    key: PRNGKeyArray,
    shape: Sequence[int],
    centre: Float[AnyArray, "2"],
    dtype: DTypeLike,
    fixed: Sequence[FixedLevel] | None = None,
) -> tuple[Float[Array, "rows cols *channels"], list[LabelMaps]]:
    """Return one image in centred units, and its labels at each level, finest first.

    An edge node's absent bands are drawn and then discarded, which leaves the marginal of the others.
    """
    transform, names, levels = graph.transform, list(graph.sizes), range(len(graph.depths))
    grids = [geometry.compute_grid_shape(graph, level, shape) for level in levels]
    node_counts = list(map(math.prod, grids))
    # Two draws serve all levels, because each call of the generator is slow to compile.
    label_key, band_key = jax.random.split(key)
    uniform = jnp.split(jax.random.uniform(label_key, (len(names), sum(node_counts)), dtype), np.cumsum(node_counts), 1)
    normal = jax.random.normal(band_key, (sum(len(x.bands) * node_counts[x.level] for x in graph.layers),), dtype)

    label_maps: list[LabelMaps] = []
    branches = jnp.zeros((0, graph.channels, *grids[-1]), dtype)
    for level in reversed(levels):
        grid, parents = grids[level], label_maps[0] if label_maps else {}
        zones = forest.compute_zones(graph, level, (range(grid[0]), range(grid[1])), centre)
        label_noise = dict(zip(names, uniform[level].reshape(len(names), *grid), strict=True))
        labels, layer_samplers = fixed[level].labels if fixed else {}, []
        for index, (layer, values) in enumerate(zip(graph.layers, parameters, strict=True)):
            if layer.level == level and not fixed:
                labels |= _draw_labels(layer, values, label_noise, parents, zones)
            if layer.level == level and layer.bands:
                noise, normal = jnp.split(normal, [len(layer.bands) * node_counts[level]])
                arguments = layer, values, labels, jax.random.fold_in(band_key, index), noise.reshape(-1, *grid)
                layer_samplers.append((layer, functools.partial(_draw_bands, *arguments)))
        leaves = _draw_leaves(graph, level, shape, branches, layer_samplers)
        label_maps.insert(0, labels)
        if not (graph.root and level == levels[-1]):
            kept = fixed[level].leaves if fixed else None
            by_channel = (leaves if kept is None else kept).reshape(
                len(leaves) // graph.channels, graph.channels, *grid
            )
            branches = transform.merge_depth(graph.depths[level], Split(by_channel, branches), shape)
    for depth in range(graph.depths[0] - 1, 0, -1):
        branches = transform.merge_depth(depth, Split(branches[:0], branches), shape)
    return jnp.moveaxis(branches[0], 0, -1).reshape(*shape, *graph.channel_shape), label_maps
