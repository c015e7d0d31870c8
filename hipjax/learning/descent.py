"""Stochastic gradient training of networks, in iterations that `run_em` can record, validate and resume."""

import abc
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from hipjax._utils.numerics import compile_kernel
from hipjax.learning.steps import State
from hipjax.model.model import Model

type Loss = Callable[[PyTree, PyTree, PyTree], Float[Array, ""]]  # of a static value, the weights and a batch

_WARM_UP_STEP_COUNT = 30
_SHORT_RUN_STEP_COUNT = 1000  # a longer run does better with a lower rate
_DECAY_SHARE = 0.8  # of the steps, over which the rate falls linearly to zero
_WEIGHT_DECAY = 0.02
_MIN_MATRIX_SIDE = 8


class DescentState(NamedTuple):
    """What the optimiser works on. It runs ahead of the best model so far."""

    weights: PyTree
    optimiser_state: optax.OptState


def _make_optimiser() -> optax.GradientTransformation:
    """Muon for the networks' matrices, which needs far fewer steps than Adam, and Adam for the rest. The rate is 1."""

    def get_matrix_axes(path: jax.tree_util.KeyPath, leaf: Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_hidden = not {"emission", "log_tables"} & set(jax.tree_util.keystr(path, simple=True, separator=" ").split())
        is_matrix = leaf.ndim >= 2 and min(leaf.shape[-2:]) >= _MIN_MATRIX_SIDE
        return optax.contrib.MuonDimensionNumbers(leaf.ndim - 2, leaf.ndim - 1) if is_hidden and is_matrix else None

    axes = functools.partial(jax.tree.map_with_path, get_matrix_axes)
    muon = optax.contrib.muon(1.0, weight_decay=_WEIGHT_DECAY, consistent_rms=0.2, muon_weight_dimension_numbers=axes)
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _compute_gradient(loss: Loss, static: PyTree, weights: PyTree, batch: PyTree) -> PyTree:
    return jax.grad(loss, 1)(static, weights, batch)


def _apply_gradient(state: DescentState, gradient: PyTree, rate: Float[np.ndarray, ""]) -> DescentState:
    gradient = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), gradient)
    updates, optimiser_state = _make_optimiser().update(gradient, state.optimiser_state, state.weights)
    return DescentState(jax.tree.map(lambda x, update: x + rate * update, state.weights, updates), optimiser_state)


class Descent(abc.ABC):
    """One network's training. The rate anneals over all iterations, so their number is part of the recipe.

    As in generalised EM, an iteration's result replaces the model only if it raises the objective.
    """

    learning_rate: float
    step_count: int  # per iteration
    loss: Loss
    static: PyTree  # the loss's first argument

    def __init__(self, iteration_count: int, seed: int) -> None:
        self._iteration_count, self._seed = iteration_count, seed

    @abc.abstractmethod
    def get_weights(self, model: Model) -> PyTree: ...

    @abc.abstractmethod
    def replace_weights(self, model: Model, weights: PyTree) -> Model: ...

    @abc.abstractmethod
    def generate_batches(self, rng: np.random.Generator) -> Iterator[PyTree]: ...

    @abc.abstractmethod
    def compute_objective(self, model: Model) -> float: ...

    def start(self, model: Model) -> State:
        weights = self.get_weights(model)
        optimiser_state = jax.jit(_make_optimiser().init)(weights)
        return State(model, self.compute_objective(model), DescentState(weights, optimiser_state))

    def advance(self, state: State, iteration: int) -> State:
        """Take one iteration's steps. Their randomness depends on the seed and `iteration` alone."""
        descent, total = jax.device_put(state.statistics), self._iteration_count * self.step_count
        compute_gradient, apply_gradient = compile_kernel(_compute_gradient, 2), compile_kernel(_apply_gradient, 0)
        peak_rate = self.learning_rate * min(1, _SHORT_RUN_STEP_COUNT / total) ** 0.25
        batches = itertools.islice(
            self.generate_batches(np.random.default_rng([self._seed, iteration])), self.step_count
        )
        for step, batch in enumerate(batches, iteration * self.step_count):
            warm_up = (step + 1) / min(_WARM_UP_STEP_COUNT, total / 4)
            rate = np.float32(peak_rate * min(warm_up, 1, (1 - step / total) / _DECAY_SHARE))
            # The next batch is prepared while this step runs, but the host gets no further ahead.
            gradient = compute_gradient(self.loss, self.static, jax.block_until_ready(descent.weights), batch)
            descent = apply_gradient(descent, gradient, rate)
        model = self.replace_weights(state.model, descent.weights)
        objective = self.compute_objective(model)
        return State(model, objective, descent) if objective >= state.objective else state._replace(statistics=descent)
