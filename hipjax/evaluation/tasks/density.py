"""Comparison of densities by held-out code length."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from hipjax.data.dataset import Dataset
from hipjax.data.images import ImageLike, load_images
from hipjax.evaluation.estimators import Samples, bind_group_splitter, convert_inputs
from hipjax.evaluation.figures.base import Figure
from hipjax.evaluation.figures.code_lengths import plot_code_lengths
from hipjax.evaluation.figures.training import plot_training_curves
from hipjax.evaluation.image_sets import detect_channel_count
from hipjax.evaluation.report import Section
from hipjax.evaluation.results import Comparison
from hipjax.evaluation.tasks.base import Cases, Draws, Task, TrainingMask, Weights
from hipjax.evaluation.trials import Trial
from hipjax.learning.em import fit
from hipjax.learning.estimator import HIPDensity
from hipjax.learning.selection import mdl_cost
from hipjax.model.graph import Graph
from hipjax.model.model import Model, check_density
from hipjax.model.scoring import add_dither, bits_per_pixel

_DEFAULT_FOLD_COUNT = 3

type Trainer = Callable[[Sequence[ImageLike]], Model | tuple[Model, object]]
type Candidate = Graph | BaseEstimator | Trainer


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DensityComparison(Comparison):
    """A `Comparison` of densities, ranked by `summary.bits_per_pixel`.

    Attributes:
        levels: One row per model and level, whose `bits_per_pixel` sum to the model's.
        models: Each `Model`, as trained on the first split.
        objectives: The training objective of each of those after each iteration, for `plots.plot_training_curves`.
    """

    levels: pd.DataFrame
    models: dict[str, Model]
    objectives: dict[str, Float[np.ndarray, " iterations"]]

    _is_lower_better = True
    _summary_explanation = (
        "bits_per_pixel is the mean code length of the held-out images; lower is better. mdl_cost is in nats, on the "
        "training images. Times are medians over the splits; the first split includes compilation."
    )

    def plot(self) -> Figure:
        return plot_code_lengths(self.summary.bits_per_pixel, self.differences, self.levels, self.best)

    def _make_detail_sections(self) -> list[Section]:
        sections = []
        if self.models:
            explanation = (
                "Each level's bands are coded given all coarser levels. cell_size is the side of a node in pixels, "
                "and share is the level's fraction of all coefficients."
            )
            sections.append(Section("Code length by level", explanation, self.levels))
        if self.objectives:
            sections.append(Section("Training on the first split", figure=plot_training_curves(self.objectives)))
        return sections + [Section(f"The graph of {name}", graph=model.graph) for name, model in self.models.items()]


def _get_zone_centres(graph: Graph, data: Dataset) -> Float[np.ndarray, "images 2"] | None:
    return None if graph.zones is None else data.centres


@dataclasses.dataclass(frozen=True)
class DensityTask(Task[Dataset, Candidate]):
    """Measures the bits per pixel of held-out images, with the same dither for every model.

    Attributes:
        graph_options: Keywords for the `fit` of each bare graph.
        seed: Seeds the folds and the dither.
    """

    graph_options: Mapping[str, object]
    seed: int

    requires_patients = False
    min_case_count = 0

    def prepare_model(self, name: str, model: object) -> Candidate:
        if isinstance(model, Model):
            raise TypeError(f"the model {name!r} is trained already, perhaps on these images; pass its .graph")
        if isinstance(getattr(model, "estimator", model), Pipeline):
            raise TypeError(f"the model {name!r} is a Pipeline, whose score_samples omits its transforms' Jacobian")
        if hasattr(model, "score_samples"):
            return clone(model)
        if isinstance(model, Graph) or callable(model):
            return model
        raise TypeError(
            f"the images have no labels, so the model {name!r} must be a Graph, an estimator with score_samples, "
            f"or a function from images to a Model, got {type(model).__name__}"
        )

    def choose_channel_count(self, models: Sequence[Candidate], data: Dataset) -> int:
        counts = [model.channels for model in models if isinstance(model, Graph)]
        return max(counts) if counts else detect_channel_count(data.images)

    def draw_splits(self, data: Dataset, cases: Cases, count: int | None) -> tuple[list[TrainingMask], str]:
        distinct_cases, case_indices = np.unique(cases, return_inverse=True)
        fold_count = max(2, count or min(_DEFAULT_FOLD_COUNT, len(distinct_cases)))
        if len(distinct_cases) < fold_count:
            unit = "distinct images" if data.groups is None else "patients"
            raise ValueError(f"{fold_count} folds need at least {fold_count} {unit}, got {len(distinct_cases)}")
        folds = np.random.default_rng(self.seed).permutation(len(distinct_cases))[case_indices] % fold_count
        return [folds != fold for fold in range(count or fold_count)], f"from {fold_count}-fold cross-validation"

    def _make_dithered_samples(self, data: Dataset) -> Samples:
        rng = np.random.default_rng(self.seed)
        return Samples([add_dither(image, rng) for image in load_images(data.images, channels=None)], {})

    def _train(self, candidate: Candidate, train: Dataset) -> tuple[Model | BaseEstimator, object]:
        """Return the trained density, and its training report or None."""
        if isinstance(candidate, Graph):
            # `make_result` reports any failure to converge, once.
            options = {"centres": _get_zone_centres(candidate, train), "warn": False}
            return fit(candidate, train.images, **{**options, **self.graph_options})  # type: ignore[arg-type]
        if not hasattr(candidate, "score_samples"):
            result = candidate(train.images)
            model, report = result if isinstance(result, tuple) else (result, None)
            return check_density(model), report
        estimator, samples = clone(candidate), Samples.from_dataset(train)
        bind_group_splitter(estimator, samples)
        # A subclass may change what `score_samples` returns, so it is not reduced to its `Model`.
        if type(getattr(estimator, "estimator", estimator)) is not HIPDensity:
            return estimator.fit(convert_inputs(estimator, self._make_dithered_samples(train))), None
        estimator.fit(train.images, **samples.get_keywords(estimator, "fit"))
        estimator = getattr(estimator, "best_estimator_", estimator)
        return estimator.model_, estimator.report_

    def _score(self, density: Model | BaseEstimator, test: Dataset) -> Float[np.ndarray, "images levels"]:
        """Return each image's bits per pixel: by level for a `Model`, and in one column for any other density."""
        if isinstance(density, Model):
            centres = _get_zone_centres(density.graph, test)
            return bits_per_pixel(density, test.images, seed=self.seed, centres=centres, by_level=True, progress=False)
        samples = self._make_dithered_samples(test)
        log_probs = np.asarray(density.score_samples(convert_inputs(density, samples)), float)
        if not np.isfinite(log_probs).all():
            raise ValueError(f"{type(density).__name__}.score_samples must give finite log-densities")
        pixel_counts = np.prod([image.shape[:2] for image in map(np.asarray, samples.inputs)], axis=1)
        return (-log_probs / (np.log(2) * pixel_counts))[:, None]

    def run_trial(self, model: Candidate, train: Dataset, test: Dataset) -> Trial:
        start_time = time.perf_counter()
        density, report = self._train(model, train)
        fit_end_time = time.perf_counter()
        level_bits = self._score(density, test)
        score_seconds = time.perf_counter() - fit_end_time

        metrics, arrays = {"bits_per_pixel": level_bits.sum(1).mean()}, {"level_bits": level_bits}
        if isinstance(density, Model):
            metrics["parameters"] = density.parameter_count()
            metrics["mdl_cost"] = mdl_cost(density, train.images, centres=_get_zone_centres(density.graph, train))
        if (objective := getattr(report, "objective", None)) is not None:
            metrics["iterations"] = len(objective)
            metrics["converged"] = getattr(report, "converged", np.nan)
            arrays["objective"] = np.asarray(objective)
        metrics |= {"fit_seconds": fit_end_time - start_time, "score_ms": 1e3 * score_seconds / len(test)}
        predictions = {"image": np.arange(len(test)), "bits_per_pixel": level_bits.sum(1)}
        metrics = {name: float(value) for name, value in metrics.items()}
        return Trial(metrics, predictions, arrays, density if isinstance(density, Model) else None)

    def compute_metrics(self, trials: Sequence[Trial], weights: Sequence[Weights]) -> dict[str, Draws]:
        """Pool the images of all splits, since folds of whole patients may differ greatly in size."""
        bits, image_weights = np.hstack([trial.predictions["bits_per_pixel"] for trial in trials]), np.hstack(weights)
        return {"bits_per_pixel": image_weights @ bits / image_weights.sum(1)}

    def compute_interval(self, estimate: float, draws: Draws, case_count: int) -> tuple[float, float]:
        """Use Student's t with the bootstrap's standard error, since percentiles are too narrow for a few cases."""
        if case_count < 2:
            return np.nan, np.nan
        margin = stats.t.ppf(0.975, case_count - 1) * draws.std() * np.sqrt(case_count / (case_count - 1))
        return estimate - margin, estimate + margin

    def make_result(
        self, common: Comparison, models: Mapping[str, object], trials: Mapping[str, list[Trial]]
    ) -> DensityComparison:
        fitted, objectives, level_rows = {}, {}, []
        for name, model_trials in trials.items():
            first = model_trials[0]
            if "objective" in first.arrays:
                objectives[name] = first.arrays["objective"]
            if first.model is not None:
                fitted[name] = first.model
                level_bits = np.concatenate([trial.arrays["level_bits"] for trial in model_trials])
                table = (
                    first.model.summarise_levels().reset_index().assign(model=name, bits_per_pixel=level_bits.mean(0))
                )
                level_rows += table.to_dict("records")
        levels = pd.DataFrame(
            level_rows, columns=["model", "level", "cell_size", "share", "bits_per_pixel", "parameters"]
        )
        if unconverged := [name for name in trials if any(x.metrics.get("converged") == 0 for x in trials[name])]:
            common.notes.append(f"Training stopped at max_iterations, before converging, for {', '.join(unconverged)}.")
        return DensityComparison(**vars(common), levels=levels, models=fitted, objectives=objectives)
