"""The upward pass (Eq. 21, 22 and 25). The downward pass (Eq. 23, 24 and 27) is its reverse-mode derivative."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from hipjax.model.engine.blocking import map_over_siblings
from hipjax.model.engine.elimination import sum_out_labels
from hipjax.model.engine.factors import Factor, make_factor
from hipjax.model.engine.forest import Forest, Nodes, gather_edge_nodes, select_layer_features
from hipjax.model.engine.parameters import LayerTerms
from hipjax.model.graph import Graph
from hipjax.model.labels import parent
from hipjax.model.layer import Layer

# For some labels of one tree, an array per level that is added to the log-probability of their joint values.
Biases = Mapping[tuple[str, ...], Sequence[Float[Array, "*sizes nodes trees"]]]
# Takes a layer, its kernel's weights, features and node weights, as `EvidenceKernel.compute_log_evidence` does.
EvidenceFunction = Callable[[Layer, PyTree, Array, Array], Float[Array, "k z m n"]]

_CUT_AXIS = "cut axis"  # not an identifier, so no label has this name


class _NodeBlock(NamedTuple):
    features: Float[Array, "k v n"]
    zones: Array | None
    weights: Float[Array, "k n"]
    incoming: list[Float[Array, "k *labels n"]]  # the children's log-messages, and any biases


class _Message(NamedTuple):
    """`ln ũ` of Eq. 22 in two terms. The one that no parent label affects is kept apart, for float32's sake."""

    variable: Float[Array, "*groups cuts *parent_labels n"]
    constant: Float[Array, "*groups cuts n"]


def compute_log_evidence(
    layer: Layer, weights: PyTree, features: Array, node_weights: Array
) -> Float[Array, "k z m n"]:
    return layer.kernel.compute_log_evidence(weights, features, node_weights)[0]


def _compute_node_messages(
    layer: Layer,
    incoming_axes: list[tuple[str, ...]],
    compute_evidence: EvidenceFunction,
    terms: LayerTerms,
    block: _NodeBlock,
) -> _Message:
    """Return each node's message to its parent, which is zero where the node's weight is."""
    # Eq. 21: u(a) = P(g | f, a) Π_children ũ(a), held as a list of log factors.
    log_factors = list(map(make_factor, incoming_axes, block.incoming, strict=True))
    if layer.bands:
        evidence = compute_evidence(layer, terms.weights, block.features, block.weights)
        log_factors.insert(0, make_factor((layer.emission.scale, layer.emission.component), evidence))
    # Eq. 22: ũ(a') = Σ_a P(a | a') u(a).
    log_factors = sum_out_labels(layer, terms.tables, log_factors, block.zones)

    def add_factors(factors: list[Factor], axes: tuple[str, ...]) -> Array:
        is_node = Factor((), block.weights > 0).align(axes)
        total = sum((factor.align(axes) for factor in factors), jnp.zeros(is_node.shape, block.weights.dtype))
        return jnp.where(is_node, total, 0)

    parent_axes = (_CUT_AXIS, *(parent(label.name) for label in layer.tree.labels))
    return _Message(
        add_factors([factor for factor in log_factors if set(factor.axes) - {_CUT_AXIS}], parent_axes),
        add_factors([factor for factor in log_factors if set(factor.axes) <= {_CUT_AXIS}], (_CUT_AXIS,)),
    )


def _send_level_messages(
    layer: Layer,
    terms: LayerTerms,
    nodes: Nodes,
    incoming: list[tuple[tuple[str, ...], Array]],
    compute_evidence: EvidenceFunction,
) -> _Message:
    """Return `Σ_children ln ũ` at each parent, with the last axes (parents, trees)."""
    compute_messages = functools.partial(
        _compute_node_messages, layer, [axes for axes, _ in incoming], compute_evidence
    )
    level = _NodeBlock(nodes.features, nodes.zones, nodes.weights, [values for _, values in incoming])
    message = map_over_siblings(
        lambda block: jax.tree.map(lambda x: x.sum(0), compute_messages(terms, block)), level, layer
    )
    if nodes.edges is None:
        return message

    # The edge nodes, which have no weight above, use the marginals of their bands.
    edges = nodes.edges
    children, parents = jnp.divmod(jnp.maximum(edges.indices, 0), nodes.weights.size // layer.sibling_count)
    block = jax.tree.map(lambda values: gather_edge_nodes(values, edges), level)
    tables = {
        label.name: terms.tables[label.name][children[:, 0] if label.position == "child" else slice(None)]
        for label in layer.tree.labels
    }
    edge_message = compute_messages(
        terms._replace(weights=terms.edge_weights, tables=tables),
        block._replace(weights=jnp.asarray(edges.indices >= 0, nodes.weights.dtype)),
    )

    def add_at_parents(totals: Array, values: Array) -> Array:
        return (
            totals.reshape(*totals.shape[:-2], -1)
            .at[..., parents]
            .add(jnp.moveaxis(values, 0, -2))
            .reshape(totals.shape)
        )

    return jax.tree.map(add_at_parents, message, edge_message)


def pass_upward(
    graph: Graph,
    terms: Sequence[LayerTerms],
    forest: Forest,
    biases: Biases | None = None,
    *,
    by_level: bool = False,
    compute_evidence: EvidenceFunction = compute_log_evidence,
) -> Float[Array, "trees levels"]:
    """Return terms that sum to each tree's log-likelihood (Eq. 25), kept apart so that float64 can total them.

    With `by_level`, each is the log-probability of its level's bands given all coarser ones. That passes one set of
    messages per cut through the tree, each ignoring the evidence below its cut.
    """
    totals = [jnp.zeros_like(forest[-1].weights[0])] * len(graph.depths)
    from_children = None
    for layer, layer_terms in zip(graph.layers, terms, strict=True):
        level, names = layer.level, tuple(label.name for label in layer.tree.labels)
        nodes = forest[level]._replace(features=select_layer_features(graph, layer, forest[level], layer_terms.context))
        incoming = [(axes, values[level]) for axes, values in (biases or {}).items() if axes[0] in names]
        if level and from_children is not None:
            if by_level:
                from_children = jnp.concatenate([from_children, jnp.zeros_like(from_children[:1])])
            incoming.append(((_CUT_AXIS, *names), from_children))
        message, cut_count = (
            _send_level_messages(layer, layer_terms, nodes, incoming, compute_evidence),
            1 + level * by_level,
        )
        from_children, constants = (jnp.broadcast_to(x, (cut_count, *x.shape[1:])) for x in message)
        constants = constants.sum(1)
        totals[level] += constants[-1]
        for cut in range(cut_count - 1):
            totals[cut] += constants[cut] - constants[cut + 1]
    return jnp.stack(totals, axis=1)


def make_zero_biases(
    graph: Graph, forest: Forest, keys: Sequence[tuple[str, ...]] | None = None
) -> dict[tuple[str, ...], list[Array]]:
    """Return biases of zero for each tuple of labels in `keys`: by default, for each label alone."""
    return {
        names: [
            jnp.zeros((*(graph.sizes[name][level] for name in names), *nodes.weights.shape), nodes.weights.dtype)
            for level, nodes in enumerate(forest)
        ]
        for names in ([(name,) for name in graph.sizes] if keys is None else keys)
    }


def compute_marginals(
    graph: Graph,
    terms: Sequence[LayerTerms],
    forest: Forest,
    biases: Biases,
    compute_evidence: EvidenceFunction = compute_log_evidence,
) -> tuple[Biases, Float[Array, "trees levels"]]:
    """Return the posterior (Eq. 27) of each key of `biases` at every node, and the result of `pass_upward`.

    A posterior is the log-likelihood's gradient with respect to its bias.
    """

    def compute_total(probes: Biases) -> tuple[Array, Array]:
        log_terms = pass_upward(graph, terms, forest, probes, compute_evidence=compute_evidence)
        return log_terms.sum(), log_terms

    return jax.grad(compute_total, has_aux=True)(biases)
