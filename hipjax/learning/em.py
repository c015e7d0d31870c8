"""Training by expectation-maximisation (Section 3)."""

import dataclasses
import functools
import numbers
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from hipjax._utils.paths import PathLike
from hipjax._utils.progress import make_progress_bar
from hipjax.data.images import ImageLike, check_centres, load_images, make_sequence
from hipjax.learning import steps
from hipjax.learning.calibration import add_calibration
from hipjax.learning.checkpoints import Checkpoint
from hipjax.learning.runs import Run, StoppingRule
from hipjax.learning.splitting import grow_parameters
from hipjax.learning.steps import State
from hipjax.learning.training_set import TrainingSet, compute_image_digest
from hipjax.model.graph import Graph
from hipjax.model.model import Model, check_density
from hipjax.model.scoring import compute_mean_score


@dataclasses.dataclass(frozen=True)
class FitReport:
    """The record of a fit. Scores are in nats per pixel.

    Attributes:
        objective: The penalised log-likelihood after each iteration; with a `Network`, that of held-out windows.
        converged: Whether the tolerance or the validation set ended the fit.
        seconds: The elapsed time.
        validation: The validation set's log-likelihood after each iteration, or None.
        restart_scores: Each restart's best validation score or, without a validation set, its last objective.
    """

    objective: Float[np.ndarray, " iterations"]
    converged: bool
    seconds: float
    validation: Float[np.ndarray, " iterations"] | None = None
    restart_scores: tuple[float, ...] = ()

    def __repr__(self) -> str:
        text = f"FitReport: {'converged' if self.converged else 'stopped'} after {len(self.objective)} iterations"
        text += f" and {self.seconds:.1f} s, at {self.objective[-1]:.4f} nats per pixel"
        if self.validation is not None:
            text += f"; best on validation {self.validation.max():.4f}, after iteration {self.validation.argmax() + 1}"
        return text


def run_em(
    start: State,
    advance: Callable[[State, int], State],
    rule: StoppingRule,
    checkpoint: Checkpoint,
    *,
    progress: bool = False,
    validate: Callable[[Model], float] | None = None,
    is_interrupted: Callable[[Run], bool] | None = None,
    title: str = "EM",
) -> Run:
    """Iterate from `start`, or from where the checkpoint's next run stopped."""
    if not np.isfinite(start.objective):
        raise ValueError("the starting model's objective is not finite: the images are too far from its grey levels")
    run = checkpoint.start_run(start, rule)
    with make_progress_bar(range(run.iteration_count, rule.max_iterations), title, "iteration", progress) as bar:
        for iteration in bar:
            if rule.should_stop(run, iteration):
                break
            state = advance(run.state, iteration)
            if not np.isfinite(state.objective):
                raise ValueError(f"the objective is {state.objective} after iteration {iteration + 1}")
            run.add_iteration(state, validate(state.model) if validate else None)
            checkpoint.record(run)
            bar.set_postfix_str(f"objective {state.objective:.4f}", refresh=False)
            if is_interrupted and is_interrupted(run):
                break
    checkpoint.flush()
    return run


def complete_model(
    model: Model,
    data: TrainingSet,
    checkpoint: Checkpoint,
    iteration_count: int,
    seed: int,
    progress: bool,
    init: Model | None = None,
) -> Model:
    """Return the density with its novelty calibration and, unless `iteration_count` is 0, its denoiser."""
    if model.graph.denoiser and iteration_count:
        from hipjax.learning.score_descent import ScoreDescent  # importing optax is slow

        descent = ScoreDescent(model.graph.denoiser, data, iteration_count, seed)
        weights = init.score_parameters if init and init.graph == model.graph else None
        start, rule = descent.start(descent.initialise_model(model, weights)), StoppingRule(iteration_count, 0)
        model = run_em(start, descent.advance, rule, checkpoint, progress=progress, title="denoiser").best_model
    return add_calibration(model, data.read_image, data.sizes, data.cluster)


def _warn_unconverged(rule: StoppingRule) -> None:
    from sklearn.exceptions import ConvergenceWarning  # importing scikit-learn takes a second

    message = (
        f"EM did not reach tolerance={rule.tolerance:g} in max_iterations={rule.max_iterations}. "
        "Raise either, or continue with init=model."
    )
    warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(f"{Path(__file__).parents[1]}{os.sep}",))


def fit(
    graph: Graph,
    images: Iterable[ImageLike],
    *,
    seed: int = 0,
    max_iterations: int = 50,
    tolerance: float = 1e-4,
    init: Model | None = None,
    centres: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    validation: Iterable[ImageLike] | None = None,
    validation_centres: ArrayLike | None = None,
    validation_timeout: int = 5,
    restarts: int = 1,
    callback: Callable[[Model, FitReport], bool | None] | None = None,
    batch_pixels: int | None = None,
    minibatch: int | None = None,
    checkpoint: PathLike | None = None,
    devices: Sequence[jax.Device] | None = None,
    check_units: bool = True,
    warn: bool = True,
    progress: bool = True,
) -> tuple[Model, FitReport]:
    """Train a graph's parameters on images, by generalised EM.

    A graph with a `Network` context takes stochastic gradient steps instead, and a `denoiser` is trained after the
    density. Their learning rate anneals over `max_iterations`, which so sets their training time: `tolerance`,
    `minibatch` and `batch_pixels` do not apply to them.

    Args:
        graph: The structure, such as `hipjax.graphs.hip()`.
        images: Arrays or paths, of any sizes.
        seed: Seeds the starting parameters.
        max_iterations: The most iterations of each run.
        tolerance: Stop when an iteration gains less than this, in nats per pixel. 0 runs every iteration.
        init: A model of the same graph to continue from. Its grey units are kept.
        centres: Each image's (row, column), for graphs with zones.
        weights: How many times each image counts.
        validation: Held-out images, scored after each iteration. The model that scores best on them is returned.
        validation_centres: `centres` for those images.
        validation_timeout: Stop after this many iterations without a new best validation score.
        restarts: Run EM this many times from different starting parameters, and return the best run: by `validation`
            if it is given, and otherwise by the objective.
        callback: Called after each iteration with the current model and the report so far. True ends the fit.
        batch_pixels: How many pixels go through the engine at once. The result does not depend on it.
        minibatch: Use stepwise EM, with this many images per step. An iteration is then one shuffled pass. It needs
            far fewer passes over a large set, but its objective is an estimate, and may fall.
        checkpoint: A file that stores the progress. The same call resumes from it, to the same result.
        devices: Share the work among these, such as `jax.devices()`.
        check_units: Refuse images that seem to mix bit depths.
        warn: Issue scikit-learn's `ConvergenceWarning` if `max_iterations` ends a fit whose `tolerance` is above 0.
        progress: Show a progress bar if the work takes more than a few seconds.

    Returns:
        The model, and the report of its run.

    Raises:
        ValueError: If an image or option is invalid, or `checkpoint` is any file but this call's checkpoint.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, report = fit(hj.Graph(hj.Packet("haar", depth=1)), images[:3], validation=images[3:])
        >>> report.converged, report.validation.max().round(1).item()
        (True, -1.4)
    """
    start_time, rule = time.perf_counter(), StoppingRule(max_iterations, tolerance, validation_timeout)
    if init is not None and check_density(init).graph.replace(denoiser=graph.denoiser) != graph:
        raise ValueError("init is a model of another graph; pass init.graph to continue from it")
    for name, count in {"minibatch": 1 if minibatch is None else minibatch, "restarts": restarts}.items():
        if not (isinstance(count, numbers.Integral) and count >= 1):
            raise ValueError(f"{name} must be an integer >= 1, got {count!r}")
    if isinstance(graph, Graph) and graph.trains_in_minibatches:
        if devices is not None and len(devices) > 1:
            raise ValueError(f"a graph with a network trains on one device, but devices has {len(devices)}")
        rule = dataclasses.replace(rule, tolerance=0)
    if init is not None and restarts > 1:
        raise ValueError("restarts needs fresh starting parameters, so it cannot be combined with init")
    data = TrainingSet(
        graph,
        images,
        init=init,
        seed=seed,
        centres=centres,
        weights=weights,
        batch_pixels=batch_pixels,
        devices=devices,
        check_units=check_units,
    )
    settings: list[object] = [
        "fit",
        checkpoint and graph.to_settings(),
        seed,
        minibatch,
        checkpoint and init and init.to_contents().compute_digest(),
    ]
    settings += [max_iterations] * bool(
        graph.trains_in_minibatches or graph.denoiser
    )  # it sets the learning rate's schedule
    validate = None
    if validation is not None:
        held_out = make_sequence(validation, graph.channels)
        held_out_centres = check_centres(validation_centres, len(held_out))
        arrays = load_images(held_out, data.units.check if check_units else None, graph.channels)
        settings += [[compute_image_digest(x).hex() for x in arrays], np.asarray(held_out_centres).tolist()]
        validate = functools.partial(
            compute_mean_score, images=held_out, centres=held_out_centres, batch_pixels=batch_pixels
        )
    store, runs, interrupted = Checkpoint(checkpoint, data, settings), list[Run](), False

    def get_score(run: Run) -> float:
        return max(run.validation, default=run.objectives[-1])

    def make_report(run: Run) -> FitReport:
        is_annealed = graph.trains_in_minibatches and run.iteration_count == max_iterations
        converged, seconds = (
            is_annealed or rule.has_converged(run, run.iteration_count),
            time.perf_counter() - start_time,
        )
        scores = np.array(run.validation) if validate else None
        return FitReport(np.array(run.objectives[1:]), converged, seconds, scores, tuple(map(get_score, runs)))

    def is_interrupted(run: Run) -> bool:
        nonlocal interrupted
        # Only True counts, so that a callback which ends in a plotting call does not stop the fit.
        result = callback(run.state.model, make_report(run)) if callback else None
        return (interrupted := isinstance(result, bool | np.bool | jax.Array) and np.array_equal(result, True))

    def advance(state: State, iteration: int) -> State:
        if minibatch:
            return steps.run_stepwise_pass(
                state, data, steps.shuffle_batches(data, minibatch, seed, 1 + iteration), iteration
            )
        return steps.step(state, data)

    title = "training" if graph.trains_in_minibatches else "EM"
    while len(runs) < restarts and not interrupted:
        rng = np.random.default_rng([seed, len(runs)] if runs else seed)
        parameters = grow_parameters(graph, data.summaries, data.contexts, rng) if init is None else init.parameters
        if graph.trains_in_minibatches:
            from hipjax.learning.density_descent import DensityDescent  # importing optax is slow

            descent = DensityDescent(graph, data, max_iterations, int(rng.integers(2**32)))
            start, take_step = descent.start(steps.make_model(graph, parameters, data)), descent.advance
        else:
            batch = steps.shuffle_batches(data, minibatch, seed)[0] if minibatch else None
            start, take_step = steps.evaluate(graph, parameters, data, batch), advance
        runs.append(
            run_em(
                start,
                take_step,
                rule,
                store,
                progress=progress,
                validate=validate,
                is_interrupted=is_interrupted,
                title=title,
            )
        )
    best = max(runs, key=get_score)
    model = complete_model(best.best_model, data, store, 0 if interrupted else max_iterations, seed, progress, init)
    report = make_report(best)
    if warn and tolerance and not (report.converged or interrupted):
        _warn_unconverged(rule)
    return model, report
