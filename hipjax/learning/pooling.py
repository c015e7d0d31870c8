"""Each layer's moments over all nodes, whatever their labels, from which training starts."""

import functools
import math
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Float, PyTree

from hipjax._utils.numerics import AnyArray, compile_kernel, get_namespace, has_accelerator, multiply_batched
from hipjax._utils.threads import map_in_threads, serial_blas
from hipjax.learning.statistics import get_tree_weights
from hipjax.model.batching.chunks import Chunk
from hipjax.model.batching.terms import get_present_bands
from hipjax.model.engine.forest import Forest, select_layer_features
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer

_MAX_RUN_LENGTH = 256

PooledSums = tuple[Float[np.ndarray, "v+1 v+1"], Float[np.ndarray, " g"]]  # see `prior.summarise_layer`


def _sum_products(
    graph: Graph, contexts: Sequence[PyTree], forest: Forest, weights: Sequence[Float[AnyArray, "nodes trees"]]
) -> list[Float[AnyArray, "runs v+1 v+1"]]:
    """Return sums over runs of nodes that are short enough for float32."""
    sums = []
    for layer, context in zip(graph.layers, contexts, strict=True):
        features, node_weights = select_layer_features(graph, layer, forest[layer.level], context), weights[layer.level]
        xp, run_length = get_namespace(features), math.gcd(node_weights.size, _MAX_RUN_LENGTH)
        vectors = xp.concatenate([features, xp.ones_like(node_weights[None])])
        runs = vectors.reshape(len(vectors), -1, run_length).swapaxes(0, 1)
        sums.append(multiply_batched(runs * node_weights.reshape(-1, 1, run_length), runs.mT))
    return sums


def pool_moments(
    graph: Graph, contexts: Sequence[PyTree], chunks: Iterable[Chunk], image_weights: Float[np.ndarray, " images"]
) -> list[PooledSums]:
    """Return each layer's `Σ u uᵀ`, with `u = [g; f; 1]`, and the number of nodes that have each band."""
    graph = graph.resized(dict.fromkeys(graph.sizes, 1))  # the sizes do not matter here, so share one program

    def pool_chunk(chunk: Chunk) -> list[PooledSums]:
        weights, tree_weights = [], get_tree_weights(chunk, image_weights)
        for nodes in chunk.forest:
            node_weights = np.array(nodes.weights)
            if nodes.edges:
                node_weights.flat[np.extract(nodes.edges.indices >= 0, nodes.edges.indices)] = 1
            weights.append(node_weights * tree_weights.astype(np.float32))

        def count_bands(layer: Layer) -> np.ndarray:
            level_weights, edges = weights[layer.level], chunk.forest[layer.level].edges
            counts = np.full(len(layer.bands), np.sum(np.asarray(chunk.forest[layer.level].weights) * tree_weights))
            if edges and (present := get_present_bands(layer, chunk.forest)) is not None:
                counts += (level_weights.flat[edges.indices] * (edges.indices >= 0)).sum(1, dtype=float) @ present
            return counts

        forest = tuple(nodes._replace(edges=None) for nodes in chunk.forest)
        if not (has_accelerator() or jax.tree.leaves(contexts)):  # one pass does not repay compiling
            with serial_blas:
                sums = _sum_products(graph, contexts, jax.device_get(forest), weights)
        else:
            sums = compile_kernel(_sum_products)(graph, contexts, forest, weights)
        return [
            (np.asarray(x).sum(0, dtype=float), count_bands(layer)) for x, layer in zip(sums, graph.layers, strict=True)
        ]

    zeros = [(np.zeros((len(layer.features) + 1,) * 2), np.zeros(len(layer.bands))) for layer in graph.layers]
    return functools.reduce(functools.partial(jax.tree.map, np.add), map_in_threads(pool_chunk, chunks), zeros)
