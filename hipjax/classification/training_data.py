"""The argument of every rule's `fit`."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from hipjax.classification.classes import ClassIndices
from hipjax.classification.regions import Regions
from hipjax.data import splits
from hipjax.data.images import ImageLike
from hipjax.model.graph import Graph
from hipjax.model.model import Model

type Annotations = Mapping[str, Sequence[ImageLike | None]]  # "points" and "masks"

DENSITY_TRAINING_PIXELS = 2**21  # a density that only describes regions gains nothing from more


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """A classifier's training set and settings, as `Rule.fit` receives them.

    Attributes:
        regions: A lazy sequence of 2-D arrays, resampled, cut and normalised. A mask or slice selects from it.
        class_indices: Each region's index in `classes`.
        cases: An integer per region, equal for regions of one patient and for copies of one image.
        classes: The sorted labels.
        graph: The classifier's `graph`, or the rule's default.
        seed, max_iterations, positive: The classifier's parameters of those names.
        annotations: Further arguments of the classifier's `fit`, in the caller's order of images.
        initial_parameters: The parameters of a saved classifier to fine-tune, if any.

    """

    regions: Regions
    class_indices: ClassIndices
    cases: Int[np.ndarray, " images"]
    classes: np.ndarray
    graph: Graph
    seed: int
    positive: Hashable
    max_iterations: int
    annotations: Annotations
    initial_parameters: object

    @property
    def class_shares(self) -> Float[np.ndarray, " classes"]:
        return np.bincount(self.class_indices) / len(self.class_indices)

    def select(self, mask: Bool[np.ndarray, " images"]) -> Self:
        """Return the same settings with the regions in `mask`."""
        return dataclasses.replace(
            self, regions=self.regions[mask], class_indices=self.class_indices[mask], cases=self.cases[mask]
        )

    def split_by_class(self) -> list[Regions]:
        """Return the regions of each class."""
        return [self.regions[self.class_indices == index] for index in range(len(self.classes))]

    def make_validation_masks(self, fold_count: int) -> list[Bool[np.ndarray, " images"]]:
        """Return a mask for each of up to `fold_count` stratified folds, none of which divides a case."""
        folds = splits.assign_folds(self.class_indices, self.cases, fold_count, self.seed)
        return [folds == fold for fold in np.unique(folds)]

    def fit_density(self, images: Iterable[np.ndarray], graph: Graph | None = None, tolerance: float = 1e-4) -> Model:
        """Call `hipjax.fit` with the classifier's settings. `graph` defaults to the classifier's."""
        from hipjax.learning import em  # prediction alone must not pay for this import

        graph = (graph or self.graph).replace(denoiser=None)
        return em.fit(
            graph,
            images,
            centres=images.get_zone_centres(graph) if isinstance(images, Regions) else None,
            seed=self.seed,
            max_iterations=self.max_iterations,
            tolerance=tolerance,
            check_units=isinstance(images, Regions) and images.view.normalisation == "none",
            warn=False,  # calibration measures the model as it is, converged or not
            progress=self.regions.progress,
        )[0]
