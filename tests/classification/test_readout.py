import numpy as np
import pytest
from scipy import special
from sklearn.kernel_ridge import KernelRidge

from hipjax.classification.calibration import Calibration, LikelihoodCalibration
from hipjax.classification.rules import readout


def test_held_out_scores_equal_refitting_without_the_case(monkeypatch):
    monkeypatch.setattr(readout, "_PENALTIES", [0.5])
    rng = np.random.default_rng(0)
    features, class_indices, cases = rng.normal(size=(30, 2, 12)), np.arange(30) % 3, np.arange(30) * 7 % 30 // 4
    monkeypatch.setattr(readout, "_BLOCK_SIZE", 7)
    fitted, held_out = readout.fit_readout([features], np.ones(12), np.split(features, 3), class_indices, cases, seed=0)
    oracle = KernelRidge(0.5, kernel="rbf", gamma=1 / (4 * features.var((0, 1)).sum()))

    def compute_expected(train, test):
        oracle.fit(features[train].reshape(-1, 12), np.repeat(np.eye(3)[class_indices[train]] - 1 / 3, 2, axis=0))
        return oracle.predict(features[test].reshape(-1, 12)).reshape(-1, 2, 3).mean(1)

    np.testing.assert_allclose(fitted(features), compute_expected(cases >= 0, cases >= 0), atol=1e-4)
    for case in np.unique(cases):
        np.testing.assert_allclose(held_out[cases == case], compute_expected(cases != case, cases == case), atol=1e-4)


@pytest.mark.parametrize("calibration_type", [Calibration, LikelihoodCalibration])
def test_calibration_recovers_known_probabilities(calibration_type):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3)) * 1.5
    class_indices = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    scores = 900 * logits + [1e5, 2e5, 1.5e5]
    calibration = calibration_type.fit(scores, class_indices)
    probabilities = calibration.compute_probabilities(calibration.compute_decisions(scores))
    np.testing.assert_allclose(probabilities, special.softmax(logits, 1), atol=0.03)


def test_likelihood_calibration_is_confident_when_margins_span_orders_of_magnitude():
    class_indices = np.arange(60) % 2
    scores = np.eye(2)[class_indices] * np.geomspace(10, 1e5, 60)[:, None]
    calibration = LikelihoodCalibration.fit(scores, class_indices)
    probabilities = calibration.compute_probabilities(calibration.compute_decisions(scores))[
        np.arange(60), class_indices
    ]
    assert np.median(probabilities) > 0.95


def test_held_out_residuals_of_a_case_with_more_rows_than_landmarks():
    rng = np.random.default_rng(0)
    design, residuals, shrinkage = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), np.array([0.01, 0.02, 0.005])
    expected = np.linalg.inv(np.eye(20) - design @ np.diag(shrinkage) @ design.T) @ residuals
    np.testing.assert_allclose(readout._compute_held_out_residuals(design, shrinkage, residuals), expected)
