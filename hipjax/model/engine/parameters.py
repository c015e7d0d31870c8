"""A model's parameters, and the form in which the messages use them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from hipjax._utils.numerics import AnyArray, get_namespace
from hipjax.model.engine.forest import Forest
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer

Floors = Sequence[Float[AnyArray, " v"] | None]  # per layer; see `EvidenceKernel.prepare_weights`
# Takes a layer, and then the arguments of `EvidenceKernel.prepare_weights`.
WeightFunction = Callable[[Layer, PyTree, AnyArray | None, AnyArray | None], PyTree]


class LayerParameters(NamedTuple):
    """One layer's trainable arrays. Any real values give a normalised density."""

    emission: PyTree
    log_tables: dict[str, Float[AnyArray, "positions *given size"]]  # ln π of Eq. 12
    context: PyTree = None


class LayerTerms(NamedTuple):
    weights: PyTree  # the kernel's, with a copy for each sibling, which XLA multiplies fastest
    tables: dict[str, Float[Array, "positions *given size"]]
    context: PyTree
    edge_weights: PyTree = None  # the kernel's, for each group of edge nodes


def get_compute_dtype(parameters: Sequence[LayerParameters]) -> np.dtype:
    """Return the parameters' type, but at least float32: no narrower type can hold a log-likelihood."""
    is_double = any(getattr(leaf, "dtype", None) == np.float64 for leaf in jax.tree.leaves(parameters))
    return jax.dtypes.canonicalize_dtype(np.float64 if is_double else np.float32)


def normalise_table(log_table: Float[AnyArray, "*given size"]) -> Float[AnyArray, "*given size"]:
    """Return the probabilities `π / Σ π` of Eq. 12."""
    if not isinstance(log_table, np.ndarray):
        return jax.nn.softmax(log_table)
    table = np.exp(log_table - log_table.max(-1, keepdims=True))
    return table / table.sum(-1, keepdims=True)


def prepare_weights(
    layer: Layer, parameters: PyTree, floor: Float[AnyArray, " v"] | None, present: Bool[AnyArray, " g"] | None
) -> PyTree:
    return layer.kernel.prepare_weights(parameters, floor, present)


def prepare_layer_terms(
    layer: Layer, parameters: LayerParameters, floor: AnyArray | None, prepare: WeightFunction = prepare_weights
) -> LayerTerms:
    """Return the terms for a layer's complete nodes."""
    weights = prepare(layer, parameters.emission, floor, None) if layer.bands else None
    xp = get_namespace(weights)
    copies = jax.tree.map(lambda x: xp.broadcast_to(x, (layer.sibling_count, *x.shape)), weights)
    # The barrier stops XLA from making the copies again for every block.
    copies = copies if xp is np else jax.lax.optimization_barrier(copies)
    return LayerTerms(copies, jax.tree.map(normalise_table, parameters.log_tables), parameters.context)


def prepare_terms(
    graph: Graph, parameters: Sequence[LayerParameters], forest: Forest, floors: Floors | None = None
) -> list[LayerTerms]:
    """Return each layer's terms, including those for the edge nodes of `forest`."""
    terms = []
    for index, (layer, values) in enumerate(zip(graph.layers, parameters, strict=True)):
        floor, edges = floors[index] if floors else None, forest[layer.level].edges
        terms.append(prepare_layer_terms(layer, values, floor))
        if edges and layer.bands:
            prepare_groups = jax.vmap(layer.kernel.prepare_weights, (None, None, 0))
            edge_weights = prepare_groups(values.emission, floor, edges.present[:, np.array(layer.band_indices)])
            terms[-1] = terms[-1]._replace(edge_weights=edge_weights)
    return terms
