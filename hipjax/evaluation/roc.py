"""Metrics of a ROC curve. A higher score favours the positive class."""

import numpy as np
from jaxtyping import Bool, Float

Truth = Bool[np.ndarray, " images"]
Scores = Float[np.ndarray, " images"]


def compute_auc(truth: Truth, scores: Scores, weights: Float[np.ndarray, "draws images"] | None = None) -> np.ndarray:
    """Return the empirical Az, with ties counting half.

    With `weights`, return one Az per row of weights, which is NaN if a class has zero weight.
    """
    rows = np.ones((1, len(scores))) if weights is None else weights
    order = np.argsort(scores[~truth])
    negative_scores, positive_scores = scores[~truth][order], scores[truth]
    cumulative_counts = np.pad(np.cumsum(rows[:, ~truth][:, order], axis=1), [(0, 0), (1, 0)])
    lower_negative_count = (
        cumulative_counts[:, negative_scores.searchsorted(positive_scores, "left")]
        + cumulative_counts[:, negative_scores.searchsorted(positive_scores, "right")]
    ) / 2
    with np.errstate(invalid="ignore"):
        areas = (rows[:, truth] * lower_negative_count).sum(1) / (rows[:, truth].sum(1) * cumulative_counts[:, -1])
    return areas[0] if weights is None else areas


def find_threshold(truth: Truth, scores: Scores, sensitivity: float) -> float:
    """Return the highest threshold that at least the fraction `sensitivity` of the positive scores reach."""
    positive_scores = np.sort(scores[truth])[::-1]
    return float(positive_scores[int(np.ceil(sensitivity * len(positive_scores) - 1e-9)) - 1])


def compute_false_positive_fraction(truth: Truth, scores: Scores, sensitivity: float) -> float:
    """Return the fraction of the negative scores that reach the threshold for `sensitivity`."""
    return float(np.mean(scores[~truth] >= find_threshold(truth, scores, sensitivity)))


def compute_calibration_error(truth: Truth, probabilities: Scores, bin_count: int = 10) -> float:
    """Return the mean gap between probability and frequency, over bins of equal width weighted by their counts."""
    bin_indices = np.minimum((probabilities * bin_count).astype(int), bin_count - 1)
    return float(np.abs(np.bincount(bin_indices, probabilities - truth)).sum() / len(truth))
