"""A model's terms, prepared once on the host in float64 for a pass over many chunks, and so never compiled."""

import itertools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool, PyTree

from hipjax._utils.numerics import convert_to_float64
from hipjax._utils.threads import serial_blas
from hipjax.model.engine.edges import LevelLayout
from hipjax.model.engine.forest import Nodes
from hipjax.model.engine.parameters import (
    Floors,
    LayerParameters,
    LayerTerms,
    WeightFunction,
    get_compute_dtype,
    prepare_layer_terms,
    prepare_weights,
)
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer


def get_present_bands(layer: Layer, forest: Sequence[Nodes | LevelLayout]) -> Bool[np.ndarray, "groups g"] | None:
    """Return which of a layer's bands each group of edge nodes has, or None if there is no such group."""
    edges = forest[layer.level].edges
    return np.asarray(edges.present)[:, layer.band_indices] if edges and layer.bands else None


class TermCache:
    """Holds the terms for complete nodes, and adds the marginals that a chunk's edge nodes need on first use."""

    def __init__(
        self,
        graph: Graph,
        parameters: Sequence[LayerParameters],
        floors: Floors | None = None,
        prepare: WeightFunction = prepare_weights,
    ) -> None:
        self._graph, self._floors, self._prepare = graph, floors or [None] * len(graph.layers), prepare
        self.dtype, self._parameters = get_compute_dtype(parameters), convert_to_float64(parameters)
        terms = map(prepare_layer_terms, graph.layers, self._parameters, self._floors, itertools.repeat(prepare))
        self.complete_terms: list[LayerTerms] = self._put_on_device(list(terms))
        self._marginals: dict[tuple[int, bytes], PyTree] = {}
        self._latest_stacks: dict[int, tuple[bytes, PyTree]] = {}  # consecutive chunks usually have equal groups

    def _round(self, values: PyTree) -> PyTree:
        return jax.tree.map(lambda x: np.asarray(x, bool if x.dtype == bool else self.dtype, order="C"), values)

    def _put_on_device(self, values: PyTree) -> PyTree:
        with jax.ensure_compile_time_eval():
            return jax.device_put(self._round(values))

    def _get_marginal(self, index: int, present: Bool[np.ndarray, " g"]) -> PyTree:
        if (key := (index, present.tobytes())) not in self._marginals:
            layer, parameters = self._graph.layers[index], self._parameters[index].emission
            with serial_blas:
                self._marginals[key] = self._round(self._prepare(layer, parameters, self._floors[index], present))
        return self._marginals[key]

    def _get_edge_weights(self, index: int, forest: Sequence[Nodes | LevelLayout]) -> PyTree:
        if (present := get_present_bands(self._graph.layers[index], forest)) is None:
            return None
        key, weights = self._latest_stacks.get(index, (b"", None))
        if key != present.tobytes():
            marginals = map(self._get_marginal, itertools.repeat(index), present)
            weights = self._put_on_device(jax.tree.map(lambda *leaves: np.stack(leaves), *marginals))
            self._latest_stacks[index] = present.tobytes(), weights
        return weights

    def get_terms(self, forest: Sequence[Nodes | LevelLayout]) -> list[LayerTerms]:
        return [x._replace(edge_weights=self._get_edge_weights(i, forest)) for i, x in enumerate(self.complete_terms)]
