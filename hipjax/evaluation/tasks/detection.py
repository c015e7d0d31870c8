"""Comparison of whole-film detectors by their sensitivity at fixed numbers of false positives per film."""

import dataclasses
import time
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.base import clone

from hipjax.classification.predictor import Predictor
from hipjax.data.films import BOX_COLUMNS, FilmSet
from hipjax.detection.detector import LesionDetector
from hipjax.detection.froc import FrocCurve, compute_froc
from hipjax.detection.marks import resolve_detector
from hipjax.detection.trained import TrainedDetector
from hipjax.evaluation.figures.base import Figure
from hipjax.evaluation.figures.froc_curves import froc
from hipjax.evaluation.results import Comparison
from hipjax.evaluation.tasks.base import Cases, Draws, Task, TrainingMask, Weights, average_splits
from hipjax.evaluation.trials import Trial

_RATES = {"sensitivity_at_1": 1.0, "sensitivity_at_0.5": 0.5, "sensitivity_at_2": 2.0}
_TEST_FRACTION = 0.2

type Candidate = LesionDetector | TrainedDetector | Predictor


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DetectionComparison(Comparison):
    """A `Comparison` of detectors, ranked by `summary.sensitivity_at_1`. `predictions` has one row per mark.

    Attributes:
        positive: The label of the findings that were counted.
        curves: Each model's `FrocCurve` on the test films of the first split.
    """

    positive: object
    curves: dict[str, FrocCurve]

    _summary_explanation = (
        "sensitivity_at_1 is the fraction of the findings that are marked at one false positive per film, averaged "
        "over the splits. The curves are those of the first split."
    )

    def plot(self) -> Figure:
        return froc(self.curves)


def needs_training(model: object) -> bool:
    """Return whether `model` is a `LesionDetector` that has not been fitted."""
    return isinstance(model, LesionDetector) and not hasattr(model, "trained_")


def _make_curve(trial: Trial) -> FrocCurve:
    marks = pd.DataFrame(trial.predictions).rename(columns={"image": "film"}).dropna(subset="score")
    findings = pd.DataFrame({name: trial.arrays[name] for name in ("film", *BOX_COLUMNS, "score")})
    return FrocCurve(marks, findings, trial.arrays["cases"])


@dataclasses.dataclass(frozen=True)
class DetectionTask(Task[FilmSet, Candidate]):
    """Matches each detector's marks on held-out films with the findings labelled `positive`.

    Attributes:
        positive: The label of the findings to count.
        seed: Seeds the splits.
        has_training: Whether any model is to be trained. If none is, all films are tested.
    """

    positive: object
    seed: int
    has_training: bool

    def prepare_model(self, name: str, model: object) -> Candidate:
        if needs_training(model):
            detector = clone(model)
            return detector.set_params(positive=self.positive) if detector.positive is None else detector
        try:
            return resolve_detector(model)
        except (ValueError, TypeError) as error:
            message = f"on films, the model {name!r} must be a LesionDetector or a fitted region classifier ({error})"
            raise TypeError(message) from error

    def draw_splits(self, data: FilmSet, cases: Cases, count: int | None) -> tuple[list[TrainingMask], str]:
        if not self.has_training and count is None:
            return [np.zeros(len(data), bool)], "with every film in the test set"
        films = FilmSet(data.images, data.findings[data.findings.label == self.positive], groups=cases)
        seeds = range(self.seed, self.seed + (count or 1))
        masks = [np.isin(cases, np.asarray(films.split(_TEST_FRACTION, seed)[0].groups)) for seed in seeds]
        return masks, f"drawn at random with {_TEST_FRACTION:.0%} held out"

    def check_split(self, name: str, train: FilmSet, test: FilmSet) -> None:
        test.resolve_label(self.positive)

    def get_image_table(self, data: FilmSet) -> pd.DataFrame:
        return pd.DataFrame({"path": data.names} | ({} if data.groups is None else {"patient": data.groups}))

    def run_trial(self, model: Candidate, train: FilmSet, test: FilmSet) -> Trial:
        start_time = time.perf_counter()
        detector = clone(model).fit(train) if needs_training(model) else model
        fit_end_time = time.perf_counter()
        curve = compute_froc(detector, test, positive=self.positive, progress=False)
        metrics = {name: curve.get_sensitivity(rate) for name, rate in _RATES.items()} | {
            "fit_seconds": fit_end_time - start_time if needs_training(model) else np.nan,
            "score_ms": 1e3 * (time.perf_counter() - fit_end_time) / len(test),
        }
        # The right join gives a film without marks one row of NaN.
        marks = curve.marks.merge(pd.DataFrame({"film": range(len(test))}), "right", "film")
        predictions = {
            "image": marks.film.to_numpy(int),
            **{name: marks[name].to_numpy(float) for name in ("row", "col", "radius", "score", "probability")},
            "false_positive": marks.false_positive.eq(True).to_numpy(bool),
        }
        arrays = {name: curve.findings[name].to_numpy() for name in ("film", *BOX_COLUMNS, "score")}
        return Trial(metrics, predictions, arrays | {"cases": curve.cases})

    def compute_metrics(self, trials: Sequence[Trial], weights: Sequence[Weights]) -> dict[str, Draws]:
        pairs = list(zip(map(_make_curve, trials), weights, strict=True))
        return {
            name: average_splits([curve.compute_sensitivities(rate, film_weights) for curve, film_weights in pairs])
            for name, rate in _RATES.items()
        }

    def make_result(
        self, common: Comparison, models: Mapping[str, object], trials: Mapping[str, list[Trial]]
    ) -> DetectionComparison:
        common.notes.append(f"Finding: {self.positive}.")
        if fitted_names := [name for name, model in models.items() if not needs_training(model)]:
            common.notes.append(
                f"Trained beforehand, and only tested: {', '.join(fitted_names)}. Such a result is valid only if the "
                "model's training set had none of these patients. The shipped detectors were trained on CBIS-DDSM."
            )
        curves = {name: _make_curve(model_trials[0]) for name, model_trials in trials.items()}
        return DetectionComparison(**vars(common), positive=self.positive, curves=curves)
