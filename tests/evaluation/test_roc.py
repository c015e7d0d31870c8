import numpy as np
import pytest
from sklearn import metrics

from hipjax.evaluation import roc


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(150) < 0.4
    scores, weights = np.round(rng.normal(truth) * 2), rng.integers(0, 3, (2, 150)).astype(float)
    assert roc.compute_auc(truth, scores) == pytest.approx(metrics.roc_auc_score(truth, scores))
    expected = [metrics.roc_auc_score(truth, scores, sample_weight=row) for row in weights]
    np.testing.assert_allclose(roc.compute_auc(truth, scores, weights), expected)
    false_fractions, true_fractions, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    for sensitivity in (1.0, 0.95):
        assert roc.compute_false_positive_fraction(truth, scores, sensitivity) == pytest.approx(
            false_fractions[true_fractions >= sensitivity].min()
        )


def test_calibration_error_matches_manual_calculation():
    truth = np.array([True, False, True, True])
    assert roc.compute_calibration_error(truth, np.array([0.25, 0.25, 1.0, 0.9])) == pytest.approx(
        (2 * 0.25 + 2 * 0.05) / 4
    )
