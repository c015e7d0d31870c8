"""Arrays with named label axes, and their product with a table, arranged for XLA.

Arrays are laid out as (group, *labels, node). Labels with one value have no axis.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hipjax._utils.numerics import multiply_matrices, save_for_backward_pass
from hipjax.model.labels import Label

_ZONE_AXIS = "zone axis"  # not an identifier, so no label has this name


class Factor(NamedTuple):
    axes: tuple[str, ...]
    values: Float[Array, "k *labels n"]
    table_count: int = 0  # how many tables have been multiplied in

    def align(self, axes: Sequence[str]) -> Float[Array, "k *axes n"]:
        """Return the values, ready to broadcast over `axes`."""
        order = [1 + self.axes.index(axis) for axis in axes if axis in self.axes]
        missing = [1 + index for index, axis in enumerate(axes) if axis not in self.axes]
        return jnp.expand_dims(self.values.transpose(0, *order, -1), missing)


def make_factor(axes: Sequence[str | None], values: Float[Array, "k *labels n"]) -> Factor:
    """Name the label axes of an array, and drop those of size one."""
    sizes = {axis or "": size for axis, size in zip(axes, values.shape[1:-1], strict=True) if size > 1}
    return Factor(tuple(sizes), values.reshape(len(values), *sizes.values(), values.shape[-1]))


def multiply_table(label: Label, table: Array, operand: Factor, zones: Int[Array, "k n"] | None) -> Factor:
    """Return `Σ_x P(x | given) · operand[..., x]`, where `x` is the operand's last label axis.

    Every other axis is a batch axis of the product: merging any into the nodes would put a reshape in the loop that
    computes the operand, and XLA would no longer vectorise that loop.
    """
    shared, named_table = operand.axes[:-1], make_factor(label.given, table)
    added = tuple(axis for axis in named_table.axes if axis not in shared)
    matrix = named_table.align(shared + added)
    if label.position == "zone":
        matrix = jnp.moveaxis(matrix, 0, len(shared))[None]
    batch, rows = operand.values.shape[:-2], matrix.shape[1 + len(shared) : -1]
    matrix = jnp.broadcast_to(matrix, (*batch, *rows, table.shape[-1])).reshape(*batch, -1, table.shape[-1])
    product = save_for_backward_pass(multiply_matrices(matrix, operand.values)).reshape(*batch, *rows, -1)
    if label.position == "zone":
        is_in_zone = Factor((_ZONE_AXIS,), jax.nn.one_hot(zones, len(table), axis=1, dtype=product.dtype))
        product = (product * is_in_zone.align((*shared, _ZONE_AXIS, *added))).sum(len(batch))
    return Factor(shared + added, product, operand.table_count + 1)
