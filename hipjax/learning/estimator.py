"""A HIP model as a scikit-learn density estimator and transformer."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from hipjax._utils import container
from hipjax._utils.paths import PathLike
from hipjax.data.images import ImageLike, check_centres, load_images, make_sequence
from hipjax.learning import em
from hipjax.learning.features import FEATURE_SETS, Features, FeatureSet
from hipjax.model import presets
from hipjax.model.graph import Graph
from hipjax.model.labels import Size
from hipjax.model.model import Model
from hipjax.model.scoring import score

_SIZE_PREFIX = "sizes__"
_SHAPE_SAMPLE_COUNT = 25  # training images whose median shape `sample` defaults to
_STORED_OPTIONS = ("features", "max_iterations", "tolerance", "restarts", "seed", "progress")


def _convert_to_json(value: object) -> object:
    """Convert NumPy scalars and sequences, as a parameter grid may supply them."""
    return np.asarray(value).tolist()


def _convert_from_json[Value](value: Value | list[int]) -> Value | tuple[int, ...]:
    return tuple(value) if isinstance(value, list) else value


class HIPDensity(TransformerMixin, DensityMixin, BaseEstimator):
    """A density over images, as a scikit-learn density estimator and transformer.

    In every method, `X` is a collection of arrays or paths of any sizes, and `centres` is each image's (row, column)
    for a graph with zones.

    Args:
        graph: The structure, with any emission and any number of channels. By default `graphs.hip()`.
        sizes: Label sizes that replace the graph's, such as `{"m": 32}`. `set_params` and a grid search can set one
            label's as `sizes__m`.
        features: What `transform` returns, in order: any of "occupancies" (each label value's mean posterior at each
            level), "levels" (each level's log-likelihood per pixel) and "fisher" (the gradient of the log-likelihood
            per pixel with respect to every parameter). It can be changed after `fit`.
        max_iterations, tolerance, restarts, seed, progress: As for `hipjax.fit`.

    Attributes:
        model_: The fitted `Model`.
        report_: The report of `hipjax.fit`. It is not saved.
        image_shape_: The typical (rows, columns) of the training images.

    Raises:
        ValueError: From `fit`, for an invalid parameter. From any method, for an invalid image.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> density = hj.HIPDensity(hj.Graph(hj.Packet("haar", depth=1)), features="levels").fit(images)
        >>> round(density.score(images) / 32**2, 1)  # the entropy is 1.42 nats per pixel
        -1.4
        >>> density.get_feature_names_out().tolist(), density.transform(images).shape
        (['log_prob_level0'], (4, 1))
    """

    def __init__(
        self,
        graph: Graph | None = None,
        *,
        sizes: Mapping[str, Size] | None = None,
        features: str | Sequence[str] = ("occupancies", "levels"),
        max_iterations: int = 50,
        tolerance: float = 1e-4,
        restarts: int = 1,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.graph = graph
        self.sizes = sizes
        self.features = features
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.restarts = restarts
        self.seed = seed
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def get_metadata_routing(self) -> MetadataRequest:
        """Return scikit-learn's routing, in which `centres` is requested by default."""
        routing = super().get_metadata_routing()
        for request in routing.fit, routing.transform, routing.score:
            request.add_auto_request("centres")
        return routing

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the parameters. With `deep`, each entry of `sizes` is also listed as `sizes__<label>`."""
        sizes = self.sizes if deep and isinstance(self.sizes, Mapping) else {}
        return super().get_params(deep) | {_SIZE_PREFIX + name: size for name, size in sizes.items()}

    def set_params(self, **parameters: object) -> Self:
        """Set parameters. `sizes__<label>` sets one entry of `sizes`."""
        sizes = {
            key.removeprefix(_SIZE_PREFIX): parameters.pop(key)
            for key in list(parameters)
            if key.startswith(_SIZE_PREFIX)
        }
        super().set_params(**parameters)
        return super().set_params(sizes={**(self.sizes or {}), **sizes}) if sizes else self

    def _get_feature_sets(self) -> list[FeatureSet]:
        names = [self.features] if isinstance(self.features, str) else list(self.features)
        if not names or len(set(names) & FEATURE_SETS.keys()) < len(names):
            raise ValueError(f"features must be distinct names among {list(FEATURE_SETS)}, got {self.features!r}")
        return [FEATURE_SETS[name] for name in names]

    def _get_model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _resolve_graph(self) -> Graph:
        if not isinstance(self.graph, Graph | None):
            raise TypeError(f"graph must be a Graph, such as hipjax.graphs.hmt(), got {self.graph!r}")
        return (self.graph or presets.hip()).resized(self.sizes or {})

    def fit(
        self,
        X: Iterable[ImageLike],
        y: object = None,
        centres: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train by EM, and return this estimator. `y` is ignored; `sample_weight` is how often each image counts."""
        graph, _ = self._resolve_graph(), self._get_feature_sets()
        images = make_sequence(X, graph.channels)
        self.model_, self.report_ = em.fit(
            graph,
            images,
            centres=check_centres(centres),
            weights=None if sample_weight is None else np.asarray(sample_weight),
            max_iterations=self.max_iterations,
            tolerance=self.tolerance,
            restarts=self.restarts,
            seed=self.seed,
            progress=self.progress,
        )
        sample = load_images(images[:: -(-len(images) // _SHAPE_SAMPLE_COUNT)], channels=graph.channels)
        self.image_shape_ = tuple(np.quantile([x.shape[:2] for x in sample], 0.5, 0, method="lower").tolist())
        return self

    def score_samples(self, X: Iterable[ImageLike], centres: ArrayLike | None = None) -> Float[np.ndarray, " images"]:
        """Return each image's log-density in nats."""
        return score(self._get_model(), X, centres=check_centres(centres), progress=self.progress)

    def score(
        self,
        X: Iterable[ImageLike],
        y: object = None,
        centres: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the mean of `score_samples`, as `GaussianMixture` does. `y` is ignored."""
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(self.score_samples(X, centres), weights=weights))

    def transform(self, X: Iterable[ImageLike], centres: ArrayLike | None = None) -> Features:
        """Return a row of `features` per image. Fisher scores compile a program for each image shape."""
        model = self._get_model()
        images = make_sequence(X, model.graph.channels)
        checked_centres = check_centres(centres, len(images))
        return np.hstack([x.compute(model, images, checked_centres, self.progress) for x in self._get_feature_sets()])

    def fit_transform(
        self,
        X: Iterable[ImageLike],
        y: object = None,
        centres: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Features:
        """Return `fit(X).transform(X)`, with `centres` passed to both."""
        images = make_sequence(X, self._resolve_graph().channels)
        return self.fit(images, y, centres, sample_weight).transform(images, centres)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the columns of `transform`. `input_features` is ignored."""
        model = self._get_model()
        return np.array([name for x in self._get_feature_sets() for name in x.list_names(model)], object)

    def sample(
        self,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = None,
        *,
        shape: Sequence[int] | None = None,
    ) -> Float[np.ndarray, "n_samples rows cols *channels"]:
        """Draw synthetic images.

        Args:
            n_samples: The number of images.
            random_state: As in scikit-learn. The default is the estimator's `seed`.
            shape: (rows, columns). The default is `image_shape_`.

        Returns:
            The images, in the training images' grey units.
        """
        model = self._get_model()
        if not isinstance(n_samples, numbers.Integral) or n_samples < 1:
            raise ValueError(f"n_samples must be an integer >= 1, got {n_samples!r}")
        seed = check_random_state(self.seed if random_state is None else random_state).randint(2**31)
        keys = jax.random.split(jax.random.key(seed), n_samples)
        return np.stack([model.sample(key, self.image_shape_ if shape is None else shape) for key in keys])

    def save(self, path: PathLike) -> None:
        """Write the estimator to one file, which `hipjax.load` reads."""
        container.write_container(path, self.to_contents())

    def to_contents(self) -> container.Contents:
        model = self._get_model()
        settings = {
            "graph": self.graph and self.graph.to_settings(),
            "sizes": {name: _convert_to_json(size) for name, size in self.sizes.items()} if self.sizes else None,
            "options": {key: _convert_to_json(getattr(self, key)) for key in _STORED_OPTIONS},
            "image_shape": self.image_shape_,
        }
        return container.Contents("hip-density", settings, {}).add_parts({"model": model.to_contents()})

    @classmethod
    def from_contents(cls, contents: container.Contents) -> Self:
        settings = contents.settings
        graph, sizes = settings["graph"], settings["sizes"]
        density = cls(graph and Graph.from_settings(graph)).set_params(
            sizes=sizes and {name: _convert_from_json(size) for name, size in sizes.items()},
            **{key: _convert_from_json(settings["options"][key]) for key in _STORED_OPTIONS},
        )
        density.model_ = Model.from_contents(contents.get_part("model"))
        density.image_shape_ = tuple(settings["image_shape"])
        return density
