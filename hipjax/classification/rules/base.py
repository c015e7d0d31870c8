"""The `Rule` extension point, and a rule together with its fitted parameters."""

import abc
import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
from jaxtyping import Float

from hipjax._utils.container import Contents
from hipjax._utils.parts import Part
from hipjax.classification.calibration import Calibration
from hipjax.classification.classes import Scores
from hipjax.classification.regions import Regions
from hipjax.classification.training_data import TrainingData
from hipjax.classification.view import View, WindowView
from hipjax.model import presets
from hipjax.model.graph import Graph
from hipjax.model.model import Model

Evidence = Float[np.ndarray, "classes rows cols"]

_CALIBRATION_FOLD_COUNT = 2
# The module that defines each built-in kind. The networks' libraries are imported only if a file needs them.
_BUILT_IN_MODULES = {
    "posterior": "posterior",
    "likelihood_ratio": "likelihood_ratio",
    "networks": "networks",
    "stack": "hybrid",
}


class Rule[Parameters](Part):
    """How a classifier turns regions into class scores. Subclass it as a frozen dataclass of JSON values.

    A rule implements `fit` and `compute_scores`, and optionally `compute_evidence`. The classifier supplies resampling,
    windows, calibration, prevalence, novelty and scikit-learn's interface. Parameters that are a dictionary of arrays
    and `Model` values can be saved; for any others, override `to_contents` and `from_contents`.

    Example:
        >>> import dataclasses, numpy as np, hipjax as hj
        >>> @dataclasses.dataclass(frozen=True)
        ... class NearestMean(hj.Rule):
        ...     def fit(self, data):
        ...         return {"means": np.stack([np.mean(regions, 0) for regions in data.split_by_class()])}, None
        ...
        ...     def compute_scores(self, parameters, regions):
        ...         return [-np.square(region - parameters["means"]).sum((1, 2)) for region in regions]
        >>> data, graph = hj.phantoms.dataset(6, (32, 32)), hj.graphs.hip(2, 2, 1, transform=hj.Packet("haar", depth=2))
        >>> classifier = hj.HIPClassifier(graph, NearestMean(), max_iterations=2).fit(data.images, data.labels)
        >>> classifier.predict_proba(data.images).shape
        (12, 2)
    """

    dependent_methods: ClassVar[Mapping[str, tuple[str, ...]]] = {"compute_scores": ("compute_evidence",)}
    view_type: ClassVar[type[View]] = WindowView
    calibration_type: ClassVar[type[Calibration]] = Calibration

    @abc.abstractmethod
    def fit(self, data: TrainingData) -> tuple[Parameters, Scores | None]:
        """Train on `data`.

        Returns:
            The parameters, and each region's scores from a fit that excluded its case. If the scores are None, the
            classifier computes them by two-fold cross-validation.
        """

    @abc.abstractmethod
    def compute_scores(self, parameters: Parameters, regions: Regions) -> Scores:
        """Return a row per region and a column per class, on any scale. A larger score favours the class."""

    def compute_evidence(self, parameters: Parameters, regions: Regions) -> Evidence:
        """Return a map per class over the one region in `regions`. Each sums to its class's score less a constant."""
        self.raise_missing_method("compute_evidence", "evidence_map")

    def make_default_graph(self) -> Graph:
        """Return the graph to use if the classifier is given none."""
        return presets.for_detection()

    def get_class_densities(self, parameters: Parameters) -> list[Model]:
        """Return a density for each class, or an empty list if the rule has none."""
        return []

    def to_contents(self, parameters: Parameters) -> Contents:
        """Return `parameters` as JSON settings and named arrays. The result's `kind` is ignored."""
        if not isinstance(parameters, Mapping):
            self.raise_missing_method("to_contents", "saving parameters that are not a dictionary")
        models = {key: value.to_contents() for key, value in parameters.items() if isinstance(value, Model)}
        arrays = {key: np.asarray(value) for key, value in parameters.items() if key not in models}
        if invalid_keys := [key for key, array in arrays.items() if array.dtype.kind not in "biuf"]:
            raise TypeError(f"{type(self).__name__} cannot be saved: {invalid_keys} are neither arrays nor models")
        return Contents("", {"arrays": list(arrays)}, arrays).add_parts(models)

    def from_contents(self, contents: Contents) -> Parameters:
        """Invert `to_contents`."""
        models = {key: Model.from_contents(contents.get_part(key)) for key in contents.settings["parts"]}
        return cast(Parameters, {key: contents.arrays[key] for key in contents.settings["arrays"]} | models)


def build_rule(settings: Mapping[str, Any]) -> Rule:
    """Invert `Rule.to_settings`."""
    if settings["kind"] in _BUILT_IN_MODULES:
        importlib.import_module(f"{__package__}.{_BUILT_IN_MODULES[settings['kind']]}")
    return Rule.from_settings(settings)


def join_contents(parts: Sequence[Contents], arrays: Mapping[str, np.ndarray]) -> Contents:
    """Nest `parts` under their indices."""
    return Contents("", {}, dict(arrays)).add_parts({str(index): part for index, part in enumerate(parts)})


def split_contents(contents: Contents) -> list[Contents]:
    """Return the parts that `join_contents` nested."""
    return [contents.get_part(str(index)) for index in range(len(contents.settings["parts"]))]


@dataclasses.dataclass(frozen=True)
class FittedRule[Parameters]:
    rule: Rule[Parameters]
    parameters: Parameters

    @classmethod
    def fit(cls, rule: Rule[Parameters], data: TrainingData) -> tuple[Self, Scores]:
        """Return the fitted rule and its held-out scores."""
        parameters, held_out = rule.fit(data)
        if held_out is None:
            held_out = np.zeros((len(data.regions), len(data.classes)))
            for mask in data.make_validation_masks(_CALIBRATION_FOLD_COUNT):
                fold_rule = cls(rule, rule.fit(data.select(~mask))[0])
                held_out[mask] = fold_rule.compute_scores(data.regions[mask], len(data.classes))
        fitted = cls(rule, parameters)
        return fitted, fitted._check_scores(held_out, (len(data.regions), len(data.classes)))

    def _check_scores(self, scores: Scores, shape: tuple[int, int]) -> Scores:
        scores = np.asarray(scores, float)
        if scores.shape != shape or not np.isfinite(scores).all():
            raise ValueError(
                f"the rule {type(self.rule).__name__} must give finite scores of shape (regions, classes) = {shape}, "
                f"but gave shape {scores.shape} with {np.count_nonzero(~np.isfinite(scores))} non-finite values"
            )
        return scores

    def compute_scores(self, regions: Regions, class_count: int) -> Scores:
        return self._check_scores(self.rule.compute_scores(self.parameters, regions), (len(regions), class_count))

    def compute_evidence(self, regions: Regions) -> Evidence:
        return np.asarray(self.rule.compute_evidence(self.parameters, regions), float)

    def to_contents(self) -> Contents:
        fields, contents = self.rule.to_settings(), self.rule.to_contents(self.parameters)
        return Contents(fields.pop("kind"), contents.settings | {"rule_fields": fields}, contents.arrays)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        rule = build_rule({"kind": contents.kind, **contents.settings.get("rule_fields", {})})
        return cls(rule, rule.from_contents(contents))
