"""Comparison of classifiers by the area under the ROC curve."""

import dataclasses
import time
from collections.abc import Hashable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import SupportsFloat

import numpy as np
from jaxtyping import Bool, Float
from scipy import special
from sklearn.base import BaseEstimator, clone

from hipjax.classification.base import RegionClassifier
from hipjax.classification.classifier import HIPClassifier
from hipjax.data import splits
from hipjax.data.dataset import Dataset
from hipjax.data.images import select_images
from hipjax.data.tables import normalise_key
from hipjax.evaluation import roc
from hipjax.evaluation.estimators import Samples, call_method, fit_estimator, resolve_final_step
from hipjax.evaluation.figures.base import Figure
from hipjax.evaluation.figures.images import gallery
from hipjax.evaluation.figures.roc_curves import roc_curves
from hipjax.evaluation.report import Section
from hipjax.evaluation.results import Comparison
from hipjax.evaluation.tasks.base import Cases, Draws, Task, TrainingMask, Weights, average_splits
from hipjax.evaluation.trials import Trial
from hipjax.model.graph import Graph

_DEFAULT_SPLIT_COUNT = 10
_THRESHOLD_SENSITIVITY = 0.95
_THRESHOLD_FOLD_COUNT = 3
_ERROR_EXAMPLE_COUNT = 6


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ClassificationComparison(Comparison):
    """A `Comparison` of classifiers, ranked by `summary.az`.

    Attributes:
        positive: The label of the finding.
    """

    positive: Hashable

    _summary_explanation = (
        "Means over the splits, and median times. Az is the area under the ROC curve; fpf_at_100 and fpf_at_95 are "
        "the false-positive fractions at 100% and 95% sensitivity."
    )

    def plot(self) -> Figure:
        return roc_curves(self)

    def _make_detail_sections(self) -> list[Section]:
        return [Section(f"Worst errors of {name}", figure=plot_worst_errors(self, name)) for name in self.summary.index]


def plot_worst_errors(comparison: ClassificationComparison, model: str) -> Figure:
    """Show the positive images that `model` ranked lowest and the negative ones that it ranked highest."""
    rows = comparison.predictions[comparison.predictions.model == model]
    rows = rows.assign(percentile=rows.groupby("split").score.rank(pct=True))
    percentiles = rows.groupby(["truth", "image"]).percentile.mean()
    errors = {
        "false negatives": percentiles[True].nsmallest(_ERROR_EXAMPLE_COUNT),
        "false positives": percentiles[False].nlargest(_ERROR_EXAMPLE_COUNT),
    }
    paths = dict(zip(rows.image, rows.path.astype(str), strict=True)) if "path" in rows else {}

    def make_caption(index: int, percentile: float) -> str:
        return f"{PurePosixPath(paths.get(index, f'image {index}')).name[-30:]}\nabove {percentile:.0%} of regions"

    return gallery(
        {title: select_images(comparison.images, worst.index) for title, worst in errors.items()},
        {title: list(map(make_caption, worst.index, worst, strict=True)) for title, worst in errors.items()},
    )


def _select_decisions(decisions: np.ndarray, class_index: int) -> roc.Scores:
    """Return one class's values from `decision_function`, which for two classes gives those of the second."""
    decisions = np.asarray(decisions, float)
    return decisions[:, class_index] if decisions.ndim == 2 else decisions * (1 if class_index else -1)


def _compute_log_odds(logits: Float[np.ndarray, "images classes"], class_index: int) -> roc.Scores:
    """Return the log-odds of one class against all others, which ignore any offset that an image's logits share."""
    return logits[:, class_index] - special.logsumexp(np.delete(logits, class_index, axis=1), axis=1)


@dataclasses.dataclass(frozen=True)
class ClassificationTask(Task[Dataset, BaseEstimator]):
    """Scores held-out images for the class `positive`, against all other classes.

    Attributes:
        positive: The label of the finding, as the training set spells it.
        graph_options: Keywords for the `HIPClassifier` of each bare graph.
        seed: Seeds the splits.
        has_test_set: Whether to also report results at a threshold that is chosen on the training set.
    """

    positive: Hashable
    graph_options: Mapping[str, object]
    seed: int
    has_test_set: bool

    def prepare_model(self, name: str, model: object) -> BaseEstimator:
        if isinstance(model, Graph):
            return HIPClassifier(model).set_params(**self.graph_options)
        if not (hasattr(model, "get_params") and hasattr(model, "predict")):
            raise TypeError(
                f"the model {name!r} must be a Graph or a scikit-learn classifier, got {type(model).__name__}; "
                "to compare densities on a labelled data set, pass density=True"
            )
        return clone(model)

    def draw_splits(self, data: Dataset, cases: Cases, count: int | None) -> tuple[list[TrainingMask], str]:
        seeds = range(self.seed, self.seed + (count or _DEFAULT_SPLIT_COUNT))
        return [
            splits.assign_folds(data.labels, cases, 2, seed) == 0 for seed in seeds
        ], "drawn at random, half and half"

    def check_split(self, name: str, train: Dataset, test: Dataset) -> None:
        if not self.has_test_set and set(train.labels) != set(test.labels):
            raise ValueError(f"{name} does not have every class on both sides")
        if not 0 < self._get_truth(test).mean() < 1:
            raise ValueError(f"the test set needs images both with and without the label {self.positive!r}")

    def _get_truth(self, data: Dataset) -> Bool[np.ndarray, " images"]:
        is_positive = data.labels == self.positive
        if is_positive.any():
            return is_positive
        # Another set may type or spell the label differently.
        return np.array([normalise_key(label) == normalise_key(self.positive) for label in data.labels.tolist()])

    def _predict(self, fitted: BaseEstimator, samples: Samples) -> tuple[roc.Scores, roc.Scores]:
        """Return the score and the probability of the positive class. The probability is NaN if there is none."""
        fitted, samples = resolve_final_step(fitted, samples)
        class_index, is_binary = list(fitted.classes_).index(self.positive), len(fitted.classes_) == 2
        if isinstance(fitted, RegionClassifier):  # one pass over the images gives both
            decisions = call_method(fitted, "decision_function", samples)
            return _select_decisions(decisions, class_index), fitted.compute_probabilities(decisions)[:, class_index]

        has_probabilities = hasattr(fitted, "predict_proba")
        if has_probabilities:
            probabilities = np.asarray(call_method(fitted, "predict_proba", samples), float)
        else:
            probabilities = np.full((len(samples.inputs), len(fitted.classes_)), np.nan)
        if has_probabilities and not is_binary:
            scores = _compute_log_odds(np.log(np.maximum(probabilities, np.finfo(float).tiny)), class_index)
        elif hasattr(fitted, "decision_function"):
            decisions = np.asarray(call_method(fitted, "decision_function", samples), float)
            scores = (_select_decisions if decisions.ndim == 1 else _compute_log_odds)(decisions, class_index)
        else:
            scores = probabilities[:, class_index]
        if not np.isfinite(scores).all():
            raise ValueError(f"{type(fitted).__name__} must give finite scores from decision_function or predict_proba")
        return scores, probabilities[:, class_index]

    def _find_training_threshold(self, model: BaseEstimator, fitted: BaseEstimator, train: Dataset) -> float:
        """Choose the threshold from scores of training images that the scoring estimator was not fitted on."""
        if isinstance(fitted, RegionClassifier):
            scores = _select_decisions(fitted.held_out_decisions_, list(fitted.classes_).index(self.positive))
        else:
            cases = splits.assign_cases(splits.compute_fingerprints(train.images, channels=None), train.groups)
            folds = splits.assign_folds(train.labels, cases, _THRESHOLD_FOLD_COUNT, self.seed)
            scores = np.zeros(len(train))
            for held_out in (folds == fold for fold in np.unique(folds)):
                refitted = fit_estimator(clone(model), Samples.from_dataset(train[~held_out]), train.labels[~held_out])
                scores[held_out] = self._predict(refitted, Samples.from_dataset(train[held_out]))[0]
        return roc.find_threshold(self._get_truth(train), scores, _THRESHOLD_SENSITIVITY)

    def run_trial(self, model: BaseEstimator, train: Dataset, test: Dataset) -> Trial:
        train_samples, test_samples = Samples.from_dataset(train), Samples.from_dataset(test)
        start_time = time.perf_counter()
        fitted = fit_estimator(clone(model), train_samples, train.labels)
        fit_end_time = time.perf_counter()
        final_step, final_samples = resolve_final_step(fitted, test_samples)
        scores, probabilities = self._predict(final_step, final_samples)
        score_seconds = time.perf_counter() - fit_end_time

        truth, has_probabilities = self._get_truth(test), not np.isnan(probabilities).any()
        metrics: dict[str, SupportsFloat] = {
            "az": roc.compute_auc(truth, scores),
            "fpf_at_100": roc.compute_false_positive_fraction(truth, scores, 1.0),
            "fpf_at_95": roc.compute_false_positive_fraction(truth, scores, 0.95),
            "calibration_error": roc.compute_calibration_error(truth, probabilities) if has_probabilities else np.nan,
        }
        if self.has_test_set:
            threshold = self._find_training_threshold(model, fitted, train)
            metrics["threshold"] = threshold
            metrics["sensitivity_at_threshold"] = np.mean(scores[truth] >= threshold)
            metrics["fpf_at_threshold"] = np.mean(scores[~truth] >= threshold)
        metrics |= {"fit_seconds": fit_end_time - start_time, "score_ms": 1e3 * score_seconds / len(test)}
        # After a pipeline's transform, bits per pixel would refer to other images than the data set's.
        if isinstance(fitted, RegionClassifier):
            keywords = test_samples.get_keywords(fitted, "compute_model_statistics")
            metrics |= fitted.compute_model_statistics(test.images, test.labels, **keywords)
        predictions = {"image": np.arange(len(test)), "truth": truth, "score": scores, "probability": probabilities}
        return Trial({name: float(value) for name, value in metrics.items()}, predictions)

    def compute_metrics(self, trials: Sequence[Trial], weights: Sequence[Weights]) -> dict[str, Draws]:
        areas = [
            roc.compute_auc(trial.predictions["truth"], trial.predictions["score"], split_weights)
            for trial, split_weights in zip(trials, weights, strict=True)
        ]
        return {"az": average_splits(areas)}

    def make_result(
        self, common: Comparison, models: Mapping[str, object], trials: Mapping[str, list[Trial]]
    ) -> ClassificationComparison:
        notes = [f"Finding: {self.positive}."]
        if self.has_test_set:
            notes.append(f"The threshold gave {_THRESHOLD_SENSITIVITY:.0%} sensitivity in training.")
        if any(isinstance(model, Graph) for model in models.values()):
            notes.append(f"Bare graphs are classified by the rule {self.graph_options['rule']!r}.")
        common.notes.append(" ".join(notes))
        return ClassificationComparison(**vars(common), positive=self.positive)
