"""The interface between `compare` and one kind of comparison."""

import abc
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from hipjax.evaluation.image_sets import ImageSet
from hipjax.evaluation.results import Comparison
from hipjax.evaluation.trials import Trial

type Cases = Int[np.ndarray, " images"]  # a number shared by all images of a patient, and by their copies
type TrainingMask = Bool[np.ndarray, " images"]
type Weights = Float[np.ndarray, "draws test_images"]  # how many times each image occurs in each bootstrap draw
type Draws = Float[np.ndarray, " draws"]


class Task[Data: ImageSet, Candidate](abc.ABC):
    """What is trained and measured. `compare` supplies leakage checks, resumption, intervals and the tables.

    A subclass is a frozen dataclass whose fields are all the settings that affect a trial: they are part of the key
    under which the trial is cached.

    Attributes:
        requires_patients: Whether to warn if the data has no patient ids.
        min_case_count: The number of test cases below which `compute_interval` is too narrow.
    """

    requires_patients: ClassVar[bool] = True
    min_case_count: ClassVar[int] = 20

    @abc.abstractmethod
    def prepare_model(self, name: str, model: object) -> Candidate:
        """Return what `run_trial` takes for one of the user's models, or raise `TypeError`."""

    def choose_channel_count(self, models: Sequence[Candidate], data: Data) -> int:
        """Return the number of channels to read files with, unless the data set specifies it."""
        return 1

    @abc.abstractmethod
    def draw_splits(self, data: Data, cases: Cases, count: int | None) -> tuple[list[TrainingMask], str]:
        """Return `count` random splits that divide no case, and a phrase that describes them."""

    def check_split(self, name: str, train: Data, test: Data) -> None:  # noqa: B027
        """Raise `ValueError` if the metrics are undefined on this split."""

    def get_image_table(self, data: Data) -> pd.DataFrame:
        """Return one row per image, to join with the predictions."""
        return data.table

    @abc.abstractmethod
    def run_trial(self, model: Candidate, train: Data, test: Data) -> Trial:
        """Train a copy of `model` and test it."""

    @abc.abstractmethod
    def compute_metrics(self, trials: Sequence[Trial], weights: Sequence[Weights]) -> dict[str, Draws]:
        """Return the metrics that get intervals, over all of one model's trials. The first ranks the models."""

    def compute_interval(self, estimate: float, draws: Draws, case_count: int) -> tuple[float, float]:
        """Return a 95% interval from the bootstrap draws of a metric, or of a difference in it."""
        low, high = np.nanpercentile(draws, [2.5, 97.5])
        return float(low), float(high)

    @abc.abstractmethod
    def make_result(
        self, common: Comparison, models: Mapping[str, object], trials: Mapping[str, list[Trial]]
    ) -> Comparison:
        """Extend the tables that all tasks share, given the user's models and each one's trials."""


def average_splits(values: Sequence[Draws]) -> Draws:
    """Average a metric over the splits, without those in which a draw leaves it undefined."""
    return pd.DataFrame(values).mean().to_numpy()
