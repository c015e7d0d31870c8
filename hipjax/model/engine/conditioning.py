"""Holding labels fixed, and drawing all labels together from their posterior."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from hipjax._utils.numerics import AnyArray, is_traced
from hipjax.model.engine import geometry, messages
from hipjax.model.engine.forest import Forest
from hipjax.model.engine.messages import Biases, EvidenceFunction
from hipjax.model.engine.parameters import LayerTerms
from hipjax.model.engine.sampling import FixedLevel
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer

Clamp = Mapping[tuple[str, int], ArrayLike]  # by label and level: a value or a map of values, with −1 for free
ForestClamp = dict[tuple[str, int], Int[AnyArray, "nodes trees"]]

_LOG_ZERO = -1e30  # below any evidence, and finite, so that gradients stay finite


def arrange_clamp(graph: Graph, clamp: Clamp | None, shape: Sequence[int]) -> ForestClamp:
    """Check a user's clamp for an image of this shape, and lay it out as the image's forest."""
    arranged = {}
    for (name, level), values in (clamp or {}).items():
        if name not in graph.sizes or not 0 <= level < len(graph.depths):
            raise ValueError(f"the graph has no label {name!r} at level {level}")
        xp, size = jnp if is_traced(values) else np, graph.sizes[name][level]
        if xp is np and not np.isin(values, np.arange(-1, size)).all():
            raise ValueError(f"label {name!r} takes the values 0 to {size - 1} at level {level}, or −1 for free")
        grid = xp.broadcast_to(xp.asarray(values).astype(np.int32), geometry.compute_grid_shape(graph, level, shape))
        arranged[name, level] = geometry.convert_from_grid(graph, level, grid, shape, fill=-1)
    return arranged


def _exclude_other_values(values: Int[AnyArray, "nodes trees"], size: int) -> Array:
    return jnp.where((values < 0) | (values == jnp.arange(size)[:, None, None]), 0, _LOG_ZERO)


def make_clamp_biases(graph: Graph, forest: Forest, clamp: ForestClamp) -> Biases:
    """Return a bias for every label, which rules out every other value of the clamped ones."""
    biases = messages.make_zero_biases(graph, forest)
    for (name, level), values in clamp.items():
        biases[name,][level] += _exclude_other_values(values, graph.sizes[name][level])
    return biases


def draw_posterior_labels(
    graph: Graph,
    terms: Sequence[LayerTerms],
    forest: Forest,
    biases: Biases,
    key: PRNGKeyArray,
    compute_evidence: EvidenceFunction = messages.compute_log_evidence,
) -> Biases:
    """Return `biases`, which has every label, changed to clamp all labels to one exact draw from the posterior.

    Given all labels above them, a level's nodes are independent. So one pass of messages serves to draw one label at
    all of a level's nodes, which is then clamped.
    """
    levels = reversed(range(len(forest)))
    steps = [(name, level) for level in levels for name, sizes in graph.sizes.items() if sizes[level] > 1]
    counts = [forest[level].weights.size for _, level in steps]
    noise = jnp.split(jax.random.uniform(key, (sum(counts),), forest[0].weights.dtype), np.cumsum(counts, dtype=int))

    def draw_label(step: Array, biases: Biases) -> Biases:
        marginals, _ = messages.compute_marginals(graph, terms, forest, biases, compute_evidence)
        updated = {names: list(values) for names, values in biases.items()}
        for index, (name, level) in enumerate(steps):
            cumulative = marginals[name,][level].cumsum(0)
            values = (cumulative[:-1] < noise[index].reshape(cumulative.shape[1:]) * cumulative[-1]).sum(0)
            updated[name,][level] += _exclude_other_values(jnp.where(step == index, values, -1), len(cumulative))
        return updated

    return jax.lax.fori_loop(0, len(steps), draw_label, biases)


def fix_levels(
    graph: Graph,
    terms: Sequence[LayerTerms],
    forest: Forest,
    clamp: ForestClamp,
    kept_level_count: int,
    shape: Sequence[int],
    key: PRNGKeyArray,
) -> list[FixedLevel]:
    """Return the bands of the coarsest `kept_level_count` levels, and labels drawn given those and `clamp`."""
    first_kept = len(forest) - kept_level_count

    def compute_kept_evidence(layer: Layer, weights: PyTree, features: Array, node_weights: Array) -> Array:
        if layer.level >= first_kept:
            return messages.compute_log_evidence(layer, weights, features, node_weights)
        return jnp.zeros((len(features), layer.scale_count, layer.component_count, features.shape[-1]), features.dtype)

    biases = draw_posterior_labels(
        graph, terms, forest, make_clamp_biases(graph, forest, clamp), key, compute_kept_evidence
    )
    levels = []
    for level, nodes in enumerate(forest):
        labels = {
            name: geometry.convert_to_grid(graph, level, x[level], shape).argmax(-1) for (name,), x in biases.items()
        }
        leaves = geometry.convert_to_grid(graph, level, nodes.features[: len(graph.leaves(level))], shape)
        levels.append(FixedLevel(labels, jnp.moveaxis(leaves, -1, 0) if level >= first_kept else None))
    return levels
