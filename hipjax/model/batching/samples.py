"""One sample as one compiled program."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from hipjax._utils.numerics import call_with_auto_sharding
from hipjax.model.engine.conditioning import ForestClamp, fix_levels
from hipjax.model.engine.forest import build_forest
from hipjax.model.engine.parameters import LayerParameters, get_compute_dtype, prepare_terms
from hipjax.model.engine.sampling import LabelMaps, draw_image
from hipjax.model.graph import Graph
from hipjax.model.units import Units


def _draw_conditioned_sample(
    graph: Graph,
    shape: tuple[int, ...],
    kept_level_count: int,
    parameters: Sequence[LayerParameters],
    units: Units,
    key: PRNGKeyArray,
    centre: Float[Array, "2"],
    clamp: ForestClamp,
    like: Float[Array, "rows cols *channels"] | None,
) -> tuple[Float[Array, "rows cols *channels"], list[LabelMaps]]:
    dtype, units, fixed = get_compute_dtype(parameters), units.detach(), None
    parameters = jax.tree.map(lambda x: x.astype(dtype), parameters)
    if clamp or kept_level_count:
        key, label_key = jax.random.split(key)
        forest = build_forest(graph, jnp.zeros(shape + graph.channel_shape, dtype) if like is None else like, centre)
        terms = prepare_terms(graph, parameters, forest)
        fixed = fix_levels(graph, terms, forest, clamp, kept_level_count, shape, label_key)
    centred, labels = draw_image(graph, parameters, key, shape, centre, dtype, fixed)
    return centred * units.scale + units.offset, labels


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def draw_sample(
    graph: Graph, shape: tuple[int, ...], kept_level_count: int, *arrays: PyTree
) -> tuple[Float[Array, "rows cols *channels"], list[LabelMaps]]:
    """Return an image in its own units, and its labels. `arrays` are those of `_draw_conditioned_sample`."""
    return call_with_auto_sharding(functools.partial(_draw_conditioned_sample, graph, shape, kept_level_count), *arrays)
