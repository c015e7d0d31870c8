"""The paper's rule: a density per class, trained separately."""

import dataclasses
from typing import override

import numpy as np

from hipjax._utils.container import Contents
from hipjax.classification.calibration import LikelihoodCalibration
from hipjax.classification.classes import Scores
from hipjax.classification.regions import Regions
from hipjax.classification.rules.base import Evidence, Rule, join_contents, split_contents
from hipjax.classification.training_data import TrainingData
from hipjax.classification.view import WholeImageView
from hipjax.model import presets
from hipjax.model.graph import Graph
from hipjax.model.model import Model
from hipjax.model.scoring import score


@dataclasses.dataclass(frozen=True)
class LikelihoodRatioRule(Rule[list[Model]], kind="likelihood_ratio"):
    """Scores a whole image by its log-likelihood under each class's density."""

    view_type = WholeImageView
    calibration_type = LikelihoodCalibration

    @override
    def fit(self, data: TrainingData) -> tuple[list[Model], None]:
        return [data.fit_density(regions) for regions in data.split_by_class()], None

    @override
    def compute_scores(self, parameters: list[Model], regions: Regions) -> Scores:
        centres = regions.get_zone_centres(parameters[0].graph)
        return np.stack([score(model, regions, centres=centres, progress=regions.progress) for model in parameters], 1)

    @override
    def compute_evidence(self, parameters: list[Model], regions: Regions) -> Evidence:
        """Distribute each tree's log-likelihood over its block."""
        region, centre = regions[0], regions.locate_centre(regions.read_candidate(0))
        return np.stack([model.log_prob_map(region, centre) for model in parameters])

    @override
    def make_default_graph(self) -> Graph:
        return presets.hip()

    @override
    def get_class_densities(self, parameters: list[Model]) -> list[Model]:
        return parameters

    @override
    def to_contents(self, parameters: list[Model]) -> Contents:
        return join_contents([model.to_contents() for model in parameters], {})

    @override
    def from_contents(self, contents: Contents) -> list[Model]:
        return [Model.from_contents(part) for part in split_contents(contents)]
