"""Fits and applies any scikit-learn estimator so that `groups`, `centres` and `spacing` reach the steps that take them.

scikit-learn's metadata routing cannot do this: `GridSearchCV`, `CalibratedClassifierCV` and the ensembles route
nothing to `predict_proba` or `decision_function`. Instead, a meta-estimator receives one reference per image as its
`X`, and each of its members is wrapped in an `_Adapter` that resolves those references to images and metadata.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int, Shaped
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if

from hipjax.data.dataset import Dataset
from hipjax.data.images import ImageLike, load_images, resolve_spacings, select_images

_GEOMETRY_NAMES = ("centres", "spacing")

type Inputs = Sequence[ImageLike] | np.ndarray


@dataclasses.dataclass(frozen=True)
class Samples:
    """An estimator's inputs, with the metadata of each.

    Attributes:
        inputs: Images, or the output of a pipeline's earlier steps.
        metadata: Those of `groups`, `centres` and `spacing` that are known.
        is_transformed: Whether `inputs` came from a pipeline step, and so must be passed on unconverted.
    """

    inputs: Inputs
    metadata: dict[str, Shaped[np.ndarray, " samples *_"]]
    is_transformed: bool = False

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        spacing = resolve_spacings(data.images)
        known = {
            "groups": data.groups,
            "centres": data.centres,
            "spacing": None if np.isnan(spacing).all() else spacing,
        }
        return cls(data.images, {name: values for name, values in known.items() if values is not None})

    def select_rows(self, indices: Int[np.ndarray, " rows"]) -> Samples:
        inputs = (
            select_images(self.inputs, indices)
            if isinstance(self.inputs, Sequence)
            else _safe_indexing(self.inputs, indices)
        )
        return Samples(inputs, {name: values[indices] for name, values in self.metadata.items()}, self.is_transformed)

    def get_keywords(self, estimator: BaseEstimator, method_name: str) -> dict[str, np.ndarray]:
        """Return the metadata that a method of `estimator` takes."""
        names = _get_parameter_names(estimator, method_name)
        return {name: values for name, values in self.metadata.items() if name in names}


def _get_parameter_names(estimator: BaseEstimator, method_name: str) -> set[str]:
    """Return a method's parameters. `**kwargs` stands for those of the overridden method, or else of `fit`."""
    names: set[str] = set()
    for owner in (estimator, *type(estimator).__mro__[1:]):
        if (method := getattr(owner, method_name, None)) is not None:
            parameters = inspect.signature(method).parameters
            names |= set(parameters)
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                return names
    return names if method_name == "fit" else names | _get_parameter_names(estimator, "fit") - {"groups"}


def _is_defined_in(estimator: object, package: str) -> bool:
    return type(estimator).__module__.partition(".")[0] == package


def _is_estimator(value: object) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)


def _get_steps(pipeline: Pipeline) -> list[BaseEstimator]:
    return [step for _, step in pipeline.steps if _is_estimator(step)]


def _get_members(estimator: BaseEstimator) -> dict[str, BaseEstimator]:
    """Return the estimators that receive a scikit-learn meta-estimator's own `X`, by their `set_params` keys."""
    parameters = estimator.get_params(deep=False) if _is_defined_in(estimator, "sklearn") else {}
    members = dict(parameters.get("estimators") or [("estimator", parameters.get("estimator"))])
    return {name: member for name, member in members.items() if _is_estimator(member)}


def _has_group_splitter(estimator: BaseEstimator) -> bool:
    splitter = getattr(estimator, "cv", None)
    return hasattr(splitter, "split") and bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def bind_group_splitter(estimator: BaseEstimator, samples: Samples, labels: np.ndarray | None = None) -> None:
    """Replace a `cv` parameter that needs `groups` with the splits that it makes of `samples`."""
    if (groups := samples.metadata.get("groups")) is not None and _has_group_splitter(estimator):
        estimator.set_params(cv=list(estimator.cv.split(groups, labels, groups)))


def _find_keywords(estimator: BaseEstimator) -> set[str]:
    """Return the metadata that `estimator`, or any estimator nested in it, needs for its `fit`."""
    names: set[str] = set()
    for part in filter(_is_estimator, [estimator, *estimator.get_params(deep=True).values()]):
        names |= _find_keywords(part.estimator) if isinstance(part, _Adapter) else _get_parameter_names(part, "fit")
        names |= {"groups"} if _has_group_splitter(part) else set()
    return names & {"groups", *_GEOMETRY_NAMES}


def _is_routed_pipeline(estimator: BaseEstimator) -> bool:
    return type(estimator) is Pipeline and bool(_find_keywords(estimator))


def convert_inputs(estimator: BaseEstimator, samples: Samples) -> Inputs:
    """Return lazy images for hipjax's estimators, a row of pixels each for scikit-learn's, and arrays for others."""
    if samples.is_transformed or _is_defined_in(estimator, "hipjax"):
        return samples.inputs
    if isinstance(estimator, Pipeline):
        return convert_inputs(_get_steps(estimator)[0], samples)
    if members := _get_members(estimator):
        return convert_inputs(next(iter(members.values())), samples)
    images = list(load_images(samples.inputs, channels=None))
    has_one_shape = len({image.shape for image in images}) == 1
    if not _is_defined_in(estimator, "sklearn") or isinstance(estimator, FunctionTransformer):
        return np.stack(images) if has_one_shape else images
    if not has_one_shape:
        raise ValueError(f"{type(estimator).__name__} needs images of one size; put a feature step before it")
    return np.stack(images).reshape(len(images), -1)


def _iterate_shapes(inputs: Inputs) -> Iterator[tuple[int, ...]]:
    """Yield the rows and columns of each image. Yield nothing for a table of features."""
    if getattr(inputs, "ndim", None) != 2:
        yield from (image.shape[:2] for image in map(np.asarray, inputs) if image.ndim > 1)


def _apply_step(pipeline: Pipeline, index: int, samples: Samples, labels: np.ndarray | None = None) -> Samples:
    """Transform `samples` with one step of `pipeline`, after fitting that step if `labels` are given."""
    step, *later_steps = _get_steps(pipeline)[index:]
    inputs = convert_inputs(step, samples)
    if labels is not None and not _find_keywords(step) and hasattr(step, "fit_transform"):
        outputs = step.fit_transform(inputs, labels)
    else:
        outputs = call_method(step if labels is None else fit_estimator(step, samples, labels), "transform", samples)
    required = sorted(set().union(*map(_find_keywords, later_steps)) & set(_GEOMETRY_NAMES) & set(samples.metadata))
    if required and any(a != b for a, b in zip(_iterate_shapes(outputs), _iterate_shapes(inputs), strict=False)):
        raise ValueError(
            f"the pipeline step {type(step).__name__} changes the images' shape, so the data set's "
            f"{' and '.join(required)} no longer apply to the later steps; crop or resize the data set itself"
        )
    return Samples(outputs, samples.metadata, is_transformed=True)


def fit_estimator(estimator: BaseEstimator, samples: Samples, labels: np.ndarray) -> BaseEstimator:
    """Fit `estimator` in place, and return it. Apply it with `call_method`.

    Raises:
        ValueError: If a nested estimator takes `centres` or `spacing`, and they cannot be passed to it.
    """
    if isinstance(estimator, FrozenEstimator):
        return estimator
    if _is_routed_pipeline(estimator):
        for index in range(len(_get_steps(estimator)) - 1):
            samples = _apply_step(estimator, index, samples, labels)
        fit_estimator(_get_steps(estimator)[-1], samples, labels)
        return estimator
    bind_group_splitter(estimator, samples, labels)
    if (members := _get_members(estimator)) and any(map(_find_keywords, members.values())):
        estimator.set_params(**{name: _Adapter(member) for name, member in members.items()})
        estimator.fit(_make_references(samples), labels)
        return estimator
    keywords = samples.get_keywords(estimator, "fit")
    if dropped := sorted(_find_keywords(estimator) & set(_GEOMETRY_NAMES) & set(samples.metadata) - set(keywords)):
        raise ValueError(
            f"{type(estimator).__name__} contains an estimator that needs the data set's {' and '.join(dropped)}; "
            "add them as keywords of its fit and prediction methods, and pass them on"
        )
    estimator.fit(convert_inputs(estimator, samples), labels, **keywords)
    return estimator


def resolve_final_step(fitted: BaseEstimator, samples: Samples) -> tuple[BaseEstimator, Samples]:
    """Return the estimator at the end of any nesting of pipelines, and `samples` as that estimator receives them."""
    if isinstance(fitted, FrozenEstimator):
        return resolve_final_step(fitted.estimator, samples)
    if not _is_routed_pipeline(fitted):
        return fitted, samples
    for index in range(len(_get_steps(fitted)) - 1):
        samples = _apply_step(fitted, index, samples)
    return resolve_final_step(_get_steps(fitted)[-1], samples)


def call_method(fitted: BaseEstimator, name: str, samples: Samples) -> Float[np.ndarray, " samples *outputs"]:
    """Call a prediction or transform method of an estimator that `fit_estimator` fitted."""
    fitted, samples = resolve_final_step(fitted, samples)
    method = getattr(fitted, name)
    if any(isinstance(member, _Adapter) for member in _get_members(fitted).values()):
        return method(_make_references(samples))
    return method(convert_inputs(fitted, samples), **samples.get_keywords(fitted, name))


@dataclasses.dataclass(frozen=True)
class _Reference:
    samples: Samples
    index: int


def _make_references(samples: Samples) -> Shaped[np.ndarray, "samples 1"]:
    return np.array([[_Reference(samples, index)] for index in range(len(samples.inputs))], object)


def _resolve_references(references: Shaped[np.ndarray, "samples 1"]) -> Samples:
    return references[0, 0].samples.select_rows(np.array([reference.index for reference in references[:, 0]]))


def _delegate_method(name: str) -> Callable[..., np.ndarray]:
    def call_delegate(self: _Adapter, references: np.ndarray) -> np.ndarray:
        return call_method(self.estimator, name, _resolve_references(references))

    call_delegate.__name__ = name  # scikit-learn's scorers identify a response method by its name
    return available_if(lambda self: hasattr(self.estimator, name))(call_delegate)


class _Adapter(ClassifierMixin, BaseEstimator):
    """Takes references as `X`. It has the parameters of the wrapped estimator, so parameter grids apply unchanged."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return self.estimator.get_params(deep=deep)

    def set_params(self, **parameters: object) -> Self:
        self.estimator.set_params(**parameters)
        return self

    def __sklearn_clone__(self) -> _Adapter:
        return _Adapter(clone(self.estimator))

    def fit(self, references: np.ndarray, labels: np.ndarray) -> Self:
        self.classes_ = fit_estimator(self.estimator, _resolve_references(references), labels).classes_
        return self

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    decision_function = _delegate_method("decision_function")
