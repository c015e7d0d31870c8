"""`compare`: trains and tests several models on the same splits."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hipjax._utils.paths import PathLike
from hipjax._utils.progress import make_progress_bar
from hipjax.classification.classes import resolve_positive_class
from hipjax.classification.classifier import DEFAULT_RULE
from hipjax.data.dataset import Dataset
from hipjax.data.films import FilmSet
from hipjax.data.images import ImageLike
from hipjax.evaluation.image_sets import (
    ImageSet,
    has_labels,
    make_unlabelled_dataset,
    set_file_channels,
)
from hipjax.evaluation.intervals import summarise_trials
from hipjax.evaluation.partitions import Partitions, pair_datasets, split_dataset
from hipjax.evaluation.results import MISSING_PATIENTS_WARNING, Comparison
from hipjax.evaluation.tasks.base import Task
from hipjax.evaluation.tasks.classification import ClassificationTask
from hipjax.evaluation.tasks.density import DensityTask
from hipjax.evaluation.tasks.detection import DetectionTask, needs_training
from hipjax.evaluation.trials import Trial, TrialCache


def compare(
    models: Mapping[str, object],
    data: Dataset | FilmSet | Iterable[ImageLike],
    *,
    positive: Hashable | None = None,
    test: Dataset | FilmSet | Iterable[ImageLike] | None = None,
    rule: str = DEFAULT_RULE,
    density: bool = False,
    groups: ArrayLike | None = None,
    splits: int | None = None,
    fit_options: Mapping[str, object] | None = None,
    seed: int = 0,
    resume: PathLike | None = None,
    progress: bool = True,
) -> Comparison:
    """Train and test several models on the same splits, which never divide a patient or the copies of an image.

    Images without labels compare densities by held-out bits per pixel, labelled images compare classifiers by Az, and
    films with findings compare detectors by their sensitivity at one false positive per film.

    Args:
        models: Untrained models by name. With labels: graphs and scikit-learn classifiers. Without: graphs,
            estimators with `score_samples`, and functions from training images to a `Model`. With films:
            `LesionDetector` instances, and fitted detectors or region classifiers, which are only tested.
        data: A `Dataset`, whose `splits.csv` is used if it has one; a `FilmSet`; or any arrays or paths.
        positive: The label of the finding. Needed unless the other class has a name such as "normal".
        test: Train on all of `data` and test on this set.
        rule: The `HIPClassifier` rule for each bare graph.
        density: Compare densities even though `data` has labels.
        groups: Each image's patient id, if `data` is a plain collection.
        splits: The number of splits: by default ten for classifiers, three for densities and one for detectors.
        fit_options: Keywords for each bare graph's `fit` or `HIPClassifier`, such as `{"max_iterations": 20}`.
        seed: Seeds the splits, the dither, the bootstrap and the bare graphs' training.
        resume: A directory that keeps each finished trial. A later call reuses those whose images, settings, code
            and referenced files are unchanged.
        progress: Show a progress bar.

    Returns:
        A `Comparison`. That of classifiers also has `positive`; that of densities has `levels`, `models` and
        `objectives`; that of detectors has `positive` and `curves`.

    Raises:
        ValueError: If a patient or an image is on both sides of a split, or there are too few to split.
        TypeError: If a model does not suit the data.

    Example:
        >>> import hipjax as hj
        >>> from sklearn.mixture import GaussianMixture
        >>> models = {name: GaussianMixture(covariance_type=name) for name in ("full", "diag")}
        >>> result = hj.compare(models, hj.phantoms.dataset(60, (4, 4)).images)
        >>> result.best, bool(result.differences.high.item() < 0)
        ('full', True)
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a non-empty dictionary of names to graphs or estimators")
    if len(named_models := {str(name): model for name, model in models.items()}) < len(models):
        raise ValueError(f"the models' names must differ as text, got {list(models)}")
    train_data = _make_image_set(data, groups, density)
    test_data = None if test is None else _make_image_set(test, None, density)
    if test_data is not None and type(test_data) is not type(train_data):
        raise TypeError(f"data is a {type(train_data).__name__}, so test must be one too")
    graph_options = {"seed": seed, "progress": False, **(fit_options or {})}
    task = _make_task(train_data, named_models, positive, rule, density, graph_options, seed, test is not None)
    prepared_models = {name: task.prepare_model(name, model) for name, model in named_models.items()}

    channel_count = task.choose_channel_count(list(prepared_models.values()), train_data)
    train_data = set_file_channels(train_data, channel_count)
    test_data = None if test_data is None else set_file_channels(test_data, channel_count)
    partitions = split_dataset(task, train_data, splits) if test_data is None else pair_datasets(train_data, test_data)
    for split in partitions.indices:
        task.check_split(split, *partitions.get_datasets(split))
    notes = _make_notes(task, partitions)

    cache = None if resume is None else TrialCache(Path(resume), partitions.source_paths)
    trials: dict[str, list[Trial]] = {name: [] for name in prepared_models}
    results = _run_trials(task, prepared_models, partitions, cache)
    trial_indices = range(len(partitions.indices) * len(trials))
    for name, trial in make_progress_bar(results, "comparing", "fit", progress, like=trial_indices):
        trials[name].append(trial)
    return task.make_result(_tabulate_trials(task, trials, partitions, notes, seed), named_models, trials)


def _make_image_set(data: ImageSet | Iterable[ImageLike], groups: ArrayLike | None, density: bool) -> ImageSet:
    if not isinstance(data, Dataset | FilmSet):
        return make_unlabelled_dataset(data, groups)
    if groups is not None:
        raise ValueError("groups= is for a plain collection of images; a data set has its own groups")
    if density and isinstance(data, FilmSet):
        return dataclasses.replace(make_unlabelled_dataset(data.images, data.groups), origins=data.origins)
    return data


def _make_task(
    data: ImageSet,
    models: Mapping[str, object],
    positive: Hashable | None,
    rule: str,
    density: bool,
    graph_options: Mapping[str, object],
    seed: int,
    has_test_set: bool,
) -> Task:
    if isinstance(data, FilmSet):
        return DetectionTask(data.resolve_label(positive), seed, any(map(needs_training, models.values())))
    if has_labels(data) and not density:
        if len(np.unique(data.labels)) == 1:
            raise ValueError("there is only one class; to compare densities on it, pass density=True (--density)")
        positive = resolve_positive_class(np.unique(data.labels), positive)
        return ClassificationTask(positive, {"rule": rule, **graph_options}, seed, has_test_set)
    if positive is not None:
        raise ValueError(f"positive={positive!r} applies to classifiers, but this is a comparison of densities")
    return DensityTask(graph_options, seed)


def _make_notes(task: Task, partitions: Partitions) -> list[str]:
    has_patients = partitions.train_data.groups is not None and partitions.test_data.groups is not None
    unit = "images" if partitions.test_data.groups is None else "patients"
    case_count = partitions.count_tested_cases()
    notes = [f"{partitions.description} Intervals: 95%, from resampling the {case_count} test {unit}."]
    if case_count < task.min_case_count:
        notes.append(f"With fewer than {task.min_case_count} test {unit}, such intervals are too narrow to rely on.")
    if has_patients:
        return notes
    if not task.requires_patients:
        return [*notes, "There are no patient ids, so different images are treated as independent."]
    warnings.warn(MISSING_PATIENTS_WARNING, stacklevel=3)
    return [MISSING_PATIENTS_WARNING, *notes]


def _run_trials(
    task: Task, models: Mapping[str, object], partitions: Partitions, cache: TrialCache | None
) -> Iterator[tuple[str, Trial]]:
    """Yield every model's trial on the first split before any on the second, so that a faulty model fails early."""
    with contextlib.ExitStack() as stack:
        split_keys, model_keys = {}, {}
        if cache is not None:
            split_keys = partitions.compute_hashes()
            model_keys = {name: stack.enter_context(cache.track_model(name, (task, x))) for name, x in models.items()}
        for split in partitions.indices:
            for name, model in models.items():
                run_trial = functools.partial(task.run_trial, model, *partitions.get_datasets(split))
                if cache is None or (model_key := model_keys[name]) is None:
                    yield name, run_trial()
                else:
                    yield name, cache.load_or_run([model_key, split_keys[split]], run_trial)


def _tabulate_trials(
    task: Task, trials: Mapping[str, list[Trial]], partitions: Partitions, notes: list[str], seed: int
) -> Comparison:
    metric_rows, prediction_tables = [], []
    for index, (split, (_, test_indices)) in enumerate(partitions.indices.items()):
        for name, model_trials in trials.items():
            trial, keys = model_trials[index], {"model": name, "split": split}
            metric_rows.append(keys | trial.metrics)
            image_indices = test_indices[trial.predictions["image"]]
            prediction_tables.append(pd.DataFrame(keys | trial.predictions | {"image": image_indices}))
    metrics, predictions = pd.DataFrame(metric_rows), pd.concat(prediction_tables, ignore_index=True)
    summary, differences = summarise_trials(task, trials, partitions, seed)

    table = task.get_image_table(partitions.test_data)
    for name in predictions.columns.intersection(table.columns):
        new_name = f"{name}_input"
        while new_name in table:
            new_name += "_input"
        table = table.rename(columns={name: new_name})
    predictions = predictions.join(table, on="image")
    images = partitions.test_data.images
    return Comparison(summary, differences, metrics, predictions, notes, images, partitions.source_paths)
