"""The closed-form M-step (Section 3.1), in float64: Eq. 12 and 14 for the tables, and each emission's own update."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import PyTree

from hipjax._utils.numerics import convert_to_float64
from hipjax.learning.statistics import LayerStatistics
from hipjax.model import symmetry
from hipjax.model.emissions.base import Rotation
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer


def has_closed_form(layer: Layer) -> bool:
    return layer.emission.implements("update_parameters")


def _tie_statistics(graph: Graph, statistics: Sequence[LayerStatistics]) -> list[LayerStatistics]:
    def rotate_statistics(layer: Layer, rotation: Rotation, values: PyTree) -> PyTree:
        return layer.emission.rotate_statistics(values, rotation) if layer.bands else values

    emissions = symmetry.average_rotations(graph.layers, [layer.emission for layer in statistics], rotate_statistics)
    counts = [layer.counts for layer in statistics]
    counts = symmetry.tie_tables(graph.layers, counts) if graph.rotations == "all" else counts
    return list(map(LayerStatistics, emissions, counts, [layer.context for layer in statistics], strict=True))


def maximise(
    graph: Graph, statistics: Sequence[LayerStatistics], parameters: Sequence[LayerParameters], *, propose: bool = False
) -> tuple[tuple[LayerParameters, ...], bool]:
    """Return parameters that raise the expected log-likelihood, and whether that is guaranteed.

    It is, unless `propose` is set and some emission offers a longer step. Arrays without a closed form are unchanged.
    """
    updated, is_guaranteed = [], True
    for layer, sums, old in zip(
        graph.layers, _tie_statistics(graph, statistics), convert_to_float64(parameters), strict=True
    ):
        emission = old.emission
        if sums.emission is not None and has_closed_form(layer):
            emission = layer.emission.propose_parameters(layer.shape, sums.emission, old.emission) if propose else None
            is_guaranteed &= emission is None
            if emission is None:
                emission = layer.emission.update_parameters(layer.shape, sums.emission, old.emission)
        log_tables = {name: np.log(counts / counts.sum(-1, keepdims=True)) for name, counts in sums.counts.items()}
        updated.append(LayerParameters(emission, log_tables, old.context))
    return tuple(updated), is_guaranteed
