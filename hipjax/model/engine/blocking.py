"""Taking a level in blocks that fit a CPU's cache. Nothing here changes a result."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from hipjax._utils.numerics import CHECKPOINT_NAME, has_accelerator
from hipjax.model.layer import Layer

_SAVING_POLICY = jax.checkpoint_policies.save_only_these_names(CHECKPOINT_NAME)
_CACHE_FLOAT_COUNT = 3 * 2**18
_MAX_BLOCK_SIZE = 2**11  # small graphs run more slowly in longer blocks
_MAX_SUM_SIZE = 2**16  # XLA sums over the scales five times more slowly once the result is larger than this


def _choose_block_size(layer: Layer, parent_count: int) -> int:
    """Return how many parents' children to take at once."""
    if has_accelerator():
        return parent_count
    node_size = layer.scale_count * (layer.component_count + 16) + len(layer.features) ** 2 // 2
    limits = _CACHE_FLOAT_COUNT // node_size, _MAX_SUM_SIZE // layer.component_count
    target = max(32, min(min(limits) // layer.sibling_count, _MAX_BLOCK_SIZE))
    if parent_count <= 2 * target:  # not worth compiling a loop
        return parent_count
    size = next(size for size in range(target, 0, -1) if parent_count % size == 0)
    return size if size >= 16 else parent_count


def map_over_siblings(function: Callable[[PyTree], PyTree], level_arrays: PyTree, layer: Layer) -> PyTree:
    """Apply a function from (sibling, ..., parent) to (..., parent), to arrays of a whole level (..., node, tree)."""
    node_count, tree_count = jax.tree.leaves(level_arrays)[0].shape[-2:]
    parent_count = node_count * tree_count // layer.sibling_count
    size = _choose_block_size(layer, parent_count)

    def split_blocks(values: Array) -> Array:
        blocks = values.reshape(*values.shape[:-2], layer.sibling_count, parent_count // size, size)
        return jnp.moveaxis(blocks, (-2, -3), (0, 1))

    def merge_blocks(blocks: Array) -> Array:
        return jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], node_count // layer.sibling_count, tree_count)

    blocks = jax.tree.map(split_blocks, level_arrays)
    if size == parent_count:
        return jax.tree.map(lambda x: merge_blocks(x[None]), function(jax.tree.map(lambda x: x[0], blocks)))

    @functools.partial(jax.checkpoint, policy=_SAVING_POLICY, prevent_cse=False)
    def apply_to_block(flat: PyTree) -> PyTree:
        return function(jax.tree.map(lambda x, like: x.reshape(like.shape[1:]), flat, blocks))

    flat_blocks = jax.tree.map(lambda x: x.reshape(len(x), -1), blocks)  # or XLA transposes each array in two passes
    return jax.tree.map(merge_blocks, jax.lax.map(apply_to_block, flat_blocks))
