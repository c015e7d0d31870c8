"""Label sizes by splitting, under the minimum description length (MDL) criterion."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from hipjax._utils.paths import PathLike
from hipjax._utils.progress import make_progress_bar
from hipjax.data.images import ImageLike, make_sequence
from hipjax.learning import steps
from hipjax.learning.checkpoints import Checkpoint
from hipjax.learning.em import complete_model, run_em
from hipjax.learning.runs import StoppingRule
from hipjax.learning.splitting import grow_parameters
from hipjax.learning.statistics import release_programs
from hipjax.learning.training_set import TrainingSet
from hipjax.model.counting import count_parameters
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.model import Model
from hipjax.model.scoring import score

if TYPE_CHECKING:
    import pandas as pd

COUNTED_PROBABILITY = 1e-3  # smaller ones are taken for zeros, which cost nothing to describe


def _compute_parameter_cost(image_count: int) -> float:
    # A parameter gains half a nat on pure noise, so with fewer than four images nothing would stop the growth.
    return np.log(max(image_count, 4)) / 2


def mdl_cost(model: Model, images: Iterable[ImageLike], *, centres: ArrayLike | None = None) -> float:
    """Compute the description length `−ln P + (d/2) ln N` of `N` images under `d` parameters (Section 3.5).

    Args:
        model: The density. Probabilities below 0.001 do not count in `d`.
        images: Its training images, as arrays or paths. `N` is taken as at least 4.
        centres: Each image's (row, column), for graphs with zones.

    Returns:
        The cost in nats.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> round(mdl_cost(model, images) + hj.score(model, images).sum().item(), 1)  # 14 parameters × ln(4) / 2
        9.7
    """
    scores = score(model, images, centres=centres, progress=False)
    return float(model.parameter_count(COUNTED_PROBABILITY) * _compute_parameter_cost(len(scores)) - scores.sum())


@dataclasses.dataclass(frozen=True)
class SelectionReport:
    """The record of a search. `trace` has a row per model tried, and `models` holds those models."""

    trace: "pd.DataFrame"
    models: list[Model]
    objective: np.ndarray  # of the chosen model's own fit, per iteration
    seconds: float

    def __repr__(self) -> str:
        return f"SelectionReport: {len(self.trace)} models in {self.seconds:.0f} s\n{self.trace.to_string()}"


class _Candidate(NamedTuple):
    state: steps.State
    objective: list[float]
    log_probs: np.ndarray  # per level
    parameter_counts: np.ndarray  # per level
    cost: float


def _double_label(graph: Graph, name: str, levels: Iterable[int]) -> Graph:
    """Return the graph with a label, and any twin that a quarter turn ties to it, doubled at these levels."""
    sizes = np.array(graph.sizes[name])
    sizes[list(levels)] *= 2
    names = [name]
    for layer in graph.layers:
        if layer.rotation:
            twins = zip(layer.tree.labels, graph.layers[layer.rotation.source_layer].tree.labels, strict=True)
            names += [twin.name for label, twin in twins if label.name == name]
    return graph.resized(dict.fromkeys(names, sizes.tolist()))


def _select_improving_levels(
    old: _Candidate, new: _Candidate, name: str, levels: list[int], parameter_cost: float
) -> list[int]:
    """Return the levels at which doubling a label gained more than its parameters cost, by the chain rule's split."""
    graph = old.state.model.graph

    def count_all(counted: Graph) -> int:
        return int(np.sum(list(count_parameters(counted).values())))

    added_counts = np.array(
        [count_all(_double_label(graph, name, [level])) - count_all(graph) for level in levels], float
    )
    added_counts *= max(new.parameter_counts.sum() - old.parameter_counts.sum(), 1) / added_counts.sum()
    gains = new.log_probs - old.log_probs
    # A label that is of no use at the finest level acts through the children, so its gain shows one level down.
    level_offset = int(graph.resized(dict.fromkeys(graph.sizes, 2)).sizes[name][0] == 1)
    return [
        level
        for level, added in zip(levels, added_counts, strict=True)
        if gains[level - level_offset] > added * parameter_cost
    ]


def _search_sizes(
    best: _Candidate, grow: Callable[[_Candidate, str, list[int]], _Candidate], max_size: int, parameter_cost: float
) -> _Candidate:
    finished: set[tuple[str, int]] = set()
    graph = best.state.model.graph
    # The emission's labels go first: the others can help only once those have split.
    emitting = {name for tree in graph.trees for name in tree.emission.label_names}
    names = sorted(graph.sizes, key=lambda name: name not in emitting)
    improved = True
    while improved:
        improved = False
        for name in names:
            graph = best.state.model.graph
            levels = [
                level
                for level, size in enumerate(graph.sizes[name])
                if (name, level) not in finished and 2 * size <= max_size
            ]
            sizes = _double_label(graph, name, levels).sizes[name]
            levels = [level for level in levels if sizes[level] > graph.sizes[name][level]]
            if not levels:
                continue
            candidates = [grow(best, name, levels)]
            improving = _select_improving_levels(best, candidates[0], name, levels, parameter_cost)
            if improving and improving != levels:
                candidates.append(grow(best, name, improving))
            winner = min(best, *candidates, key=lambda candidate: candidate.cost)
            finished |= {(name, level) for level in levels if level not in improving or winner is best}
            improved |= winner is not best
            best = winner
    return best


def select(
    graph: Graph,
    images: Iterable[ImageLike],
    *,
    seed: int = 0,
    max_size: int = 64,
    max_iterations: int = 30,
    tolerance: float = 1e-4,
    centres: ArrayLike | None = None,
    checkpoint: PathLike | None = None,
    check_units: bool = True,
    progress: bool = True,
) -> tuple[Model, SelectionReport]:
    """Choose every label's size at every level, and train the model (Section 3.5).

    The search starts from one value per label, whatever sizes `graph` declares. It doubles one label at a time,
    retrains, keeps the doubling at the levels where it lowers `mdl_cost`, and stops when none does.

    Args:
        graph: The structure.
        images: Arrays or paths, of any sizes.
        seed: Seeds the perturbations.
        max_size: The largest size of any label.
        max_iterations: As in `fit`, for each retraining.
        tolerance: As in `fit`, for each retraining.
        centres: As in `fit`.
        checkpoint: As in `fit`.
        check_units: As in `fit`.
        progress: Show a progress bar if the work takes more than a few seconds.

    Returns:
        The model of least cost, and a report whose `trace` has a row for each of its `models`.

    Raises:
        ValueError: As `fit` does.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, report = select(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> report.trace.parameters.tolist()
        [14]
    """
    import pandas as pd

    start_time, rng, rule = time.perf_counter(), np.random.default_rng(seed), StoppingRule(max_iterations, tolerance)
    images = make_sequence(images, getattr(graph, "channels", 1))
    data = TrainingSet(graph, images, seed=seed, centres=centres, check_units=check_units)
    parameter_cost = _compute_parameter_cost(len(images))
    settings = ["select", checkpoint and graph.to_settings(), seed, max_size, max_iterations, tolerance]
    store, models, costs = Checkpoint(checkpoint, data, settings), list[Model](), list[float]()
    rows: list[dict[str, object]] = []
    bar = make_progress_bar(None, "MDL search", "model", progress)

    def train_candidate(structure: Graph, start: Sequence[LayerParameters], split_label: str) -> _Candidate:
        run = run_em(steps.evaluate(structure, start, data), lambda state, _: steps.step(state, data), rule, store)
        model = run.state.model
        log_probs = score(model.unchecked(), images, centres=centres, by_level=True, progress=False).sum(0)
        counts = model.level_parameter_counts(COUNTED_PROBABILITY)
        costs.append(float(counts.sum() * parameter_cost - log_probs.sum()))
        rows.append({"split": split_label, **structure.sizes, "parameters": counts.sum()})
        rows[-1] |= {"log_prob": log_probs.sum(), "cost": costs[-1], "iterations": run.iteration_count}
        models.append(model)
        release_programs()
        bar.set_postfix_str(f"cost {min(costs):,.0f}", refresh=False)
        bar.update()
        return _Candidate(run.state, run.objectives[1:], log_probs, counts, costs[-1])

    def grow_candidate(candidate: _Candidate, name: str, levels: list[int]) -> _Candidate:
        larger = _double_label(candidate.state.model.graph, name, levels)
        larger, source = larger.resized(larger.sizes), (candidate.state.statistics, candidate.state.model.parameters)
        return train_candidate(larger, grow_parameters(larger, data.summaries, data.contexts, rng, source), name)

    with bar:
        graph = graph.resized(dict.fromkeys(graph.sizes, 1))
        smallest = train_candidate(graph, grow_parameters(graph, data.summaries, data.contexts, rng), "")
        best = _search_sizes(smallest, grow_candidate, max_size, parameter_cost)
    trace = pd.DataFrame(rows).assign(chosen=[model is best.state.model for model in models])
    model = complete_model(best.state.model, data, store, max_iterations, seed, progress)
    models = [model if tried is best.state.model else tried for tried in models]
    return model, SelectionReport(trace, models, np.array(best.objective), time.perf_counter() - start_time)
