"""The engine's results for each tree of one image: as one pure program when traced, and otherwise in chunks.

Chunks bound a film's memory, use every core, and share a few programs among all sizes of image.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from hipjax._utils.numerics import AnyArray, call_with_auto_sharding, compile_kernel, pad_last_axes
from hipjax._utils.threads import map_in_threads
from hipjax.model.batching import chunks
from hipjax.model.batching.terms import TermCache
from hipjax.model.engine import geometry, messages
from hipjax.model.engine.conditioning import ForestClamp, make_clamp_biases
from hipjax.model.engine.forest import Forest, build_forest
from hipjax.model.engine.parameters import LayerParameters, LayerTerms, prepare_terms
from hipjax.model.graph import Graph
from hipjax.model.units import Units

# Its results, like the clamp's values, have the trees on their last axis.
TreeKernel = Callable[[Graph, Sequence[LayerTerms], Forest, ForestClamp], PyTree]

_MIN_CHUNK_PIXELS = 2**12


def compute_log_terms(
    graph: Graph, terms: Sequence[LayerTerms], forest: Forest, clamp: ForestClamp
) -> Float[Array, "levels trees"]:
    return messages.pass_upward(graph, terms, forest, make_clamp_biases(graph, forest, clamp) if clamp else None).T


def compute_level_terms(
    graph: Graph, terms: Sequence[LayerTerms], forest: Forest, _: ForestClamp
) -> Float[Array, "levels trees"]:
    return messages.pass_upward(graph, terms, forest, by_level=True).T


def compute_marginals(graph: Graph, terms: Sequence[LayerTerms], forest: Forest, clamp: ForestClamp) -> messages.Biases:
    return messages.compute_marginals(graph, terms, forest, make_clamp_biases(graph, forest, clamp))[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_as_one_program(
    kernel: TreeKernel,
    graph: Graph,
    parameters: Sequence[LayerParameters],
    centred: Float[AnyArray, "rows cols *channels"],
    centre: Float[AnyArray, "2"],
    clamp: ForestClamp,
) -> PyTree:
    def run_kernel(parameters: Sequence[LayerParameters], centred: Array, centre: Array, clamp: ForestClamp) -> PyTree:
        forest, parameters = (
            build_forest(graph, centred, centre),
            jax.tree.map(lambda x: x.astype(centred.dtype), parameters),
        )
        return kernel(graph, prepare_terms(graph, parameters, forest), forest, clamp)

    return call_with_auto_sharding(run_kernel, parameters, centred, centre, clamp)


def run_in_chunks(
    kernel: TreeKernel,
    graph: Graph,
    term_cache: TermCache,
    units: Units,
    image: np.ndarray,
    centre: Float[np.ndarray, "2"],
    clamp: ForestClamp,
) -> PyTree:
    """Return the same as `run_as_one_program`, as NumPy arrays, for an image in its own units."""
    tree_count, area = math.prod(geometry.compute_grid_shape(graph, -1, image.shape)), graph.transform.block**2
    power_of_four = 4 ** math.ceil(math.log2(max(tree_count * area, _MIN_CHUNK_PIXELS)) / 2)
    batch_pixels = min(power_of_four, chunks.get_default_batch_pixels())

    def run_chunk(item: tuple[int, chunks.Chunk]) -> PyTree:
        (index, chunk), size = item, len(item[1].image_indices)
        chunk_clamp = jax.tree.map(lambda x: pad_last_axes(x[:, index * size : (index + 1) * size], (size,), -1), clamp)
        results = compile_kernel(kernel)(graph, term_cache.get_terms(chunk.forest), chunk.forest, chunk_clamp)
        return jax.tree.map(lambda x: np.asarray(x)[..., : tree_count - index * size], results)

    results = map_in_threads(
        run_chunk, enumerate(chunks.generate_chunks(graph, units, [image], centre[None], batch_pixels))
    )
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *results)
