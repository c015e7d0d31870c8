"""One iteration of generalised EM (Eq. 8 and 9), in its batch and stepwise forms."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree

from hipjax._utils.numerics import convert_to_float64
from hipjax.learning.maximisation import has_closed_form, maximise
from hipjax.learning.prior import PSEUDO_COUNT, compute_log_prior
from hipjax.learning.statistics import LayerStatistics
from hipjax.learning.training_set import TrainingSet
from hipjax.model.emissions.base import DataSummary
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.model.model import Model

Batch = Int[np.ndarray, " images"]

_RATE_DECAY_STEPS = 4  # stepwise EM's rate starts at one, and falls over about this many steps
_GRADIENT_STEP_COUNT = 6  # per M-step


class State(NamedTuple):
    """A model, with its penalised log-likelihood in nats per pixel, and what the next iteration starts from."""

    model: Model
    objective: float
    statistics: PyTree  # a `LayerStatistics` per layer, including the prior's; or a `DescentState`


def _add_prior(layer: Layer, statistics: LayerStatistics, parameters: PyTree, summary: DataSummary) -> LayerStatistics:
    emission, sums = layer.emission, statistics.emission
    if layer.bands and emission.implements("compute_log_prior"):
        if has_closed_form(layer):
            prior_sums = emission.compute_prior_statistics(layer.shape, parameters, summary)
        else:
            prior_sums = jax.grad(emission.compute_log_prior, 1)(layer.shape, parameters, summary)
        sums = jax.tree.map(np.add, sums, prior_sums)
    return LayerStatistics(sums, jax.tree.map(lambda x: x + PSEUDO_COUNT, statistics.counts), statistics.context)


def make_model(graph: Graph, parameters: Sequence[LayerParameters], data: TrainingSet) -> Model:
    rounded = jax.tree.map(lambda x: np.asarray(x, np.float32), tuple(parameters))
    return jax.device_put(Model(graph, rounded, data.units))


def evaluate(
    graph: Graph, parameters: Sequence[LayerParameters], data: TrainingSet, batch: Batch | None = None
) -> State:
    """Run the E-step or, on the images of `batch`, estimate it."""
    rounded = jax.tree.map(lambda x: np.asarray(x, np.float32), tuple(parameters))
    log_likelihood, statistics = data.compute_statistics(graph, rounded, batch)
    fraction, exact = 1.0 if batch is None else data.sizes[batch].sum() / data.pixel_count, convert_to_float64(rounded)
    statistics, emissions = jax.tree.map(lambda x: x / fraction, statistics), [layer.emission for layer in exact]
    statistics = list(map(_add_prior, graph.layers, statistics, emissions, data.summaries, strict=True))
    total = log_likelihood / fraction + float(compute_log_prior(graph, exact, data.summaries)) + data.log_jacobian
    return State(make_model(graph, rounded, data), total / data.pixel_count, statistics)


def _select_gradient_arrays(graph: Graph, values: Sequence[LayerParameters | LayerStatistics]) -> list[PyTree]:
    """Return, from parameters or their statistics, the arrays that have no closed-form update."""
    pairs = zip(graph.layers, values, strict=True)
    return [(None if has_closed_form(layer) else x.emission, x.context) for layer, x in pairs]


def _replace_gradient_arrays(model: Model, arrays: Sequence[PyTree]) -> list[LayerParameters]:
    return [
        LayerParameters(old.emission if emission is None else emission, old.log_tables, context)
        for old, (emission, context) in zip(model.parameters, arrays, strict=True)
    ]


def ascend_gradient(state: State, data: TrainingSet, batch: Batch | None = None) -> State:
    """Take a few L-BFGS steps on the arrays without a closed-form update, and return the best state visited.

    Each evaluation is an E-step, so the steps raise the likelihood itself, as in ECME (Liu and Rubin, 1994).
    """
    graph, best = state.model.graph, state
    start = convert_to_float64(_select_gradient_arrays(graph, state.model.parameters))
    leaves, structure = jax.tree.flatten(start)
    if not leaves:
        return state
    from scipy import optimize

    def flatten(arrays: PyTree) -> np.ndarray:
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(arrays)])

    # A level's curvature is proportional to its number of nodes.
    depths = [graph.depths[layer.level] for layer in graph.layers]
    step_sizes = flatten(
        [jax.tree.map(lambda x, d=d: np.full_like(x, 2**d), xs) for d, xs in zip(depths, start, strict=True)]
    )
    step_sizes /= 2 ** min(depths)

    def compute_loss(displacement: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        trial = state
        if displacement.any():
            parts = np.split(flatten(start) + step_sizes * displacement, np.cumsum([leaf.size for leaf in leaves[:-1]]))
            arrays = jax.tree.unflatten(structure, map(np.reshape, parts, map(np.shape, leaves), strict=True))
            with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
                trial = evaluate(graph, _replace_gradient_arrays(state.model, arrays), data, batch)
        gradient = flatten(_select_gradient_arrays(graph, trial.statistics)) * step_sizes / data.pixel_count
        if not (np.isfinite(trial.objective) and np.isfinite(gradient).all()):
            return 1 - state.objective, np.zeros_like(gradient)  # the line search then backtracks
        best = max(best, trial, key=lambda candidate: candidate.objective)
        return -trial.objective, -gradient

    options = {"maxiter": _GRADIENT_STEP_COUNT, "maxfun": 2 * _GRADIENT_STEP_COUNT, "maxls": 8, "gtol": 0}
    optimize.minimize(compute_loss, np.zeros_like(step_sizes), jac=True, method="L-BFGS-B", options=options)
    return best


def step(state: State, data: TrainingSet) -> State:
    """Run one iteration of generalised EM, which never lowers the objective.

    An emission's longer step is tried first. If it loses, the guaranteed step is taken from the same statistics.
    """
    graph, parameters = state.model.graph, state.model.parameters
    proposal, is_guaranteed = maximise(graph, state.statistics, parameters, propose=True)
    updated = evaluate(graph, proposal, data)
    if not (is_guaranteed or updated.objective >= state.objective):
        updated = evaluate(graph, maximise(graph, state.statistics, parameters)[0], data)
    return ascend_gradient(updated, data)


def shuffle_batches(data: TrainingSet, batch_size: int, *seed: int) -> list[Batch]:
    order = np.random.default_rng(seed).permutation(np.flatnonzero(data.weights))
    return np.array_split(order, -(-len(order) // batch_size))


def run_stepwise_pass(state: State, data: TrainingSet, batches: list[Batch], pass_index: int) -> State:
    """Run one pass of stepwise EM: each batch moves the statistics part of the way to its own.

    The objective is the mean over the batches, each taken just before the model learnt from it.
    """
    graph, total = state.model.graph, 0.0
    for step_index, batch in enumerate(batches, pass_index * len(batches)):
        parameters, _ = maximise(graph, state.statistics, state.model.parameters, propose=True)
        current, rate = evaluate(graph, parameters, data, batch), (1 + step_index / _RATE_DECAY_STEPS) ** -0.6
        ascended = ascend_gradient(current, data, batch)
        statistics, parameters = jax.tree.map(
            lambda old, new, rate=rate: np.asarray(old) + rate * (np.asarray(new) - np.asarray(old)),
            (state.statistics, current.model.parameters),
            (current.statistics, ascended.model.parameters),
        )
        state = State(make_model(graph, parameters, data), current.objective, statistics)
        total += current.objective * data.sizes[batch].sum()
    return state._replace(objective=total / data.pixel_count)
