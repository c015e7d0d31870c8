"""The hybrid rule: the posterior rule and the networks, stacked on their held-out scores."""

import dataclasses
from typing import NamedTuple, override

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from hipjax._utils.container import Contents
from hipjax._utils.parts import Settings
from hipjax.classification.calibration import Calibration
from hipjax.classification.classes import ClassIndices, Scores
from hipjax.classification.regions import Regions
from hipjax.classification.rules.base import Evidence, FittedRule, Rule, join_contents, split_contents
from hipjax.classification.rules.networks import NetworkRule
from hipjax.classification.rules.posterior import PosteriorRule
from hipjax.classification.training_data import TrainingData

_UNEVEN_WEIGHT_PENALTY = 10.0  # nats, on the squared deviation of the weights from their mean
_MIN_WEIGHT = 0.02


class Stack(NamedTuple):
    members: list[FittedRule]  # the posterior rule, the networks and, after fine-tuning, the initial posterior rule
    weights: Float[np.ndarray, " members"]


def fit_stacking_weights(held_out: list[Scores], class_indices: ClassIndices) -> Float[np.ndarray, " members"]:
    """Return positive weights on the members' scores, regularised towards equal weights on their calibrated logits."""
    calibrations = [Calibration.fit(scores, class_indices) for scores in held_out]
    logits = np.stack(list(map(Calibration.compute_logits, calibrations, held_out, strict=True)), axis=-1)

    def compute_loss(weights: np.ndarray) -> float:
        log_probabilities = special.log_softmax(logits @ weights, axis=1)[np.arange(len(logits)), class_indices]
        return _UNEVEN_WEIGHT_PENALTY * np.square(weights - weights.mean()).sum() - log_probabilities.sum()

    start, bounds = np.full(len(held_out), 1 / len(held_out)), [(_MIN_WEIGHT, 1)] * len(held_out)
    return optimize.minimize(compute_loss, start, bounds=bounds).x * [x.slope for x in calibrations]


@dataclasses.dataclass(frozen=True)
class HybridRule(Rule[Stack], kind="stack"):
    """Scores a window by a weighted sum of the posterior rule's and the networks' scores."""

    network_rule: NetworkRule = dataclasses.field(default_factory=NetworkRule)

    @override
    def fit(self, data: TrainingData) -> tuple[Stack, Scores]:
        initial = data.initial_parameters.members if isinstance(data.initial_parameters, Stack) else None
        # The networks come first, since they reject more inputs, and do so before any training.
        networks = FittedRule.fit(
            self.network_rule, dataclasses.replace(data, initial_parameters=initial and initial[1].parameters)
        )
        results: list[tuple[FittedRule, Scores]] = [FittedRule.fit(PosteriorRule(), data), networks]
        if initial:
            results.append((initial[0], initial[0].compute_scores(data.regions, len(data.classes))))
        held_out = [scores for _, scores in results]
        weights = fit_stacking_weights(held_out, data.class_indices)
        return Stack([member for member, _ in results], weights), np.stack(held_out, axis=-1) @ weights

    @override
    def compute_scores(self, parameters: Stack, regions: Regions) -> Scores:
        scores = [member.rule.compute_scores(member.parameters, regions) for member in parameters.members]
        return np.stack(scores, axis=-1) @ parameters.weights

    @override
    def compute_evidence(self, parameters: Stack, regions: Regions) -> Evidence:
        return np.stack([member.compute_evidence(regions) for member in parameters.members], -1) @ parameters.weights

    @override
    def get_settings(self) -> Settings:
        """Return no settings: the members store themselves."""
        return {}

    @override
    def to_contents(self, parameters: Stack) -> Contents:
        return join_contents([member.to_contents() for member in parameters.members], {"weights": parameters.weights})

    @override
    def from_contents(self, contents: Contents) -> Stack:
        return Stack([FittedRule.from_contents(part) for part in split_contents(contents)], contents.arrays["weights"])
