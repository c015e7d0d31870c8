"""The E-step (Section 3.2): additive statistics, computed as the log-likelihood's gradient.

The gradient with respect to a table, times that table, is the sum of the pair posteriors of Eq. 26. The gradient with
respect to the log-evidence is the posterior of Eq. 27, which each emission's kernel reduces to its own sums.
"""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from hipjax._utils.numerics import compile_kernel, convert_to_float64
from hipjax._utils.threads import map_in_threads
from hipjax.model.batching.chunks import Chunk
from hipjax.model.batching.terms import TermCache, get_present_bands
from hipjax.model.engine import messages
from hipjax.model.engine.forest import Forest
from hipjax.model.engine.parameters import LayerParameters, LayerTerms, normalise_table
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer


class LayerStatistics(NamedTuple):
    emission: PyTree  # the emission's statistics or, if it has no closed-form update, the gradient
    counts: dict[str, Float[np.ndarray, "positions *given size"]]  # Eq. 14
    context: PyTree  # the gradient


class LayerSums(NamedTuple):
    """One layer's results of the E-step's program, which add over chunks."""

    emission: PyTree  # the kernel's sums for each sibling
    table_gradients: dict[str, Float[Array, "positions *given size"]]
    context_gradient: PyTree


class ChunkSums(NamedTuple):
    log_likelihood: float
    layers: list[LayerSums]
    edges: list[tuple[Forest, list[PyTree]]]  # for each chunk and layer, the kernel's sums for each edge group


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _compute_probed_evidence(
    layer: Layer, probe: PyTree, weights: PyTree, features: Array, node_weights: Array
) -> Array:
    """Return the log-evidence. Its backward pass gives the kernel's sums to `probe`, and nothing to the others."""
    return messages.compute_log_evidence(layer, weights, features, node_weights)


def _run_forward_pass(layer: Layer, _: PyTree, *inputs: PyTree) -> tuple[Array, PyTree]:
    evidence, intermediates = layer.kernel.compute_log_evidence(*inputs)
    return evidence, (*inputs, intermediates)


def _run_backward_pass(
    layer: Layer, saved: tuple[PyTree, Array, Array, PyTree], posterior: Array
) -> tuple[PyTree, None, None, None]:
    return layer.kernel.compute_sums(*saved, posterior), None, None, None


_compute_probed_evidence.defvjp(_run_forward_pass, _run_backward_pass)


def _make_probe(layer: Layer, weights: PyTree, dtype: np.dtype) -> PyTree:
    """Return zeros in the shape of the kernel's sums for these weights."""

    def compute_sums(weights: PyTree) -> PyTree:
        group_count = len(jax.tree.leaves(weights)[0])
        inputs = weights, jnp.zeros((group_count, len(layer.features), 1), dtype), jnp.zeros((group_count, 1), dtype)
        evidence, intermediates = layer.kernel.compute_log_evidence(*inputs)
        return layer.kernel.compute_sums(*inputs, intermediates, evidence)

    return None if weights is None else jax.tree.map(jnp.zeros_like, jax.eval_shape(compute_sums, weights))


def _compute_evidence(layer: Layer, probed_weights: PyTree, features: Array, node_weights: Array) -> Array:
    evidence = _compute_probed_evidence(layer, *probed_weights, features, node_weights)
    if layer.learned_context is None:
        return evidence
    differentiable = messages.compute_log_evidence(layer, probed_weights[1], features, node_weights)
    return evidence + (differentiable - jax.lax.stop_gradient(differentiable))


def compute_sums(
    graph: Graph, terms: Sequence[LayerTerms], forest: Forest, tree_weights: Float[Array, " trees"]
) -> tuple[Float[Array, "trees levels"], list[LayerSums], list[PyTree]]:
    """Return `pass_upward` and, for each layer, its weighted sums and those of its edge groups."""

    def compute_log_likelihood(probes: list[LayerSums], edge_probes: list[PyTree]) -> tuple[Array, Array]:
        probed_terms = [
            LayerTerms((probe.emission, x.weights), *probe[1:], (edge_probe, x.edge_weights))
            for x, probe, edge_probe in zip(terms, probes, edge_probes, strict=True)
        ]
        log_terms = messages.pass_upward(graph, probed_terms, forest, compute_evidence=_compute_evidence)
        return (log_terms * tree_weights[:, None]).sum(), log_terms

    pairs, dtype = list(zip(graph.layers, terms, strict=True)), tree_weights.dtype
    probes = [LayerSums(_make_probe(layer, x.weights, dtype), x.tables, x.context) for layer, x in pairs]
    edge_probes = [_make_probe(layer, x.edge_weights, dtype) for layer, x in pairs]
    (sums, edge_sums), log_terms = jax.grad(compute_log_likelihood, (0, 1), has_aux=True)(probes, edge_probes)
    return log_terms, sums, edge_sums


def release_programs() -> None:
    """Free the compiled E-steps, which a search over many graphs would otherwise accumulate."""
    compile_kernel(compute_sums).clear_cache()  # type: ignore[attr-defined]


def get_tree_weights(chunk: Chunk, image_weights: Float[np.ndarray, " images"]) -> Float[np.ndarray, " trees"]:
    return np.where(chunk.image_indices >= 0, image_weights[chunk.image_indices], 0)


def sum_on_one_device(
    graph: Graph, term_cache: TermCache, chunks: Iterable[Chunk], image_weights: Float[np.ndarray, " images"]
) -> Iterator[ChunkSums]:
    kernel = compile_kernel(compute_sums)

    def sum_chunk(chunk: Chunk) -> ChunkSums:
        weights, terms = get_tree_weights(chunk, image_weights), term_cache.get_terms(chunk.forest)
        log_terms, sums, edge_sums = jax.device_get(
            kernel(graph, terms, chunk.forest, weights.astype(term_cache.dtype))
        )
        return ChunkSums(weights @ log_terms.sum(1, dtype=float), sums, [(chunk.forest, edge_sums)])

    return map_in_threads(sum_chunk, chunks)


def _accumulate(total: PyTree, values: PyTree) -> PyTree:
    return (
        jax.tree.map(lambda x: np.array(x, float), values)
        if total is None
        else jax.tree.map(operator.iadd, total, values)
    )


def _add_edge_sums(totals: dict[bytes, PyTree], layer: Layer, forest: Forest, sums: PyTree) -> None:
    """Add the sums of a chunk's edge groups to `totals`, which is keyed by the bands present."""
    present, edges = get_present_bands(layer, forest), forest[layer.level].edges
    if present is not None and edges is not None:
        for group in np.flatnonzero(edges.indices[:, 0] >= 0):
            key = present[group].tobytes()
            totals[key] = _accumulate(totals.get(key), jax.tree.map(operator.itemgetter(group), sums))


def _convert_sums(
    layer: Layer, parameters: LayerParameters, floor: np.ndarray, sums: LayerSums, edge_sums: dict[bytes, PyTree]
) -> LayerStatistics:
    counts = {
        name: np.asarray(x * normalise_table(parameters.log_tables[name])) for name, x in sums.table_gradients.items()
    }
    if not layer.bands:
        return LayerStatistics(None, counts, None)
    total = jax.tree.map(lambda x: x.sum(0), sums.emission)
    statistics = _accumulate(None, layer.kernel.convert_sums(total, parameters.emission, floor, None))
    for key, total in sorted(edge_sums.items()):
        present = np.frombuffer(key, bool)
        statistics = _accumulate(statistics, layer.kernel.convert_sums(total, parameters.emission, floor, present))
    return LayerStatistics(statistics, counts, sums.context_gradient)


def total_statistics(
    graph: Graph, parameters: Sequence[LayerParameters], floors: Sequence[np.ndarray], results: Iterable[ChunkSums]
) -> tuple[float, list[LayerStatistics]]:
    """Return the log-likelihood in centred units and each layer's statistics, totalled in float64."""
    log_likelihood, sums = 0.0, None
    edge_sums: list[dict[bytes, PyTree]] = [{} for _ in graph.layers]
    for result in results:
        log_likelihood, sums = log_likelihood + result.log_likelihood, _accumulate(sums, result.layers)
        for forest, by_layer in result.edges:
            for totals, layer, values in zip(edge_sums, graph.layers, by_layer, strict=True):
                _add_edge_sums(totals, layer, forest, values)
    layers = graph.layers, convert_to_float64(parameters), floors, sums or [], edge_sums
    return log_likelihood, list(map(_convert_sums, *layers, strict=True))
