"""How a quarter turn of the image acts on a graph's layers, and averaging over the four turns (Section 3.4)."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Int, PyTree

from hipjax.model.emissions.base import Rotation
from hipjax.model.layer import Layer
from hipjax.wavelets import bands
from hipjax.wavelets.context import Context, Feature, rotate_band_feature

# Under rot90, the child at each position (in raster order) was at this one before.
_CHILD_SOURCES = np.array([1, 3, 0, 2])


def _find_component_sources(layer: Layer, size: int) -> Int[np.ndarray, " size"]:
    """Components rotate into each other in fours or, where their number does not allow that, in pairs or alone.

    In a tree of one orientation each maps to itself.
    """
    orbit_size, index = np.gcd(size, 4 if len(layer.tree.orientations) > 1 else 1), np.arange(size)
    return index - index % orbit_size + (index - 1) % orbit_size


def _find_source_layer(layers: Sequence[Layer], layer: Layer) -> int:
    def describe_structure(described: Layer) -> object:
        emission = dataclasses.replace(described.tree.emission, component=None, scale=None)
        return described.level, described.shape, emission, list(map(described.table_shape, described.tree.labels))

    for index, source in enumerate(layers):
        if (
            set(source.tree.orientations) == set(map(bands.transpose_band, layer.tree.orientations))
            and set(source.bands) == set(map(bands.transpose_band, layer.bands))
            and describe_structure(source) == describe_structure(layer)
        ):
            return index
    raise ValueError("rotations cannot be tied: the packet and the trees must look the same when transposed")


def _rotate_context_feature(context: Context, feature: Feature) -> tuple[Feature, int]:
    name, separator, channel = feature[0].partition(":")
    (source_name, row, column), sign = context.rotate_feature((name, *feature[1:]))
    return (source_name + separator + channel, row, column), sign


def _find_rotation(layers: Sequence[Layer], layer: Layer, context: Context | None) -> Rotation:
    for method in ("update_parameters", "rotate_statistics", "initialise_statistics"):
        layer.emission.require_method(method, "tying rotations")
    source_index = _find_source_layer(layers, layer)
    sources = [rotate_band_feature((band, 0, 0)) for band in layer.bands]
    sources += [_rotate_context_feature(context, feature) for feature in layer.context if context]
    indices = {feature: index for index, feature in enumerate(layers[source_index].features)}
    feature_sources, signs = np.array([(indices[feature], sign) for feature, sign in sources], int).reshape(-1, 2).T
    return Rotation(source_index, feature_sources, signs, _find_component_sources(layer, layer.component_count))


def attach_rotations(layers: Sequence[Layer], context: Context | None) -> tuple[Layer, ...]:
    """Return the layers with their `rotation` and `half_turn`, or raise `ValueError` if they have no such symmetry."""
    rotations = [_find_rotation(layers, layer, context) for layer in layers]
    return tuple(
        dataclasses.replace(layer, rotation=rotation, half_turn=rotation.compose(rotations[rotation.source_layer]))
        for layer, rotation in zip(layers, rotations, strict=True)
    )


def average_rotations(
    layers: Sequence[Layer], values: Sequence[PyTree], rotate: Callable[[Layer, Rotation, PyTree], PyTree]
) -> list[PyTree]:
    """Return each layer's values averaged over the four turns. `rotate` takes the source layer's values."""
    rotations = [(layer, layer.rotation) for layer in layers if layer.rotation]
    if not rotations:
        return list(values)
    turns = [list(values)]
    for _ in range(3):
        turns.append([rotate(layer, rotation, turns[-1][rotation.source_layer]) for layer, rotation in rotations])
    return jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *turns)


def tie_tables(layers: Sequence[Layer], tables: Sequence[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
    """Return each layer's tables, averaged over the four turns."""

    def rotate_tables(layer: Layer, rotation: Rotation, source_tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        rotated = {}
        for label, source_label in zip(layer.tree.labels, layers[rotation.source_layer].tree.labels, strict=True):
            table = source_tables[source_label.name]
            if label.position == "child" and layer.sibling_count == 4:
                table = table[_CHILD_SOURCES]
            for axis, name in enumerate((*label.given, label.name), start=1):
                if name.removesuffix("'") == layer.tree.emission.component:
                    table = table.take(_find_component_sources(layer, table.shape[axis]), axis)
            rotated[label.name] = table
        return rotated

    return average_rotations(layers, tables, rotate_tables)
