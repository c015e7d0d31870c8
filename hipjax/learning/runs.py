"""The record of one run of EM, and the rule that ends it."""

import dataclasses
import numbers

import numpy as np

from hipjax.learning.steps import State
from hipjax.model.model import Model


@dataclasses.dataclass
class Run:
    state: State
    objectives: list[float]  # of the starting model, and then after each iteration
    validation: list[float]  # after each iteration, if there is a validation set
    best_model: Model  # the one with the highest validation score or, without any, the latest

    @property
    def iteration_count(self) -> int:
        return len(self.objectives) - 1

    def add_iteration(self, state: State, validation_score: float | None) -> None:
        if validation_score is None or validation_score > max(self.validation, default=-np.inf):
            self.best_model = state.model
        self.state = state
        self.objectives.append(state.objective)
        self.validation += [] if validation_score is None else [validation_score]


@dataclasses.dataclass(frozen=True)
class StoppingRule:
    max_iterations: int
    tolerance: float
    validation_timeout: int = 1  # iterations without a new best validation score

    def __post_init__(self) -> None:
        for name in ("max_iterations", "validation_timeout"):
            if not isinstance(value := getattr(self, name), numbers.Integral) or int(value) < 1:
                raise ValueError(f"{name} must be an integer >= 1, got {value!r}")
        if not self.tolerance >= 0:
            raise ValueError(f"tolerance must be a number >= 0, got {self.tolerance!r}")

    def has_converged(self, run: Run, iteration_count: int) -> bool:
        """Return whether, after this many iterations, the objective or the validation score had stopped improving."""
        validation = run.validation[:iteration_count]
        if validation and iteration_count - 1 - np.argmax(validation) >= self.validation_timeout:
            return True
        *_, previous_gain, gain = 0.0, 0.0, *np.diff(run.objectives[: iteration_count + 1][-3:])
        # Gains that are small but growing mean that fresh copies of a label are still separating.
        return bool(iteration_count and abs(gain) < self.tolerance and gain <= max(previous_gain, self.tolerance / 100))

    def should_stop(self, run: Run, iteration_count: int) -> bool:
        return iteration_count >= self.max_iterations or self.has_converged(run, iteration_count)
