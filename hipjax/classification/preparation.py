"""From the arguments of a classifier's `fit` to `TrainingData`. Every check runs before any training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from hipjax.classification.candidates import Candidates
from hipjax.classification.classes import ClassIndices, compute_prior_shift, resolve_positive_class
from hipjax.classification.predictor import PredictionOptions, Predictor
from hipjax.classification.regions import Regions
from hipjax.classification.rules.base import Rule
from hipjax.classification.training_data import Annotations, TrainingData
from hipjax.data import splits
from hipjax.model.graph import Graph


def _encode_labels(labels: ArrayLike | None) -> tuple[np.ndarray, ClassIndices]:
    if labels is None:
        raise ValueError("a classifier requires y to be passed, but the target y is None: give each image's label")
    # Conversion to an array of strings would turn a missing label into the class "nan".
    values = column_or_1d(np.asarray(labels, object), warn=True)
    if pd.isna(values).any():
        raise ValueError(f"the label of image {pd.isna(values).argmax()} is missing (NaN or None)")
    array = np.array(values.tolist())
    check_classification_targets(array)
    classes, class_indices = np.unique(array, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"there is only one class, {classes.tolist()}; at least two are needed")
    return classes, class_indices


def _resolve_graph(graph: object, rule: Rule) -> Graph:
    if graph is None:
        return rule.make_default_graph()
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a Graph, such as hipjax.graphs.hmt(), got {graph!r}")
    if graph.channels != 1:
        raise ValueError(f"classifiers take grey images, but graph has channels={graph.channels}; see HIPDensity")
    return graph


def prepare_training_data(
    rule: Rule,
    parameters: Mapping[str, Any],
    candidates: Candidates,
    labels: ArrayLike,
    groups: ArrayLike | None,
    annotations: Annotations,
    initial: Predictor | None,
) -> TrainingData:
    """Validate the classifier's `parameters` and the arguments, and sort the images by content."""
    options, graph = PredictionOptions.from_parameters(parameters), _resolve_graph(parameters.get("graph"), rule)
    classes, class_indices = _encode_labels(labels)
    shapes = {"labels": class_indices.shape} | {name: (len(values),) for name, values in annotations.items()}
    for name, shape in (shapes if groups is None else shapes | {"groups": np.shape(groups)}).items():
        if shape != (len(candidates),):
            raise ValueError(f"there are {len(candidates)} images, but {name} has shape {shape}")
    if options.positive is not None:
        resolve_positive_class(classes, options.positive)
    compute_prior_shift(classes, np.ones(len(classes)), options.prevalence, options.positive)
    if initial and initial.classes.tolist() != classes.tolist():
        raise ValueError(f"init has classes_ {initial.classes.tolist()}, not {classes.tolist()}")

    # Sorting by content makes the result independent of the row order and the file names.
    fingerprints = splits.compute_fingerprints(candidates.images)
    order = np.lexsort((class_indices, *candidates.centres.T, fingerprints))
    candidates, cases = candidates.select(order), splits.assign_cases(fingerprints, groups)
    splits.assign_folds(classes[class_indices], cases, 2, 0)  # raises if a class has only one case

    view = rule.view_type.fit(
        candidates, options.spacing, parameters["normalisation"], initial.view if initial else None
    )
    return TrainingData(
        regions=Regions(view, candidates, view.check_for_scores, options.progress),
        class_indices=class_indices[order],
        cases=cases[order],
        classes=classes,
        graph=graph,
        seed=parameters["seed"],
        positive=options.positive,
        max_iterations=parameters.get("max_iterations", 1),
        annotations=annotations,
        initial_parameters=initial and initial.fitted_rule.parameters,
    )
