"""`LesionDetector`, the estimator that learns from whole films."""

import dataclasses
import numbers
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hipjax._utils.container import Contents, read_container, write_container
from hipjax._utils.paths import PathLike
from hipjax.data.films import FilmSet
from hipjax.detection.backbones.pretrained import read_backbone
from hipjax.detection.backbones.pyramid import Pyramid
from hipjax.detection.fitting import calibrate_detector, prepare_training_films, train_network
from hipjax.detection.froc import compute_froc
from hipjax.detection.layers import Weights
from hipjax.detection.marks import iterate_marks
from hipjax.detection.network import Network
from hipjax.detection.recipes import PYRAMIDS, Recipe, get_recipe
from hipjax.detection.shipped import DETECTOR_FILES
from hipjax.detection.trained import KIND, TrainedDetector

_FINE_TUNING_SHARE = 0.3  # of the default steps and learning rate, when starting from a detector
_MIN_STEPS, _CROPS_PER_FINDING = 300, 150  # a small set gets fewer steps than the recipe's
_RANGES = {
    "spacing": (numbers.Real, 0.02, 5),
    "steps": (numbers.Integral, 1, 10**7),
    "batch_size": (numbers.Integral, 1, 1024),
    "learning_rate": (numbers.Real, 1e-8, 1),
}
_STORED_OPTIONS = ("lesion", "spacing", "steps", "batch_size", "learning_rate", "validation_fraction", "seed")


class LesionDetector(BaseEstimator):
    """Finds masses or calcification clusters on whole films, as the peaks of a network's heat map.

    Pass a fitted detector to `hipjax.detect` for the marks of one film, or to `hipjax.compute_froc`.

    Args:
        lesion: "mass" or "calcification", which sets the defaults. By default it follows `init` or the label.
        backbone: A pretrained network to start from: a Hugging Face name or a directory, of timm's ResNet-18 or
            ResNet-34 or of DINOv2. By default a dense pyramid network is trained from random weights.
        init: A detector to fine-tune: "masses", "calcifications" or the path of a saved one.
        positive: The label of the findings to learn, if the films have several.
        spacing: The millimetres per pixel that the network works at.
        steps: Optimiser steps.
        batch_size: Crops per step.
        learning_rate: The peak learning rate.
        validation_fraction: The share of the patients that is held out to calibrate the probabilities.
        seed: Seeds the initial weights, the held-out patients and the crops.
        progress: Show progress bars.

    Attributes:
        trained_: The network, its weights and its calibration.

    Example:
        >>> import hipjax as hj
        >>> detector = LesionDetector(backbone="timm/resnet18.a1_in1k")
        >>> detector.fit(hj.read_detection_dataset("films/")).save("detector.hip")  # doctest: +SKIP
        >>> hj.pretrained("calcifications").trained_.lesion
        'calcification'
    """

    trained_: TrainedDetector

    def __init__(
        self,
        lesion: str | None = None,
        *,
        backbone: PathLike | Pyramid | None = None,
        init: PathLike | None = None,
        positive: object = None,
        spacing: float | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation_fraction: float = 0.1,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.lesion = lesion
        self.backbone = backbone
        self.init = init
        self.positive = positive
        self.spacing = spacing
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.seed = seed
        self.progress = progress

    def _check_options(self) -> None:
        if self.lesion not in (None, *PYRAMIDS):
            raise ValueError(f"lesion must be one of {list(PYRAMIDS)}, got {self.lesion!r}")
        if self.init is not None and self.backbone is not None:
            raise ValueError("give init or backbone, not both: a saved detector has its own backbone")
        for name, (kind, low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not (isinstance(value, kind) and low <= value <= high):  # type: ignore[operator]
                noun = "an integer" if kind is numbers.Integral else "a number"
                raise ValueError(f"{name} must be {noun} from {low:g} to {high:g}, got {value!r}")

    def _read_init(self) -> TrainedDetector | None:
        if self.init is None:
            return None
        if not isinstance(self.init, str | Path):
            raise TypeError(f"init must be one of {list(DETECTOR_FILES)} or a path, got {type(self.init).__name__}")
        contents = read_container(DETECTOR_FILES.get(self.init, self.init) if isinstance(self.init, str) else self.init)
        if contents.kind != KIND:
            raise ValueError(f"init {str(self.init)!r} holds a {contents.kind!r}, not a lesion detector")
        return TrainedDetector.from_contents(contents)

    def _make_network(self, lesion: str) -> tuple[Network, Weights]:
        rng, source = np.random.default_rng(self.seed), self.backbone or PYRAMIDS[lesion]
        backbone, weights = (
            (source, source.initialise_weights(rng)) if isinstance(source, Pyramid) else read_backbone(source)
        )
        network = Network(backbone, get_recipe(lesion, backbone).head_width)
        return network, weights | network.initialise_head(rng)

    def _make_recipe(self, lesion: str, network: Network, start: TrainedDetector | None, finding_count: int) -> Recipe:
        recipe, share = get_recipe(lesion, network.backbone), _FINE_TUNING_SHARE if start else 1.0
        search, schedule = start.search if start else recipe.search, recipe.schedule
        batch_size = int(self.batch_size or schedule.batch_size)
        step_count = min(schedule.step_count, _MIN_STEPS + _CROPS_PER_FINDING * finding_count // batch_size)
        schedule = dataclasses.replace(
            schedule,
            step_count=int(self.steps or share * step_count),
            batch_size=batch_size,
            learning_rate=float(self.learning_rate or share * schedule.learning_rate),
        )
        search = dataclasses.replace(search, spacing=float(self.spacing or search.spacing))
        return dataclasses.replace(recipe, search=search, schedule=schedule)

    def fit(self, films: FilmSet, y: None = None, *, checkpoint: PathLike | None = None) -> Self:
        """Train on most patients, on a GPU if JAX has one, and calibrate on the others.

        Args:
            films: From `read_detection_dataset`.
            y: Ignored; scikit-learn passes it.
            checkpoint: A file that keeps the progress. The same call resumes from it, to the same result.

        Returns:
            The detector.

        Raises:
            ValueError: If an option is out of range, the findings' label is ambiguous, fewer than two patients
                have a finding, or `checkpoint` belongs to other films or settings.
        """
        if not isinstance(films, FilmSet):
            raise TypeError(f"films must come from hipjax.read_detection_dataset, got {type(films).__name__}")
        self._check_options()
        start = self._read_init()
        lesion = self.lesion or (start.lesion if start else None)
        label = films.resolve_label(self.positive, start.label if start else lesion)
        lesion = lesion or ("calcification" if "calc" in str(label).lower() else "mass")
        network, weights = (start.network, start.weights) if start else self._make_network(lesion)
        films = dataclasses.replace(films, table=films.findings[films.findings.label == label])
        training, validation = films.split(self.validation_fraction, self.seed)
        recipe = self._make_recipe(lesion, network, start, len(training.findings))
        stored_spacing = recipe.search.spacing / recipe.augmentation.oversampling
        prepared, film_length = prepare_training_films(training, label, stored_spacing, self.progress)
        arrays = train_network(network, weights, prepared, recipe, self.seed, checkpoint, self.progress)
        trained = TrainedDetector(lesion, label, network, arrays, recipe.search, film_length)
        self.trained_ = calibrate_detector(trained, validation, self.progress)
        return self

    def get_trained(self) -> TrainedDetector:
        """`trained_`, or scikit-learn's `NotFittedError`."""
        check_is_fitted(self, "trained_")
        return self.trained_

    def predict(self, films: FilmSet) -> pd.DataFrame:
        """The table of `hipjax.detect` for every film, with its position in a `film` column."""
        return pd.concat(iterate_marks(self.get_trained(), films.images, progress=self.progress), ignore_index=True)

    def score(self, films: FilmSet, y: None = None) -> float:
        """The sensitivity at one false positive per film."""
        return compute_froc(self.get_trained(), films, positive=self.positive, progress=self.progress).get_sensitivity()

    def save(self, path: PathLike, *, quantise: bool = False) -> None:
        """Write the detector to one file, which `hipjax.load` reads. It holds no image, path or patient identifier.

        Args:
            path: The file.
            quantise: Store about 5 bits a weight in place of 32. The marks' scores change slightly.
        """
        contents = (self.get_trained().quantise() if quantise else self.get_trained()).to_contents()
        options = {name: np.asarray(getattr(self, name)).item() for name in _STORED_OPTIONS}
        write_container(path, contents._replace(settings=contents.settings | {"options": options}))

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        """The detector in a file's contents; see `hipjax.load`."""
        detector = cls(**contents.settings["options"])
        detector.trained_ = TrainedDetector.from_contents(contents)
        return detector
