"""The classifier built on a HIP graph."""

from collections.abc import Hashable
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from hipjax.classification.candidates import Centres, Images, Spacing
from hipjax.classification.classes import Prevalence
from hipjax.classification.density_classifier import DensityClassifier
from hipjax.classification.predictor import Predictor
from hipjax.classification.regions import Regions
from hipjax.classification.rules.base import Rule
from hipjax.classification.rules.likelihood_ratio import LikelihoodRatioRule
from hipjax.classification.rules.posterior import PosteriorRule
from hipjax.classification.training_data import TrainingData
from hipjax.learning.selection import mdl_cost
from hipjax.model.graph import Graph
from hipjax.model.model import Model

DEFAULT_RULE = "posterior"
_NAMED_RULES: dict[str, Rule] = {"posterior": PosteriorRule(), "likelihood_ratio": LikelihoodRatioRule()}


def _pair_densities(predictor: Predictor, regions: Regions, labels: ArrayLike) -> list[tuple[Model, Regions]]:
    """Pair each density with the regions that it models."""
    assert predictor.novelty_model is not None
    models = predictor.fitted_rule.rule.get_class_densities(predictor.fitted_rule.parameters)
    masks = [np.asarray(labels).astype(str) == str(name) for name in predictor.classes]
    pairs = [(model, regions[mask]) for model, mask in zip(models, masks, strict=False)]
    return pairs or [(predictor.novelty_model.model, regions)]


class HIPClassifier(DensityClassifier):
    """Classify regions with a HIP graph, with calibrated probabilities, a novelty score and evidence maps.

    In every method, `images` are arrays or paths, or a table with the column `image` and, optionally, `row`, `col` and
    `spacing`. `centres` is each candidate's (row, column), by default the middle. `spacing` is the millimetres per
    pixel where the data set or the DICOM header has none.

    Args:
        graph: By default `graphs.for_detection()`, or `graphs.hip()` under the likelihood ratio.
        rule: "posterior" reads one model's label posteriors in rings about the candidate's centre.
            "likelihood_ratio" is the paper's: one model per class, with `decision_function` their log-ratio.
            A `Rule` instance is your own.
        normalisation: "standardise" each region, so that gain and offset have no effect, or "none". The default
            standardises, except under the likelihood ratio.
        spacing: The millimetres per pixel to work at; by default the training images' median. If that was unknown,
            it can be set after `fit`.
        prevalence: The finding's prior probability, or a mapping with each class's. By default the training set's.
            It can be changed after `fit`.
        positive: The label of the finding. Needed unless the other class has a name such as "normal".
        novel_share: The share of ordinary images that `is_novel` flags.
        max_iterations: The maximum number of EM iterations for each model.
        seed: Seeds everything random.
        progress: Show progress bars for work that takes more than a few seconds.

    Raises:
        ValueError: From `fit`, for an invalid parameter. From any method, if an image's centre or resolution is
            ambiguous, as for a whole film without `centres`.

    Example:
        >>> import hipjax as hj
        >>> data, graph = hj.phantoms.dataset(6, (32, 32)), hj.graphs.hip(2, 2, 1, transform=hj.Packet("haar", depth=2))
        >>> classifier = hj.HIPClassifier(graph, "likelihood_ratio", max_iterations=2)
        >>> list(classifier.fit(data.images, data.labels, groups=data.groups).assess(data.images))
        ['prediction', 'p_mass', 'p_normal', 'novelty', 'novel', 'abstain']
    """

    _kind = "hip-classifier"

    def __init__(
        self,
        graph: Graph | None = None,
        rule: str | Rule = DEFAULT_RULE,
        *,
        normalisation: str | None = None,
        spacing: float | None = None,
        prevalence: Prevalence = None,
        positive: Hashable = None,
        novel_share: float = 0.05,
        max_iterations: int = 50,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.graph = graph
        self.rule = rule
        self.normalisation = normalisation
        self.spacing = spacing
        self.prevalence = prevalence
        self.positive = positive
        self.novel_share = novel_share
        self.max_iterations = max_iterations
        self.seed = seed
        self.progress = progress

    @override
    def _make_rule(self) -> Rule:
        if isinstance(self.rule, Rule):
            self.rule.check_value_semantics()
            return self.rule
        if self.rule not in _NAMED_RULES:
            raise ValueError(f"rule must be one of {list(_NAMED_RULES)} or an instance of Rule, got {self.rule!r}")
        return _NAMED_RULES[self.rule]

    @override
    def _fit_statistics(self, predictor: Predictor, data: TrainingData) -> dict[str, float]:
        pairs = _pair_densities(predictor, data.regions, data.classes[data.class_indices])
        costs = [mdl_cost(model, regions, centres=regions.get_zone_centres(model.graph)) for model, regions in pairs]
        return {"mdl_cost": sum(costs)}

    @override
    def compute_model_statistics(
        self, images: Images, labels: ArrayLike, centres: Centres = None, spacing: Spacing = None
    ) -> dict[str, float]:
        pairs = _pair_densities(self.get_predictor(), self._make_regions(images, centres, spacing), labels)
        return {
            "bits_per_pixel": np.concatenate(
                [regions.compute_bits_per_pixel(model) for model, regions in pairs]
            ).mean(),
            "parameters": sum(model.parameter_count() for model, _ in pairs),
            **self.training_statistics_,
        }
