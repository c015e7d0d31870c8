"""Comparisons of whole-film detectors."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from hipjax.data.images import SpacedImages
from tests.detection.phantoms import fit_tiny_detector, make_film_set, make_tiny_detector

pytestmark = pytest.mark.xdist_group("detector")

FILMS = make_film_set(10, seed=100)


def test_fitted_detectors_are_tested_on_every_film(tmp_path):
    images = SpacedImages([np.zeros_like(FILMS.images[0]), *FILMS.images[1:]], FILMS.images.spacings)
    films, detector = dataclasses.replace(FILMS, images=images), fit_tiny_detector()
    result = hj.compare({"first": detector, "second": detector}, films, resume=tmp_path / "trials")
    expected = hj.compute_froc(detector, films)
    for rate in (0.5, 1, 2):
        actual = result.summary.loc["first", [f"sensitivity_at_{rate}{suffix}" for suffix in ("", "_low", "_high")]]
        np.testing.assert_allclose(actual, [expected.get_sensitivity(rate), *expected.compute_interval(rate)])
    assert (result.differences[["sensitivity_at_1_difference", "low", "high"]] == 0).all(axis=None)
    assert set(result.predictions.patient) == set(films.groups)
    assert "only tested: first, second" in repr(result)
    result.save(tmp_path)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == 1

    resumed = hj.compare({"first": detector}, films, resume=tmp_path / "trials")
    pd.testing.assert_frame_equal(resumed.trials, result.trials[:1])
    moved = dataclasses.replace(films, table=films.table.assign(top=0, bottom=1))
    assert hj.compare({"first": detector}, moved, resume=tmp_path / "trials").summary.sensitivity_at_1.item() == 0


def test_an_unfitted_detector_is_trained_on_the_other_patients():
    detector = make_tiny_detector()
    result = hj.compare({"new": detector}, FILMS)
    is_tested = np.isin(FILMS.groups, result.predictions.patient)
    assert is_tested.sum() == 2
    assert "too narrow" in repr(result)
    expected = make_tiny_detector().fit(FILMS[~is_tested]).predict(FILMS[is_tested])
    np.testing.assert_allclose(result.predictions.score, expected.score, rtol=1e-5)
    assert not hasattr(detector, "trained_")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (hj.HIPClassifier(), {}, "must be a LesionDetector or a fitted region classifier"),
        (hj.LesionDetector(), {"test": FILMS[:2]}, "identical image"),
        (hj.LesionDetector(), {"test": FILMS.images}, "test must be one too"),
        (hj.LesionDetector(), {"positive": "cyst"}, "not 'cyst'"),
    ],
)
def test_an_unsound_comparison_is_refused(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hj.compare({"model": model}, FILMS, **options)
