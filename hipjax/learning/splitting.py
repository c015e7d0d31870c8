"""Starting parameters: for a first model, and for larger labels by duplicating and perturbing (Section 3.5).

Both go through statistics where they can, so that the M-step imposes the graph's ties.
"""

import copy
from collections.abc import Sequence

import numpy as np
from jaxtyping import PyTree

from hipjax._utils.numerics import convert_to_float64
from hipjax.learning.maximisation import maximise
from hipjax.learning.statistics import LayerStatistics
from hipjax.model.emissions.base import DataSummary
from hipjax.model.emissions.gaussian_learning import rank_copies
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer


def _split_table(counts: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Tile a table, and correlate each label's later copies with the later copies of the labels that it is given."""
    if counts.shape == shape:
        return counts
    ranks = np.ix_(*map(rank_copies, counts.shape, shape, strict=True))
    label_ranks = ranks[-1] if ranks[-1].any() else rank_copies(1, shape[-1])
    log_factors = sum(ranks[1:-1]) * label_ranks + 0.3 * rng.normal(size=shape[1:])
    return np.tile(counts, np.array(shape) // counts.shape) * np.exp(log_factors)


def _start_emission(layer: Layer, summary: DataSummary, rng: np.random.Generator) -> tuple[PyTree, PyTree]:
    """Return an emission's first statistics, if its ties need them, and its first parameters."""
    emission, is_tied = layer.emission, layer.rotation is not None and bool(layer.bands)
    statistics = emission.initialise_statistics(layer.shape, summary, copy.deepcopy(rng)) if is_tied else None
    return statistics, emission.initialise_parameters(layer.shape, summary, rng)


def grow_parameters(
    graph: Graph,
    summaries: Sequence[DataSummary],
    contexts: Sequence[PyTree],
    rng: np.random.Generator,
    source: tuple[Sequence[LayerStatistics], Sequence[LayerParameters]] | None = None,
) -> tuple[LayerParameters, ...]:
    """Return starting parameters for `graph`.

    Args:
        graph: The graph.
        summaries: Each layer's summary of the data.
        contexts: Each layer's context parameters, if there is no `source`.
        rng: Seeds the perturbations.
        source: The statistics and parameters of a model whose label sizes divide those of `graph`.
    """
    statistics, parameters = [], []
    for index, (layer, summary) in enumerate(zip(graph.layers, summaries, strict=True)):
        old_statistics, old = (source[0][index], convert_to_float64(source[1][index])) if source else (None, None)
        if old_statistics and old and layer.bands and layer.emission.implements("split_components"):
            sums, emission = layer.emission.split_components(layer.shape, old_statistics.emission, old.emission, rng)
        else:
            sums, emission = _start_emission(layer, summary, rng)
        counts = {}
        for label in layer.tree.labels:
            old_counts = old_statistics.counts[label.name] if old_statistics else np.ones([1] * (len(label.given) + 2))
            counts[label.name] = _split_table(old_counts, layer.table_shape(label), rng)
        statistics.append(LayerStatistics(sums, counts, None))
        parameters.append(LayerParameters(emission, {}, old.context if old else contexts[index]))
    return maximise(graph, statistics, parameters)[0]
