"""The scikit-learn interface of all classifiers. A fitted classifier holds a `Predictor` and delegates to it."""

import abc
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRequest
from sklearn.utils.validation import check_is_fitted

from hipjax._utils import container
from hipjax._utils.paths import PathLike
from hipjax.classification import storage
from hipjax.classification.calibration import Decisions
from hipjax.classification.candidates import Candidates, Centres, Images, Spacing
from hipjax.classification.classes import Scores
from hipjax.classification.novelty import NoveltyModel
from hipjax.classification.predictor import PredictionOptions, Predictor
from hipjax.classification.preparation import prepare_training_data
from hipjax.classification.rules.base import FittedRule, Rule
from hipjax.classification.training_data import Annotations, TrainingData
from hipjax.classification.view import View
from hipjax.data.images import ImageLike
from hipjax.model.model import Model

_ROUTED_METHODS = ("fit", "decision_function", "predict_proba", "predict", "score")
_ROUTED_METADATA = ("groups", "centres", "spacing", "points", "masks")


class RegionClassifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """A scikit-learn classifier of image regions.

    Its methods share these arguments, all of which are read by position:

    - `images`: arrays or paths; or a table with the column `image` and, optionally, `row`, `col` and `spacing`.
    - `centres`: each candidate's (row, column). The default, or a row of NaN, is the image's middle.
    - `spacing`: millimetres per pixel, one value or one per image, where the data set or DICOM header has none.

    They raise `ValueError` if an image's centre or resolution is ambiguous, as for a whole film without `centres`.
    """

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"images": UNUSED, "labels": UNUSED}
    __metadata_request__decision_function: ClassVar = {"images": UNUSED}
    __metadata_request__predict: ClassVar = {"images": UNUSED}  # scikit-learn matches it to predict_proba too

    _kind: ClassVar[str]
    predictor_: Predictor

    @abc.abstractmethod
    def _make_rule(self) -> Rule: ...

    def _load_initial_predictor(self) -> Predictor | None:
        return None

    def _fit_novelty_model(self, data: TrainingData) -> NoveltyModel | None:
        return None

    def _fit_statistics(self, predictor: Predictor, data: TrainingData) -> dict[str, float]:
        """Return the entries of `compute_model_statistics` that need the training set."""
        return {}

    @abc.abstractmethod
    def compute_model_statistics(
        self, images: Images, labels: ArrayLike, centres: Centres = None, spacing: Spacing = None
    ) -> dict[str, float]:
        """Return the number of `parameters` and, if there is a density, its `bits_per_pixel` on `images`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def get_metadata_routing(self) -> MetadataRequest:
        """Return scikit-learn's routing, in which `centres`, `spacing` and `groups` are requested by default."""
        routing = super().get_metadata_routing()
        for request in (getattr(routing, method) for method in _ROUTED_METHODS):
            request.add_auto_request(*(name for name in _ROUTED_METADATA if name in request.requests))
        return routing

    def fit(
        self,
        images: Images,
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        centres: Centres = None,
        spacing: Spacing = None,
    ) -> Self:
        """Train and calibrate. The order of the images does not affect the result.

        Args:
            images, centres, spacing: See the class.
            labels: Each image's class.
            groups: Each image's patient. The calibration folds divide neither a patient nor copies of one image.

        Returns:
            This classifier.

        Raises:
            ValueError: If an argument is invalid, or a class has fewer than two patients.
        """
        return self._fit(Candidates.from_arguments(images, centres, spacing), labels, groups, {})

    def _fit(
        self,
        candidates: Candidates,
        labels: ArrayLike,
        groups: ArrayLike | None,
        annotations: Annotations,
    ) -> Self:
        rule, parameters, initial = self._make_rule(), self.get_params(deep=False), self._load_initial_predictor()
        data = prepare_training_data(rule, parameters, candidates, labels, groups, annotations, initial)
        if self.__sklearn_is_fitted__():
            del self.predictor_  # an interrupted fit must not leave the previous one in its place
        fitted_rule, held_out = FittedRule.fit(rule, data)
        calibration = rule.calibration_type.fit(held_out, data.class_indices)
        predictor = Predictor(
            data.classes, data.class_shares, data.regions.view, fitted_rule, calibration, self._fit_novelty_model(data)
        )
        self.training_statistics_ = self._fit_statistics(predictor, data)
        self.held_out_scores_ = held_out[np.argsort(data.regions.candidates.indices)]
        self.predictor_ = predictor
        return self

    def get_predictor(self) -> Predictor:
        """Return the fitted state, with the current values of the parameters that need no refit."""
        check_is_fitted(self)
        return self.predictor_.with_options(PredictionOptions.from_parameters(self.get_params(deep=False)))

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels. A positive `decision_function` favours `classes_[1]`."""
        return self.predictor_.classes

    @property
    def view_(self) -> View:
        """The `spacing`, `window` and grey `normalisation` that the classifier works at."""
        return self.get_predictor().view

    @property
    def held_out_decisions_(self) -> Decisions:
        """Each training image's `decision_function` from a fit without its patient. It is not saved."""
        return self.get_predictor().calibration.compute_decisions(self.held_out_scores_)

    def decision_function(self, images: Images, centres: Centres = None, spacing: Spacing = None) -> Decisions:
        """Return the log-odds of `classes_[1]` or, for more than two classes, of each class against the others.

        Under the likelihood-ratio rule with no `prevalence`, return the uncalibrated log-likelihood ratio.
        """
        predictor = self.get_predictor()
        return predictor.compute_decisions(predictor.make_regions(Candidates.from_arguments(images, centres, spacing)))

    def compute_probabilities(self, decisions: Decisions) -> Scores:
        """Return `predict_proba` from the result of `decision_function`, without reading the images again."""
        return self.get_predictor().calibration.compute_probabilities(decisions)

    def predict_proba(self, images: Images, centres: Centres = None, spacing: Spacing = None) -> Scores:
        """Return calibrated probabilities in the order of `classes_`, at `prevalence` or the training set's priors."""
        predictor, candidates = self.get_predictor(), Candidates.from_arguments(images, centres, spacing)
        return predictor.compute_probabilities(predictor.make_calibrated_regions(candidates))

    def predict(self, images: Images, centres: Centres = None, spacing: Spacing = None) -> np.ndarray:
        """Return each image's most probable class under `predict_proba`."""
        class_indices = self.predict_proba(images, centres, spacing).argmax(1)
        return self.classes_[class_indices]

    def score(
        self,
        X: Images,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        centres: Centres = None,
        spacing: Spacing = None,
    ) -> float:
        """Return the accuracy of `predict` on the images `X` against the labels `y`."""
        return accuracy_score(y, self.predict(X, centres, spacing), sample_weight=sample_weight)

    def assess(self, images: Images, centres: Centres = None, spacing: Spacing = None) -> pd.DataFrame:
        """Return a row per image, with its `prediction` and a probability `p_<class>` for each class."""
        return self.get_predictor().assess(images, centres, spacing)

    def evidence_map(
        self, image: ImageLike, centres: Centres = None, spacing: Spacing = None, label: str | float | None = None
    ) -> Float[np.ndarray, "rows cols"]:
        """Attribute the log-odds of one class against the others to the pixels.

        Args:
            image, centres, spacing: One image, its (row, column) and its spacing.
            label: The class. The default is the finding if that is known, and otherwise `classes_[1]`.

        Returns:
            A map of the image's shape, which sums to the log-odds less a constant.
        """
        return self.get_predictor().compute_evidence_map(Candidates.from_image(image, centres, spacing), label)

    def get_densities(self) -> dict[str, Model]:
        """Return the density of each class by name if the rule has them, and otherwise that of "all" regions."""
        raise ValueError(f"{type(self).__name__} has no density model")

    def save(self, path: PathLike) -> None:
        """Write the classifier to one file, which `hipjax.load` reads. It holds no image, path or patient id."""
        container.write_container(path, self.to_contents())

    def to_contents(self) -> container.Contents:
        self.get_predictor()  # a file with invalid options could not be used
        parameters = self.get_params(deep=False)
        return storage.serialise_classifier(self._kind, parameters, self.predictor_, self.training_statistics_)

    @classmethod
    def from_contents(cls, contents: container.Contents) -> Self:
        parameters, predictor, statistics = storage.deserialise_classifier(contents)
        classifier = cls(**parameters)
        classifier.predictor_, classifier.training_statistics_ = predictor, statistics
        return classifier
