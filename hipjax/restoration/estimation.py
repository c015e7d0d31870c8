"""From the solver's steps to an estimate that is averaged over shifts, and to posterior samples."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray, compile_kernel
from hipjax._utils.threads import map_in_threads
from hipjax.data.limits import MAX_PIXELS
from hipjax.model.model import Model
from hipjax.restoration import network, solver, wiener
from hipjax.restoration.arguments import check_integer
from hipjax.restoration.shifts import compute_offsets
from hipjax.restoration.solver import Observation, Placement

type Pixels = Float[np.ndarray, "rows cols"]
type Solutions = Float[np.ndarray, "1+samples rows cols"]  # the estimate, then the samples

_DEFAULT_SHIFT_COUNT, _DEFAULT_SAMPLE_COUNT = 8, 16
_REFINED_SHIFT_COUNT = 2  # for an estimate that a network then refines; eight gain about 0.01 dB
_GIBBS_SWEEP_COUNT = 3
_SAMPLING_ITERATION_FACTOR = 4
_MAX_OUTPUT_PIXELS = 8 * MAX_PIXELS
_VARIANCE_FLOOR_RATIO = 0.1  # see `solver.take_step`; relative to the typical variance of the finest bands


class Restoration(NamedTuple):
    """The result of `inpaint`, `upsample` or `restore` with `samples` or `uncertainty`.

    Attributes:
        image: The estimate.
        samples: Draws from the posterior.
        uncertainty: Per pixel, the root mean square distance of `samples` from `image`.

    Example:
        >>> import hipjax as hj
        >>> clean = hj.phantoms.phantom("mass", (32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), [clean], progress=False)
        >>> hj.inpaint(model, clean, np.eye(32), samples=3).samples.shape
        (3, 32, 32)
    """

    image: Pixels
    samples: Float[np.ndarray, "samples rows cols"]
    uncertainty: Pixels


class SolverKeywords(TypedDict, total=False):
    """The keywords that `inpaint` documents."""

    shifts: int
    steps: int
    iterations: int
    samples: int
    uncertainty: bool
    seed: int
    progress: bool


@dataclasses.dataclass(frozen=True)
class SolverOptions:
    """Validated `SolverKeywords`, with their defaults."""

    shifts: int | None = None
    steps: int = 2
    iterations: int = 12
    samples: int = 0
    uncertainty: bool = False
    seed: int = 0
    progress: bool = True

    def __post_init__(self) -> None:
        check_integer(1 if self.shifts is None else self.shifts, "shifts", 1)
        for name, minimum in {"steps": 1, "iterations": 1, "samples": 0}.items():
            check_integer(getattr(self, name), name, minimum)

    @property
    def sample_count(self) -> int:
        return int(self.samples) or _DEFAULT_SAMPLE_COUNT * bool(self.uncertainty)

    def check_output_size(self, shape: tuple[int, ...]) -> None:
        # A sample of a tiny image still costs a task and an array.
        if self.sample_count * max(shape[0] * shape[1], 64 * 64) > _MAX_OUTPUT_PIXELS:
            raise ValueError(
                f"{self.sample_count:,} samples of shape {shape} exceed the limit of {_MAX_OUTPUT_PIXELS:,} pixels; "
                "request fewer samples, or crop the image"
            )


def make_exact_observation(project: Callable[[Array], Array], dtype: np.dtype) -> Observation:
    """Return an observation that the initial image satisfies, and that changes within `project`'s range preserve."""
    return Observation(Partial(jnp.sum), jnp.zeros((), dtype), jnp.zeros((), dtype), project)


def solve_observation(
    model: Model,
    observation: Observation,
    start: Float[AnyArray, "rows cols"],
    centre: Float[np.ndarray, "2"],
    options: SolverOptions,
    tile_id: int = 0,
) -> Solutions:
    """Return the estimate and the samples in grey levels, from `start` in centred units. `tile_id` varies the seed."""
    block, centre = model.graph.transform.block, centre.astype(model.dtype)
    shift_count = options.shifts or _DEFAULT_SHIFT_COUNT
    offsets = compute_offsets(shift_count, block, np.array(start.shape) >= block)
    placements = [Placement(offset if shift_count > 1 else None, centre) for offset in offsets]
    variance_floor = _VARIANCE_FLOOR_RATIO * wiener.compute_finest_variance(model)
    observation, take_step = jax.device_put(observation), compile_kernel(solver.take_step, 0)

    def run_map_em(placement: Placement) -> Pixels:
        image = start
        for _ in range(options.steps):
            image = take_step(model, observation, image, placement, variance_floor, options.iterations)[0]
        return np.asarray(image)

    is_refined = not observation.precision and network.is_applicable(model, start.shape)
    averaged = placements[:_REFINED_SHIFT_COUNT] if is_refined and options.shifts is None else placements
    estimate = sum(map_in_threads(run_map_em, averaged)) / len(averaged)
    if is_refined:
        estimate = network.refine_estimate(model, np.asarray(estimate), observation.project)

    def run_gibbs(index: int) -> Pixels:
        image, placement = estimate, placements[index % len(placements)]
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(options.seed), tile_id), index)
        iterations = _SAMPLING_ITERATION_FACTOR * options.iterations
        for sweep, sweep_key in enumerate(jax.random.split(key, _GIBBS_SWEEP_COUNT)):
            floor = 0.0 if sweep else variance_floor  # only the first sweep starts from an over-smooth image
            image = take_step(model, observation, image, placement, floor, iterations, sweep_key)[0]
        return np.asarray(image)

    solutions = np.array([estimate, *map_in_threads(run_gibbs, range(options.sample_count))])
    if not np.isfinite(solutions).all():
        raise ValueError("the solver overflowed: the image or sigma is too far from the model's grey scale")
    return solutions * float(model.units.scale) + float(model.units.offset)


def summarise_solutions(solutions: Solutions) -> Pixels | Restoration:
    estimate, samples = solutions[0], solutions[1:]
    if not len(samples):
        return estimate
    squared_error = sum((np.square(sample - estimate) for sample in samples), np.zeros_like(estimate))
    return Restoration(estimate, samples, np.sqrt(squared_error / len(samples)))
