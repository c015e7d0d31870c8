"""The shipped files are also the golden files of the detector format: their marks must not change."""

import json
from pathlib import Path

import numpy as np
import pytest

import hipjax as hj
from hipjax.detection.shipped import DETECTOR_FILES
from tests.detection.phantoms import make_film

EXPECTED = json.loads((Path(__file__).parents[1] / "golden/detectors-v1.json").read_text())


@pytest.mark.parametrize("name", DETECTOR_FILES)
def test_shipped_detector_gives_recorded_mark(name):
    mark = hj.detect(hj.pretrained(name), make_film()[0], spacing=EXPECTED[name]["spacing"]).iloc[0]
    np.testing.assert_allclose(mark[list(EXPECTED[name])].to_numpy(float), list(EXPECTED[name].values()), atol=0.11)
    assert DETECTOR_FILES[name].stat().st_size < 15e6
