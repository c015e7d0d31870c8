"""The number of free parameters of a graph (Appendix C)."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Bool, Int

from hipjax.model import symmetry
from hipjax.model.graph import Graph


def _count_table_parameters(graph: Graph, is_counted: Sequence[Mapping[str, np.ndarray]] | None) -> list[int]:
    """Tie random integers as the M-step ties counts, and count the distinct cells and rows that remain."""
    rng, layers = np.random.default_rng(0), graph.layers
    shapes = [{label.name: layer.table_shape(label) for label in layer.tree.labels} for layer in layers]
    cells = [{name: rng.integers(1, 2**48, shape) for name, shape in tables.items()} for tables in shapes]
    rows = [{name: rng.integers(1, 2**48, (*shape[:-1], 1)) for name, shape in tables.items()} for tables in shapes]
    if graph.rotations == "all":
        cells, rows = symmetry.tie_tables(layers, cells), symmetry.tie_tables(layers, rows)
    if is_counted is not None:
        cells = jax.tree.map(np.extract, list(is_counted), cells)

    def count_distinct(tables: list[dict[str, np.ndarray]], level: int) -> int:
        at_level = [values for layer, values in zip(layers, tables, strict=True) if layer.level == level]
        return len(np.unique(np.concatenate([[], *map(np.ravel, jax.tree.leaves(at_level))])))

    return [count_distinct(cells, level) - count_distinct(rows, level) for level in range(len(graph.depths))]


def count_parameters(
    graph: Graph, is_counted: Sequence[Mapping[str, Bool[np.ndarray, "..."]]] | None = None
) -> dict[str, Int[np.ndarray, " levels"]]:
    """Return the free parameters at each level: of the "emission", the "context" and the "tables".

    Args:
        graph: The graph.
        is_counted: For each layer and label, which probabilities count. By default all do.
    """
    emission, context = np.zeros((2, len(graph.depths)), int)
    for index, layer in enumerate(graph.layers):
        # Two trees that rotate into each other share one set of parameters, which a half turn maps to itself.
        source = layer.rotation.source_layer if layer.rotation else index
        if source >= index:
            rotation = layer.rotation if source == index else layer.half_turn
            emission[layer.level] += layer.emission.count_parameters(layer.shape, rotation)
        context[layer.level] += sum(map(np.size, jax.tree.leaves(layer.initialise_context(np.random.default_rng(0)))))
    return {"emission": emission, "context": context, "tables": np.array(_count_table_parameters(graph, is_counted))}
