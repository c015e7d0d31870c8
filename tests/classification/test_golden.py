"""Classifier files of format version 1 must keep their results."""

import json
from pathlib import Path

import numpy as np
import pytest

import hipjax as hj

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "classifiers-v1.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_classifier_keeps_its_results_also_when_saved_again(name, tmp_path):
    hj.load(GOLDEN / f"{name}-v1.hip").save(tmp_path / "copy.hip")
    for path in GOLDEN / f"{name}-v1.hip", tmp_path / "copy.hip":
        table = hj.load(path).assess([np.load(GOLDEN / "image.npy")])
        assert table.filter(EXPECTED[name]).iloc[0].to_dict() == pytest.approx(EXPECTED[name], rel=2e-3)


def test_stored_classifier_with_geometry_and_tile_references_keeps_its_results():
    classifier, square = hj.load(GOLDEN / "ratio-tiles-v1.hip"), np.load(GOLDEN / "square.npy")
    table = classifier.assess([square, square[:12, :20]])
    expected = json.loads((GOLDEN / "ratio-tiles-v1.json").read_text())
    np.testing.assert_allclose(table[["p_mass", "novelty"]], expected, rtol=2e-3)
    with pytest.raises(ValueError, match="resolution may differ"):
        classifier.predict([np.kron(square, np.ones((2, 2)))])
