"""A trained classifier as an immutable value. It does not import scikit-learn, which is slow to import."""

import dataclasses
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from hipjax.classification.calibration import Calibration, Decisions
from hipjax.classification.candidates import Candidates, Centres, Images, Spacing
from hipjax.classification.classes import Prevalence, Scores, compute_prior_shift, find_positive_index
from hipjax.classification.novelty import NoveltyModel
from hipjax.classification.regions import Regions
from hipjax.classification.resampling import resample_image
from hipjax.classification.rules.base import FittedRule
from hipjax.classification.view import Region, View
from hipjax.data.images import ImageLike


@dataclasses.dataclass(frozen=True)
class PredictionOptions:
    """The parameters of a classifier that can change after `fit`."""

    spacing: float | None = None
    prevalence: Prevalence = None
    positive: Hashable = None
    novel_share: float = 0.05
    progress: bool = True

    def __post_init__(self) -> None:
        if self.spacing is not None and not (isinstance(self.spacing, numbers.Real) and 0 < self.spacing < np.inf):
            raise ValueError(f"spacing must be a positive number of millimetres, got {self.spacing!r}")
        if not 0 < self.novel_share < 1:
            raise ValueError(f"novel_share must lie between 0 and 1, got {self.novel_share!r}")

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        return cls(**{x.name: parameters[x.name] for x in dataclasses.fields(cls) if x.name in parameters})


@dataclasses.dataclass(frozen=True)
class Predictor:
    """The result of a classifier's `fit`. The estimators delegate to it, and their docstrings describe its methods."""

    classes: np.ndarray
    class_shares: Float[np.ndarray, " classes"]
    view: View
    fitted_rule: FittedRule
    calibration: Calibration
    novelty_model: NoveltyModel | None
    positive: Hashable = None
    novel_share: float = PredictionOptions.novel_share
    progress: bool = True

    def with_options(self, options: PredictionOptions) -> Self:
        """Return this predictor, which must be as fitted or stored, with `options` applied."""
        shift = compute_prior_shift(self.classes, self.class_shares, options.prevalence, options.positive)
        return dataclasses.replace(
            self,
            view=dataclasses.replace(self.view, spacing=self.view.spacing or options.spacing),
            calibration=self.calibration if options.prevalence is None else self.calibration.with_prior_shift(shift),
            positive=options.positive,
            novel_share=options.novel_share,
            progress=options.progress,
        )

    def make_regions(self, candidates: Candidates) -> Regions:
        """Return the regions, checked for uncalibrated results."""
        return Regions(self.view, candidates, self.view.check_for_scores, self.progress)

    def make_calibrated_regions(self, candidates: Candidates) -> Regions:
        """Return the regions, checked for calibrated results."""
        return Regions(self.view, candidates, self.view.check_for_probabilities, self.progress)

    def compute_decisions(self, regions: Regions) -> Decisions:
        return self.calibration.compute_decisions(self.fitted_rule.compute_scores(regions, len(self.classes)))

    def compute_probabilities(self, regions: Regions) -> Scores:
        return self.calibration.compute_probabilities(self.compute_decisions(regions))

    def get_assessment_columns(self) -> list[str]:
        novelty_columns = ["novelty", "novel", "abstain"] if self.novelty_model else []
        return ["prediction", *(f"p_{name}" for name in self.classes), *novelty_columns]

    def assess(
        self, images: Images, centres: Centres = None, spacing: Spacing = None, min_probability: float = 0.0
    ) -> pd.DataFrame:
        if not 0 <= min_probability <= 1:
            raise ValueError(f"min_probability must lie between 0 and 1, got {min_probability!r}")
        regions = self.make_calibrated_regions(Candidates.from_arguments(images, centres, spacing))
        probabilities = self.compute_probabilities(regions)
        predictions, novelty_columns = pd.Series(self.classes[probabilities.argmax(1)]), []
        if self.novelty_model:
            novelty = self.novelty_model.compute_novelty(regions)
            is_novel = novelty > self.novelty_model.compute_threshold(self.novel_share)
            abstains = is_novel | (probabilities.max(1) < min_probability)
            predictions = predictions.astype(object).mask(abstains, None)
            novelty_columns = [novelty, is_novel, abstains]
        columns = [predictions, *probabilities.T, *novelty_columns]
        return pd.DataFrame(dict(zip(self.get_assessment_columns(), columns, strict=True)))

    def resample_image(self, image: ImageLike, spacing: Spacing = None) -> Region:
        """Return a whole image at the classifier's spacing."""
        candidate = Candidates.from_image(image, None, spacing).read(0, self.view.spacing)
        self.view.check_spacing(candidate)
        return candidate.image

    def assess_windows(self, windows: Sequence[Region]) -> pd.DataFrame:
        """Return `assess` of windows cut from the result of `resample_image`, each centred on its candidate."""
        if not len(windows):
            return pd.DataFrame(columns=self.get_assessment_columns())
        return self.assess(windows, [np.array(window.shape) // 2 for window in windows], self.view.spacing)

    def compute_evidence_map(self, candidates: Candidates, label: Hashable) -> Float[np.ndarray, "rows cols"]:
        label = self.positive if label is None else label
        try:
            class_index = find_positive_index(self.classes, label)
        except ValueError:
            if label is not None:
                raise
            class_index = 1
        regions = self.make_regions(candidates)
        maps = self.fitted_rule.compute_evidence(regions) * self.calibration.decision_slope
        candidate = regions.read_candidate(0)
        evidence = np.zeros(candidate.image.shape)
        region_evidence = maps[class_index] - np.delete(maps, class_index, 0).mean(0)
        np.add.at(evidence, self.view.index_region(candidate), region_evidence)  # a mirrored window repeats pixels
        zoom = np.divide(candidate.source_shape, evidence.shape)
        return resample_image(evidence, zoom) / zoom.prod()


def resolve_predictor(classifier: object) -> Predictor:
    """Return the predictor of a fitted classifier, or `classifier` itself if it is a predictor."""
    if isinstance(classifier, Predictor):
        return classifier
    if not hasattr(classifier, "get_predictor"):
        raise ValueError(f"expected a classifier, not a {type(classifier).__name__}: fit one on labelled regions")
    return classifier.get_predictor()
