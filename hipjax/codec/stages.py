"""A model in the form that the integer kernel needs, derived from its parameters by exactly specified arithmetic."""

import functools
import hashlib
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hipjax._utils.numerics import AnyArray, convert_to_float64
from hipjax.codec import fixed_point
from hipjax.codec.fixed_point import LOG2_E, TICKS
from hipjax.model.emissions.gaussian_form import GaussianForm
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.labels import parent
from hipjax.model.layer import Layer
from hipjax.model.model import Model
from hipjax.wavelets import bands
from hipjax.wavelets.context import Patch
from hipjax.wavelets.lifting import Lifting

type Offsets = list[tuple[int, int]]

DETAILS = bands.STEPS[1:]
_PROBABILITY_SCALE = 2**20  # a table's entries are fixed-point probabilities with this denominator
_MAX_TABLE_SIZE = 2**22
_MAX_PATCH_SIZE = 7
_NORMALISATION_TOLERANCE = 0.01  # rounding to ticks moves a probability by up to 0.14%


class Stage(NamedTuple):
    """One tree at one level.

    A node's labels fall into three groups: those that only the emission reads (a), those that only the children
    read (c), and those that both do (b). An emission state is (a, b), and the children are conditioned on (b, c).
    """

    table: Float[np.ndarray, "siblings a b c parent_states"]  # integer-valued
    detail_indices: tuple[int, ...]  # into `DETAILS`
    component: Int[np.ndarray, " states"]
    log_deviation: Float[np.ndarray, "details states"]  # of each detail given the earlier ones, in ticks
    regression: Float[np.ndarray, "details m inputs"]  # on the context and then on all three details
    has_regression: bool


class Kernel(NamedTuple):
    """A whole model, as `trees[tree][level]`, finest first. A level from `depth` up has only labels."""

    trees: list[list[Stage]]
    depth: int
    context_offsets: Offsets  # of the low-pass neighbours, whose differences from the centre are the context
    digest: bytes


def _list_emission_labels(layer: Layer) -> list[str]:
    return [name for name in (layer.emission.component, layer.emission.scale) if name]


def _list_parent_labels(layer: Layer) -> list[str]:
    """Return the parent node's labels that `layer` reads, those of the emission first."""
    conditions = {name for label in layer.tree.labels if layer.sizes[label.name] > 1 for name in label.given}
    names = dict.fromkeys([*_list_emission_labels(layer), *(label.name for label in layer.tree.labels)])
    return [name for name in names if parent(name) in conditions]


def _compute_probabilities(log_table: Float[np.ndarray, "*given size"]) -> Float[np.ndarray, "*given size"]:
    """Rows that already sum to one are not renormalised, since streams hash the result."""
    ticks = log_table * (LOG2_E * TICKS)
    stored, shifted = fixed_point.compute_exp2(ticks), fixed_point.compute_exp2(ticks - ticks.max(-1, keepdims=True))
    is_normalised = np.abs(stored.cumsum(-1)[..., -1:] - 1) < _NORMALISATION_TOLERANCE  # cumsum adds in a fixed order
    totals: np.ndarray = shifted.cumsum(-1)[..., -1:]
    normalised: np.ndarray = shifted / totals
    return np.where(is_normalised, stored, normalised)


def _build_joint_table(layer: Layer, log_tables: dict[str, AnyArray], groups: list[list[str]]) -> np.ndarray:
    """Return the joint probability of the groups of labels, given the last group. All zones count as the outermost."""
    grouped_names = [name for group in groups for name in group]
    axes = [*grouped_names, *(label.name for label in layer.tree.labels if label.name not in grouped_names)]
    if (size := math.prod(layer.sizes[name] for name in axes)) > _MAX_TABLE_SIZE:
        raise ValueError(
            f"level {layer.level} has {size:,} combinations of labels, over the codec's limit of {_MAX_TABLE_SIZE:,}; "
            "see graphs.for_codec"
        )
    joint = np.full((layer.sibling_count, *(layer.sizes[name] for name in axes)), float(_PROBABILITY_SCALE))
    for label in (label for label in layer.tree.labels if layer.sizes[label.name] > 1):
        log_table = log_tables[label.name][-1:] if label.position == "zone" else log_tables[label.name]
        table_axes = [axes.index(name) for name in (*label.given, label.name)]
        probabilities = _compute_probabilities(np.asarray(log_table)).transpose(0, *(1 + np.argsort(table_axes)))
        joint *= np.expand_dims(probabilities, [1 + axis for axis in range(len(axes)) if axis not in table_axes])
    group_sizes = [math.prod(layer.sizes[name] for name in group) for group in groups]
    return np.ceil(joint).reshape(layer.sibling_count, *group_sizes, -1).sum(-1)


def _compute_regressions(layer: Layer, form: GaussianForm, offsets: Offsets) -> Float[np.ndarray, "3 m inputs"]:
    """Return each detail's regression on the context and the earlier details, from the rows of `L⁻¹ [−M, I]`."""
    regressions = np.zeros((len(DETAILS), layer.component_count, len(offsets) + len(DETAILS)))
    details = [(row, DETAILS.index(name[-2:])) for row, name in enumerate(layer.bands) if "H" in name]
    inputs = [(index, offsets.index(feature[1:])) for index, feature in enumerate(layer.context) if any(feature[1:])]
    for position, (row, detail_index) in enumerate(details):
        weights = form.whitening[:, row] / form.whitening[:, row, row, None]
        on_context = np.asarray(sum(weights[:, index, None] * form.regression[:, index] for index in range(row + 1)))
        for source, target in inputs:
            regressions[detail_index, :, target] = on_context[:, source]
        for earlier_row, earlier_index in details[:position]:
            regressions[detail_index, :, len(offsets) + earlier_index] = -weights[:, earlier_row]
    return regressions


def _build_stage(
    graph: Graph, layer: Layer, child_layer: Layer | None, parameters: LayerParameters, offsets: Offsets
) -> Stage:
    emission = layer.emission
    emission.require_method("get_gaussian_form", "compression")
    form = emission.get_gaussian_form(parameters.emission)
    emitted, inherited = _list_emission_labels(layer), _list_parent_labels(child_layer) if child_layer else []
    a, b = ([name for name in emitted if (name in inherited) == is_shared] for is_shared in (False, True))
    groups = [a, b, [name for name in inherited if name not in b], list(map(parent, _list_parent_labels(layer)))]
    states = np.indices([1, *(layer.sizes[name] for name in a + b)]).reshape(1 + len(emitted), -1)
    component, scale = (states[[None, *a, *b].index(name)] for name in (emission.component, emission.scale))

    detail_indices = [index for index, name in enumerate(DETAILS) if name in layer.tree.orientations]
    # Under another transform or context, a detail takes the mean of the bands that descend from it, and no regression.
    band_ticks = -fixed_point.compute_log2(np.asarray(form.whitening).diagonal(axis1=1, axis2=2))
    masks = [
        np.array([bands.get_orientation(name) == DETAILS[i] for name in layer.bands], bool) for i in detail_indices
    ]
    detail_ticks = np.array([band_ticks[:, mask].sum(1) / max(mask.sum(), 1) for mask in masks])
    log_deviation = np.rint(detail_ticks[:, component] + form.log_scales[scale] * (LOG2_E * TICKS))
    regression = np.zeros((len(detail_indices), layer.component_count, len(offsets) + len(DETAILS)))
    if type(graph.transform) is Lifting and (graph.context is None or type(graph.context) is Patch):
        regression = _compute_regressions(layer, form, offsets)[detail_indices]
    table = _build_joint_table(layer, parameters.log_tables, groups)
    has_regression = emission.uses_context and graph.context is not None
    return Stage(table, tuple(detail_indices), component, log_deviation, regression, has_regression)


@functools.lru_cache(4)
def build_kernel(model: Model) -> Kernel:
    """Means, brightness and the low-pass band's density are omitted, since the codec renumbers grey levels."""
    graph = model.graph
    if graph.channels > 1:
        raise ValueError(f"the codec supports only grey images, but the model has {graph.channels} channels")
    patch_size = max(graph.context.size, 3) if isinstance(graph.context, Patch) else 3
    if patch_size > _MAX_PATCH_SIZE:
        raise ValueError(f"the model's context is Patch({patch_size}), over the codec's limit of {_MAX_PATCH_SIZE}")
    offsets = Patch(patch_size, centre=False).list_offsets()
    trees: list[list[Stage]] = []
    for index, (layer, parameters) in enumerate(zip(graph.layers, convert_to_float64(model.parameters), strict=True)):
        if layer.tree.orientations != ("LL",):
            if not layer.level:
                trees.append([])
            child_layer = graph.layers[index - 1] if layer.level else None
            trees[-1].append(_build_stage(graph, layer, child_layer, parameters, offsets))
    # The hash covers what decoding depends on, so it is unaffected by changes to how a model is stored.
    digest = hashlib.sha256()
    for stage in (stage for tree in trees for stage in tree):
        for values in (stage.table, stage.detail_indices, stage.component, stage.log_deviation, stage.regression):
            digest.update((np.asarray(values, "<f8") + 0.0).tobytes())
    return Kernel(trees, len(graph.depths) - graph.root, offsets, digest.digest()[:8])
