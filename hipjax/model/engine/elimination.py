"""Eq. 22 in factored form, for any graph: a node's labels are summed out one at a time, never jointly."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from hipjax._utils.numerics import compute_exp_nonpositive, compute_row_maximum, save_for_backward_pass
from hipjax.model.engine.factors import Factor, multiply_table
from hipjax.model.labels import Label
from hipjax.model.layer import Layer

# Trained probabilities stay above 1e-11, so float32 holds a product of three of them but not of four.
_MAX_TABLE_COUNT = 3


class EliminationPlan(NamedTuple):
    order: Sequence[Label]
    cost: float  # multiply-adds per node
    max_state_count: int  # of any factor on the way


def plan_elimination(layer: Layer, scopes: list[set[str]]) -> EliminationPlan:
    """Return the cheapest order in which each label comes after all that are given it, so it meets one table only."""

    def count_states(scope: set[str]) -> int:
        return math.prod(layer.sizes.get(axis, 1) for axis in scope)

    def evaluate_order(order: Sequence[Label]) -> EliminationPlan:
        remaining, cost, max_state_count = scopes, 0.0, 1
        for index, label in enumerate(order):
            if any(label.name in later.given for later in order[index + 1 :]):
                return EliminationPlan(order, math.inf, 0)
            operand = set[str]().union(*(scope for scope in remaining if label.name in scope))
            joined = operand | set(label.given)
            remaining = [scope for scope in remaining if label.name not in scope] + [joined - {label.name}]
            cost += count_states(joined)
            max_state_count = max(max_state_count, count_states(operand), count_states(remaining[-1]))
        return EliminationPlan(order, cost, max_state_count)

    orders = itertools.permutations(label for label in layer.tree.labels if layer.sizes[label.name] > 1)
    return min(map(evaluate_order, orders), key=lambda plan: plan.cost)


def _take_log(factor: Factor) -> Factor:
    # The offset keeps values and gradients finite where a probability is exactly zero.
    return Factor(factor.axes, jnp.log(factor.values + 1e3 * float(jnp.finfo(factor.values.dtype).tiny)))


def _partition_by_axis(factors: list[Factor], axis: str) -> tuple[list[Factor], list[Factor]]:
    return [x for x in factors if axis in x.axes], [x for x in factors if axis not in x.axes]


def _align_factors(factors: list[Factor], last_axis: str) -> tuple[tuple[str, ...], list[Array]]:
    axes = (*dict.fromkeys(axis for factor in factors for axis in factor.axes if axis != last_axis), last_axis)
    return axes, [factor.align(axes) for factor in factors]


def sum_out_labels(
    layer: Layer, tables: Mapping[str, Array], log_factors: list[Factor], zones: Int[Array, "k n"] | None
) -> list[Factor]:
    """Sum a node's labels out of `Π tables · exp(Σ log_factors)`. The result is again a sum of log factors.

    Before a label is summed out, its log factors are shifted by their maximum over that label alone. One shift per node
    is not enough in float32: the scale that a node prefers can be hundreds of nats from the one its children prefer.
    """
    linear_factors: list[Factor] = []
    for label in plan_elimination(layer, [set(factor.axes) for factor in log_factors]).order:
        logs, log_factors = _partition_by_axis(log_factors, label.name)
        operands, linear_factors = _partition_by_axis(linear_factors, label.name)
        if sum(factor.table_count for factor in operands) >= _MAX_TABLE_COUNT:
            logs, operands = logs + list(map(_take_log, operands)), []
        if logs:
            axes, (first, *others) = _align_factors(logs, label.name)
            total = sum(others, first)
            shift = save_for_backward_pass(
                jax.lax.optimization_barrier(compute_row_maximum(jax.lax.stop_gradient(total)))
            )
            log_factors.append(Factor(axes[:-1], shift))
            operands.append(Factor(axes, compute_exp_nonpositive(total - shift[..., None, :])))
        if operands:
            axes, (first, *others) = _align_factors(operands, label.name)
            operand = Factor(axes, math.prod(others, start=first), sum(factor.table_count for factor in operands))
            linear_factors.append(multiply_table(label, tables[label.name], operand, zones))
    return log_factors + list(map(_take_log, linear_factors))
