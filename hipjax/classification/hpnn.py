"""The classifier built on the hierarchical pyramid neural network."""

from collections.abc import Hashable, Iterable
from typing import Self, override

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from hipjax._utils.paths import PathLike
from hipjax.classification.base import RegionClassifier
from hipjax.classification.candidates import Candidates, Centres, Images, Spacing
from hipjax.classification.classes import Prevalence
from hipjax.classification.fine_tuning import load_initial_predictor
from hipjax.classification.predictor import Predictor
from hipjax.classification.rules.ensembles import SpeckEnsemble
from hipjax.classification.rules.networks import NetworkRule
from hipjax.data.images import ImageLike
from hipjax.hpnn import specks


class HPNNClassifier(RegionClassifier):
    """Classify regions with a hierarchical pyramid neural network. It has `HIPClassifier`'s interface, less novelty.

    Args:
        direction: "fine_to_coarse" for masses, "coarse_to_fine" for calcifications, or "combined".
        paper: Use the papers' form: one network of per-pixel tanh units on their inputs, with no augmentation.
        levels: The number of pyramid levels, up to 5. The default is 4, or 3 for "coarse_to_fine".
        width: The number of hidden units at the finest level, up to 256. The default is 12.
        steps: The number of optimiser steps per network. The default depends on the direction and the training set.
        members: The number of networks in the ensemble, up to 64. The default is 4.
        cluster: The number of separate specks that make a cluster, for "coarse_to_fine".
        init: The path of a saved `HPNNClassifier` to fine-tune. The path is not saved.
        normalisation, spacing, prevalence, positive, seed, progress: As for `HIPClassifier`.

    Raises:
        ValueError: As for `HIPClassifier`, and if `init` has other classes or another direction.

    Example:
        >>> import hipjax as hj
        >>> data = hj.phantoms.dataset(4, (32, 32))
        >>> classifier = hj.HPNNClassifier(paper=True, levels=2, width=2, steps=2).fit(data.images, data.labels)
        >>> classifier.predict_proba(data.images).shape
        (8, 2)
    """

    _kind = "hpnn-classifier"

    def __init__(
        self,
        direction: str = "fine_to_coarse",
        *,
        paper: bool = False,
        levels: int | None = None,
        width: int | None = None,
        steps: int | None = None,
        members: int | None = None,
        cluster: int = 3,
        init: PathLike | None = None,
        normalisation: str | None = None,
        spacing: float | None = None,
        prevalence: Prevalence = None,
        positive: Hashable = None,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.direction = direction
        self.paper = paper
        self.levels = levels
        self.width = width
        self.steps = steps
        self.members = members
        self.cluster = cluster
        self.init = init
        self.normalisation = normalisation
        self.spacing = spacing
        self.prevalence = prevalence
        self.positive = positive
        self.seed = seed
        self.progress = progress

    @override
    def _make_rule(self) -> NetworkRule:
        return NetworkRule(self.direction, self.paper, self.levels, self.width, self.steps, self.members, self.cluster)

    @override
    def _load_initial_predictor(self) -> Predictor | None:
        return load_initial_predictor(self.init, self._kind, {"direction": self.direction, "paper": self.paper})

    @override
    def fit(
        self,
        images: Images,
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        centres: Centres = None,
        spacing: Spacing = None,
        points: Iterable[ArrayLike | None] | None = None,
        masks: Iterable[ImageLike | None] | None = None,
    ) -> Self:
        """Train and calibrate. "coarse_to_fine" needs only the labels, but also learns from `points` and `masks`.

        Args:
            images, labels, groups, centres, spacing: As for `HIPClassifier.fit`.
            points: For each image, the (row, column) of single specks, or None.
            masks: For each image, a mask of where its cluster lies, or None.

        Returns:
            This classifier.
        """
        annotations = {name: list(x) for name, x in {"points": points, "masks": masks}.items() if x is not None}
        return self._fit(Candidates.from_arguments(images, centres, spacing), labels, groups, annotations)

    def probability_map(
        self, image: ImageLike, spacing: Spacing = None, centres: Centres = None
    ) -> Float[np.ndarray, "rows cols"]:
        """Return the probability of a speck at each pixel of one image's window. Only "coarse_to_fine" has one."""
        predictor = self.get_predictor()
        ensemble = predictor.fitted_rule.parameters
        if not isinstance(ensemble, SpeckEnsemble):
            raise ValueError("only 'coarse_to_fine' makes a probability map; see evidence_map")
        (logits,) = ensemble.iterate_logit_maps(predictor.make_regions(Candidates.from_image(image, centres, spacing)))
        return special.expit(logits)

    def count_regions(
        self, image: ImageLike, threshold: float = 0.5, spacing: Spacing = None, centres: Centres = None
    ) -> int:
        """Return the number of connected regions of `probability_map` at or above `threshold`."""
        return specks.count_regions(self.probability_map(image, spacing, centres), threshold)

    @override
    def compute_model_statistics(
        self, images: Images, labels: ArrayLike, centres: Centres = None, spacing: Spacing = None
    ) -> dict[str, float]:
        return {"parameters": self.get_predictor().fitted_rule.parameters.count_parameters()}
