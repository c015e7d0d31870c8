"""A model's arrays under the keys of docs/formats.md."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from hipjax._utils.numerics import AnyArray
from hipjax.model.emissions.base import name_leaves
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.novelty import NoveltyCalibration
from hipjax.model.score_network import ScoreParameters
from hipjax.model.units import Units

_UNIT_KEYS = ("units/offset", "units/scale", "units/low", "units/high", "units/step")  # in the order of `Units`
_NOVELTY_KEYS = [f"novelty/{key}" for key in ("brightnesses", "medians", "spreads", "border_gains", "quantiles")]
_SIGMA_RANGE_KEY = "denoiser/sigma_range"


def export_arrays(graph: Graph, parameters: Sequence[LayerParameters], units: Units) -> dict[str, AnyArray]:
    """Return every leaf of `(units, parameters)`, in the order of `jax.tree.leaves`, under its stored key."""
    arrays = dict(zip(_UNIT_KEYS, units, strict=True))
    for index, (layer, values) in enumerate(zip(graph.layers, parameters, strict=True)):
        named = {**layer.emission.export_arrays(values.emission)}
        named |= name_leaves("log_tables", values.log_tables) | name_leaves("context", values.context)
        arrays |= {f"{index}/{key}": array for key, array in named.items()}
    return arrays


def export_attachments(calibration: NoveltyCalibration | None, score: ScoreParameters | None) -> dict[str, AnyArray]:
    """Return the leaves of what a model may hold beside its density, in order, under their stored keys."""
    arrays = dict(zip(_NOVELTY_KEYS, calibration, strict=True)) if calibration else {}
    if score:
        arrays |= name_leaves("denoiser/matrices", score.matrices) | {_SIGMA_RANGE_KEY: score.sigma_range}
    return arrays


def import_arrays(
    graph: Graph, arrays: Mapping[str, np.ndarray]
) -> tuple[tuple[LayerParameters, ...], Units, NoveltyCalibration | None, ScoreParameters | None]:
    """Invert `export_arrays` and `export_attachments`, and check every key and shape against the graph."""
    templates = tuple(
        LayerParameters(
            layer.emission.make_template(layer.shape),
            {label.name: np.empty(layer.table_shape(label)) for label in layer.tree.labels},
            layer.initialise_context(np.random.default_rng(0)),
        )
        for layer in graph.layers
    )
    unit_template = Units(np.empty(graph.channel_shape), *[np.empty(())] * 4)
    calibration = NoveltyCalibration.make_template() if _NOVELTY_KEYS[0] in arrays else None
    score = None
    if graph.denoiser and _SIGMA_RANGE_KEY in arrays:
        score = ScoreParameters(
            graph.denoiser.initialise_matrices(graph.channels, np.random.default_rng(0)), np.empty(2)
        )
    named = export_arrays(graph, templates, unit_template) | export_attachments(calibration, score)
    expected = {key: np.shape(value) for key, value in named.items()}
    for key in sorted(expected.keys() | arrays.keys()):
        if (shape := arrays[key].shape if key in arrays else None) != expected.get(key):
            raise ValueError(f"the array {key} has shape {shape}, but the graph's parts expect {expected.get(key)}")
    structure = jax.tree.structure((unit_template, templates, calibration, score))
    units, parameters, *attachments = jax.tree.unflatten(structure, jax.device_put([arrays[key] for key in expected]))
    return parameters, units, attachments[0], attachments[1]
