"""From class scores to log-odds and probabilities (Platt scaling)."""

import dataclasses
from typing import Self, override

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize, special

from hipjax.classification.classes import ClassIndices, Scores

Decisions = Float[np.ndarray, " images *classes"]

_MIN_SLOPE = 1e-3  # per standard deviation of the scores; preserves the ranking even if they are uninformative


def compute_log_odds(logits: Scores) -> Decisions:
    """Return the log-odds of class 1 or, for more than two classes, of each class against all the others."""
    if logits.shape[1] == 2:
        return logits[:, 1] - logits[:, 0]
    return logits - np.stack([special.logsumexp(np.delete(logits, k, 1), 1) for k in range(logits.shape[1])], 1)


def invert_log_odds(decisions: Decisions) -> Scores:
    """Return the log-probabilities whose `compute_log_odds` is `decisions`."""
    return special.log_expit(decisions if decisions.ndim == 2 else np.outer(decisions, [-1, 1]))


@dataclasses.dataclass(frozen=True)
class Calibration:
    """`logits = slope · scores + offsets`. Decisions are the calibrated log-odds."""

    slope: float
    offsets: Float[np.ndarray, " classes"]

    @staticmethod
    def weigh_smoothing(scores: Scores, is_true: Bool[np.ndarray, "images classes"]) -> Scores | float:
        """Return the factor on the label smoothing that each image gives each wrong class."""
        return 1.0

    @classmethod
    def fit(cls, scores: Scores, class_indices: ClassIndices) -> Self:
        """Minimise the cross-entropy of held-out `scores`."""
        class_count = scores.shape[1]
        relative = scores - scores.mean(1, keepdims=True)
        score_mean = relative.mean(0)
        score_std = (relative - score_mean).std() or 1.0
        standardised = (relative - score_mean) / score_std
        # Platt's label smoothing keeps the slope finite when the classes are separable.
        is_true = class_indices[:, None] == np.arange(class_count)
        smoothing = 1 / (np.bincount(class_indices)[class_indices, None] + 2) / (class_count - 1)
        targets = smoothing * cls.weigh_smoothing(scores, is_true) * ~is_true
        targets[is_true] = 1 - targets.sum(1)

        def compute_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            log_probabilities = special.log_softmax(values[0] * standardised + values[1:], axis=1)
            errors = np.exp(log_probabilities) - targets
            return -(targets * log_probabilities).sum(), np.r_[(errors * standardised).sum(), errors.sum(0)]

        start, bounds = np.r_[1.0, np.zeros(class_count)], [(_MIN_SLOPE, None)] + [(None, None)] * class_count
        optimum = optimize.minimize(compute_loss, start, jac=True, bounds=bounds, tol=1e-12).x
        slope = optimum[0] / score_std
        return cls(slope, optimum[1:] - slope * score_mean)

    def with_prior_shift(self, prior_shift: Float[np.ndarray, " classes"]) -> Calibration:
        """Return the calibration for other class priors."""
        return Calibration(self.slope, self.offsets + prior_shift)

    @property
    def decision_slope(self) -> float:
        """The derivative of a decision with respect to a difference of scores."""
        return self.slope

    def compute_logits(self, scores: Scores) -> Scores:
        return self.slope * scores + self.offsets

    def compute_decisions(self, scores: Scores) -> Decisions:
        return compute_log_odds(self.compute_logits(scores))

    def compute_probabilities(self, decisions: Decisions) -> Scores:
        return special.softmax(invert_log_odds(decisions), axis=1)


class LikelihoodCalibration(Calibration):
    """For scores that are log-likelihoods. Decisions are log-likelihood ratios, until a prior shift is applied."""

    @staticmethod
    @override
    def weigh_smoothing(scores: Scores, is_true: Bool[np.ndarray, "images classes"]) -> Scores:
        """Bound each image's penalty on the slope by that of a small margin.

        The penalty of label smoothing is proportional to the margin, and margins of log-likelihood span orders of
        magnitude. Unweighted, the largest would force the slope so low that the others give probabilities near 0.5.
        """
        margins = np.abs(scores[is_true][:, None] - scores)
        nearest = np.where(is_true, np.inf, margins).min(1)
        small_margin = min(np.quantile(nearest[members], 0.25) for members in is_true.T)
        return np.divide(small_margin, margins, out=np.ones_like(margins), where=margins > small_margin)

    @property
    @override
    def decision_slope(self) -> float:
        return 1.0

    @override
    def compute_decisions(self, scores: Scores) -> Decisions:
        return compute_log_odds(scores)

    @override
    def compute_probabilities(self, decisions: Decisions) -> Scores:
        return special.softmax(self.compute_logits(invert_log_odds(decisions)), axis=1)
