"""Conjugate gradients (Hestenes and Stiefel, 1952), in a form that traces its operator once.

`jax.scipy.sparse.linalg.cg` and its right-hand side need three copies of the operator, which dominate the compilation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_TOLERANCE = 1e-4  # on the gradient's norm, relative to that at the start


class _State(NamedTuple):
    iteration: Int[Array, ""]
    change: Array
    gradient: Array
    direction: Array
    squared_norm: Float[Array, ""]  # of `gradient`
    threshold: Float[Array, ""]


def maximise_quadratic(
    compute_gradient: Callable[[Array, Bool[Array, ""]], Array], start: Float[Array, "*shape"], max_iterations: int
) -> Float[Array, "*shape"]:
    """Return the change to `start` that maximises `b · x − x · H x / 2`, where `compute_gradient(x, c) = c b − H x`."""

    def iterate(state: _State) -> _State:
        is_first = state.iteration == 0  # it only evaluates the gradient at `start`
        gradient_change = compute_gradient(state.direction, is_first)
        length = jnp.where(is_first, 1, -state.squared_norm / (state.direction * gradient_change).sum())
        gradient = state.gradient + length * gradient_change
        squared_norm = jnp.square(gradient).sum()
        return _State(
            state.iteration + 1,
            state.change + jnp.where(is_first, 0, length) * state.direction,
            gradient,
            gradient + jnp.where(is_first, 0, squared_norm / state.squared_norm) * state.direction,
            squared_norm,
            jnp.where(is_first, _TOLERANCE**2 * squared_norm, state.threshold),
        )

    def is_unfinished(state: _State) -> Bool[Array, ""]:
        return (state.iteration <= max_iterations) & (state.squared_norm > state.threshold)

    zeros, one = jnp.zeros_like(start), jnp.ones((), start.dtype)
    return jax.lax.while_loop(is_unfinished, iterate, _State(jnp.int32(0), zeros, zeros, start, one, 0 * one)).change
