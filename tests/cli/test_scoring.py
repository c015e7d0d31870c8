import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hipjax as hj
from hipjax.cli import score_tables

pytestmark = pytest.mark.xdist_group("classifier")


@pytest.fixture
def density(hipjax):
    assert hipjax("fit rois/mass -o mass.hip --model hmt --max-iterations 2")[1] == 0
    return hj.load("mass.hip")


def test_every_input_has_a_row(hipjax, density, monkeypatch):
    monkeypatch.setattr(score_tables, "_BATCH_ROW_COUNT", 7)
    Path("rois/normal/3.png").write_text("not an image")
    hj.write_image("rois/mass/8.png", np.arange(100, 200, dtype=np.uint8).reshape(10, 10))  # refused by the model
    Path("odd").mkdir()
    Path(os.fsdecode(b"odd/m\xfcller.png")).write_bytes(Path("rois/mass/0.png").read_bytes())
    output, error = hipjax("score mass.hip rois missing.png odd")
    table = pd.read_csv(io.StringIO(output))
    assert "3 images could not be scored" in error
    assert list(table.error.notna()) == [index in (3, 8, 16) for index in range(18)]
    valid = table[:16].dropna(subset="log_prob")
    np.testing.assert_allclose(valid.log_prob, hj.score(density, valid.path))
    assert table.log_prob[17] == pytest.approx(table.log_prob[0])


def test_the_output_replaces_no_input_and_survives_a_failure(hipjax, density, monkeypatch):
    for path in ("rois/labels.csv", "rois/mass/0.png", "mass.hip"):
        assert "is also an input" in hipjax(f"score mass.hip rois -o {path} --overwrite")[1]
    Path("rois/labels.csv").chmod(0o600)
    assert hipjax("score mass.hip rois -o scores.csv")[1] == 0
    assert Path("scores.csv").stat().st_mode & 0o077 == 0
    previous = Path("scores.csv").read_text()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(score_tables, "_score_batch", interrupt)
    assert hipjax("score mass.hip rois -o scores.csv --overwrite")[1] != 0
    assert Path("scores.csv").read_text() == previous


def test_a_classifier_gives_its_probabilities(hipjax):
    assert hipjax("fit rois -o classifier.hip --model tiny --max-iterations 4")[1] == 0
    assert hipjax("score classifier.hip rois/mass rois/normal/1.png -o scores.csv")[1] == 0
    table = pd.read_csv("scores.csv")
    np.testing.assert_allclose(table.p_mass, hj.load("classifier.hip").predict_proba(list(table.path))[:, 0])


def test_novelty_maps_are_written_for_the_images_that_are_scored(hipjax, density):
    Path("rois/mass/0.png").chmod(0o600)
    Path("rois/normal/0.png").write_bytes(Path("rois/mass/0.png").read_bytes())
    command = "score mass.hip rois/mass/0.png missing.png rois/normal/0.png --novelty-maps maps"
    table = pd.read_csv(io.StringIO(hipjax(command)[0]))
    assert table.novelty_map.fillna("").tolist() == ["0-novelty.tif", "", "0-novelty-2.tif"]
    expected = density.compute_novelty_map("rois/mass/0.png")
    np.testing.assert_array_equal(hj.read_image("maps/0-novelty.tif"), expected)
    assert table.novelty_max[0] == pytest.approx(expected.max())
    assert Path("maps/0-novelty.png").stat().st_mode & 0o077 == 0
    assert "maps exists" in hipjax(command)[1]
