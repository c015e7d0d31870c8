"""From pixels to what the engine sees: the features `[g; f]` of whole trees, level by level."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from hipjax._utils.numerics import AnyArray, get_namespace
from hipjax.model.engine import geometry, passes
from hipjax.model.engine.edges import EdgeGroups, LevelLayout, build_layout
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.wavelets.filters import extend_indices
from hipjax.wavelets.transform import Split

Region = tuple[range, range]  # rows and columns of a grid


class LevelFeatures(NamedTuple):
    features: Float[AnyArray, "features nodes trees"]  # the leaves, then the context's features
    zones: Int[AnyArray, "nodes trees"] | None


class Nodes(NamedTuple):
    """One level of a forest: its `LevelFeatures` and its `LevelLayout`."""

    features: Float[Array, "features nodes trees"]
    zones: Int[Array, "nodes trees"] | None
    weights: Float[Array, "nodes trees"]
    edges: EdgeGroups | None


Forest = tuple[Nodes, ...]


def analyse_images(
    graph: Graph, images: Float[AnyArray, "*images rows cols *channels"], max_depth: int | None = None
) -> list[Split]:
    """Transform centred images into bands of shape (bands, channels, *images, y, x). Grey is one channel."""
    planes = get_namespace(images).moveaxis(images, -1, 0) if graph.channels > 1 else images[None]
    if graph.padding == "reflect":
        planes = geometry.pad_by_reflection(graph, planes, planes.ndim - 2)
    return graph.transform.analyse(planes, max_depth)


def merge_channel_axis(values: Float[AnyArray, "values channels *rest"]) -> Float[AnyArray, "values*channels *rest"]:
    return values.reshape(len(values) * values.shape[1], *values.shape[2:])


def compute_branch_features(
    graph: Graph, level: int, branches: Float[AnyArray, "bands channels *images y x"], region: Region | None = None
) -> Float[AnyArray, "features *images rows cols"]:
    """Return the context's features of the branches at a level, or in a region of it."""
    context, transform, grid_shape = graph.context, graph.transform, branches.shape[-2:]
    region_shape = tuple(map(len, region)) if region else grid_shape
    expected_shape = (len(graph.list_branch_features(level)) // graph.channels, *branches.shape[1:-2], *region_shape)
    if context is None or not expected_shape[0]:
        return merge_channel_axis(get_namespace(branches).zeros(expected_shape, branches.dtype))
    convert = (lambda x: x) if context.accepts_numpy else jnp.asarray
    with jax.default_matmul_precision("highest"):
        if region is None or region_shape == grid_shape:
            features = context.compute_level_features(transform, convert(branches))
        else:
            radius = context.get_radius(transform)
            for axis in sorted((-2, -1), key=lambda axis: region_shape[axis] / grid_shape[axis]):  # copies least
                indices = np.arange(region[axis].start - radius, region[axis].stop + radius)
                branches = _take_span(branches, extend_indices(indices, grid_shape[axis], transform.edges), axis)
            features = context.compute_features(transform, convert(branches))
    if features.shape != expected_shape:
        raise ValueError(
            f"{type(context).__name__}.compute_features gave shape {features.shape}, but count_features and get_radius "
            f"imply {expected_shape}"
        )
    return merge_channel_axis(np.asarray(features) if isinstance(branches, np.ndarray) else features)


def compute_neighbour_features(
    graph: Graph, level: int, leaves: Float[AnyArray, "leaves channels *images y x"], region: Region
) -> Float[AnyArray, "features *images rows cols"]:
    """Return the context's features of the earlier passes' leaves, in a region of a level."""
    context, region_shape = graph.context, tuple(map(len, region))
    if context is None or not (count := len(graph.list_neighbour_features(level)) // graph.channels):
        return get_namespace(leaves).zeros((0, *leaves.shape[2:-2], *region_shape), leaves.dtype)
    if graph.is_top_level(level):  # the marker has the size of a low-pass coefficient
        return merge_channel_axis(passes.gather_raster_neighbours(leaves, region, graph.transform.block))
    known = passes.mask_leaves(leaves, region, context.get_radius(graph.transform), context.passes)
    with jax.default_matmul_precision("highest"):
        inputs = cast(Array, known) if context.accepts_numpy else jnp.asarray(known)
        features = context.compute_neighbour_features(graph.transform, inputs)
    if features.shape != (expected_shape := (count, *known.shape[1:-2], *(-(-side // 2) for side in region_shape))):
        raise ValueError(
            f"{type(context).__name__}.compute_neighbour_features gave shape {features.shape}, but "
            f"name_neighbour_features and get_radius imply {expected_shape}"
        )
    features = np.asarray(features) if isinstance(leaves, np.ndarray) else features
    return passes.merge_children(merge_channel_axis(features), region_shape)


def compute_node_features(
    graph: Graph, level: int, split: Split, region: Region
) -> Float[AnyArray, "features *images rows cols"]:
    """Return the leaves, and then the context's features, in a region of a level."""
    rows, columns = (slice(span.start, span.stop) for span in region)
    parts = (
        merge_channel_axis(split.leaves[..., rows, columns])[: len(graph.leaves(level))],
        compute_branch_features(graph, level, split.branches, region),
        compute_neighbour_features(graph, level, split.leaves, region),
    )
    if get_namespace(parts) is jnp:
        return jnp.concatenate(parts)
    # NumPy would otherwise follow the parts' strides, and the result would be copied again.
    return np.concatenate(parts, out=np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype))


def _take_span(values: AnyArray, indices: Int[np.ndarray, " n"], axis: int) -> AnyArray:
    """`take` along the last axes, by slicing each run of consecutive indices, which is many times faster."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    leading = (slice(None),) * (values.ndim + axis)
    return get_namespace(values).concatenate([values[*leading, run[0] : run[-1] + 1] for run in runs], axis)


def compute_zones(
    graph: Graph, level: int, region: Region, centres: Float[AnyArray, "*images 2"]
) -> Int[AnyArray, "*images y x"] | None:
    """Return the ring about each image's centre in which each node's middle lies."""
    if graph.zones is None:
        return None
    rows, columns = ((np.array(span, np.float32) + 0.5) * 2 ** graph.depths[level] - 0.5 for span in region)
    squared_radius = (rows[:, None] - centres[..., :1, None]) ** 2 + (columns - centres[..., 1:, None]) ** 2
    return (squared_radius[..., None] >= np.square(graph.zones.radii)).sum(-1, dtype=np.int32)


def extract_trees(
    graph: Graph, pyramid: Sequence[Split], centres: Float[AnyArray, "*images 2"], trees: Region | None = None
) -> list[LevelFeatures]:
    """Return the features of the trees of transformed images in raster order, or of a region of those trees."""
    tree_rows, tree_columns = trees or map(range, pyramid[-1].leaves.shape[-2:])
    levels = []
    for level, depth in enumerate(graph.depths):
        split, side = pyramid[depth - 1], geometry.get_tree_side(graph, level)
        rows, columns = (slice(span.start * side, span.stop * side) for span in (tree_rows, tree_columns))
        inside = range(split.leaves.shape[-2])[rows], range(split.leaves.shape[-1])[columns]
        features = compute_node_features(graph, level, split, inside)
        zones = compute_zones(graph, level, inside, centres)
        zones = None if zones is None else geometry.arrange_as_trees(zones[None], side)[0]
        levels.append(LevelFeatures(geometry.arrange_as_trees(features, side), zones))
    return levels


def assemble_forest(features: Sequence[LevelFeatures], layout: Sequence[LevelLayout]) -> Forest:
    return tuple(Nodes._make([*first, *second]) for first, second in zip(features, layout, strict=True))


def build_forest(
    graph: Graph, images: Float[AnyArray, "*images rows cols *channels"], centres: Float[AnyArray, "*images 2"]
) -> Forest:
    """Return the trees of centred images of one shape, one image after another."""
    shape = images.shape[centres.ndim - 1 :]
    extents = np.tile(geometry.compute_tree_extents(graph, shape), (math.prod(centres.shape[:-1]), 1))
    layout = [
        # A traced program then holds no large constant for an image of whole trees.
        LevelLayout(
            jnp.ones(weights.shape, images.dtype) if weights.min() == 1 else weights.astype(images.dtype), edges
        )
        for weights, edges in build_layout(graph.geometry, extents)
    ]
    return assemble_forest(extract_trees(graph, analyse_images(graph, images), centres), layout)


def apply_context(
    layer: Layer, parameters: PyTree, inputs: Float[Array, "inputs n *rest"]
) -> Float[Array, "f n *rest"]:
    """Return a layer's `f` from the context's features. Along `n`, each child position has one run of nodes."""
    if layer.learned_context is None:
        return inputs[: len(layer.context)]
    apply_at_nodes = jax.vmap(layer.learned_context.apply_parameters, (None, 1), 1)
    with jax.default_matmul_precision("highest"):
        if layer.has_context_per_child:
            by_child = inputs.reshape(len(inputs), layer.sibling_count, -1).swapaxes(0, 1)
            outputs = jax.vmap(apply_at_nodes)(parameters, by_child).swapaxes(0, 1)
        else:
            outputs = apply_at_nodes(parameters, inputs.reshape(len(inputs), -1))
    return outputs.reshape(len(outputs), *inputs.shape[1:])


def select_layer_features(
    graph: Graph, layer: Layer, nodes: Nodes, context_parameters: PyTree = None
) -> Float[Array, "v nodes trees"]:
    """Return one layer's `[g; f]` from its level's features."""
    leaf_count = len(graph.leaves(layer.level))
    if layer.learned_context is not None:
        context = apply_context(layer, context_parameters, nodes.features[leaf_count:])
        return jnp.concatenate([nodes.features[np.array(layer.band_indices)], context])
    indices = [*layer.band_indices, *range(leaf_count, leaf_count + len(layer.context))]
    return nodes.features if len(indices) == len(nodes.features) else nodes.features[np.array(indices, int)]


def gather_edge_nodes(values: Float[Array, "*rest nodes trees"], edges: EdgeGroups) -> Float[Array, "groups *rest n"]:
    """Return the values at the edge nodes. Unused slots hold those of another node."""
    flat = jnp.reshape(values, (*values.shape[:-2], math.prod(values.shape[-2:])))
    return jnp.moveaxis(flat[..., edges.indices], -2, 0)
