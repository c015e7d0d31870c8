"""The methods of a classifier that has a density of its training regions: novelty, abstention and label maps."""

from typing import override

import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from hipjax.classification.base import RegionClassifier
from hipjax.classification.candidates import Candidates, Centres, Images, Spacing
from hipjax.classification.novelty import NoveltyModel
from hipjax.classification.regions import Regions
from hipjax.classification.training_data import TrainingData
from hipjax.data.images import ImageLike
from hipjax.model.model import Model


class DensityClassifier(RegionClassifier):
    """A `RegionClassifier` that also recognises unfamiliar images."""

    @override
    def _fit_novelty_model(self, data: TrainingData) -> NoveltyModel:
        return NoveltyModel.fit(data)

    def _get_novelty_model(self) -> NoveltyModel:
        novelty_model = self.get_predictor().novelty_model
        assert novelty_model is not None
        return novelty_model

    def _make_regions(self, images: Images, centres: Centres, spacing: Spacing) -> Regions:
        return self.get_predictor().make_regions(Candidates.from_arguments(images, centres, spacing))

    def novelty(self, images: Images, centres: Centres = None, spacing: Spacing = None) -> Float[np.ndarray, " images"]:
        """Return the Mahalanobis distance of each image's per-level log-likelihoods from the training images'."""
        return self._get_novelty_model().compute_novelty(self._make_regions(images, centres, spacing))

    @property
    def novelty_threshold_(self) -> float:
        """The `novelty` that `novel_share` of the held-out training images exceed."""
        return self._get_novelty_model().compute_threshold(self.get_predictor().novel_share)

    def is_novel(self, images: Images, centres: Centres = None, spacing: Spacing = None) -> Bool[np.ndarray, " images"]:
        """Return whether each image's `novelty` exceeds `novelty_threshold_`."""
        return self.novelty(images, centres, spacing) > self.novelty_threshold_

    @override
    def assess(
        self, images: Images, centres: Centres = None, spacing: Spacing = None, min_probability: float = 0.0
    ) -> pd.DataFrame:
        """Classify, and abstain where the result is unreliable.

        Args:
            images, centres, spacing: See the class.
            min_probability: Abstain if no class has at least this probability.

        Returns:
            A row per image: `prediction`, a probability `p_<class>` for each class, `novelty`, `novel` and `abstain`.
            The classifier abstains on every novel image. Where it abstains, `prediction` is None.
        """
        return self.get_predictor().assess(images, centres, spacing, min_probability)

    def label_maps(
        self, image: ImageLike, centres: Centres = None, spacing: Spacing = None
    ) -> list[dict[str, Float[Array, "y x size"]]]:
        """Return `Model.posterior` of one image's region: an unsupervised segmentation."""
        regions = self.get_predictor().make_regions(Candidates.from_image(image, centres, spacing))
        return self._get_novelty_model().model.posterior(regions[0], regions.locate_centre(regions.read_candidate(0)))

    @override
    def get_densities(self) -> dict[str, Model]:
        fitted = self.get_predictor().fitted_rule
        if models := fitted.rule.get_class_densities(fitted.parameters):
            return dict(zip(map(str, self.classes_), models, strict=True))
        return {"all": self._get_novelty_model().model}
