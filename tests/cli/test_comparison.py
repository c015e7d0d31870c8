from pathlib import Path

import pandas as pd
import pytest

import hipjax as hj
from tests.detection.phantoms import fit_tiny_detector, make_film_set


@pytest.mark.xdist_group("classifier")
def test_classifiers_are_compared_by_az(hipjax):
    output, error = hipjax(
        "compare rois --model tiny --model hmt --rule likelihood_ratio --splits 1 --max-iterations 4"
    )
    assert error == 0
    assert all(word in output for word in ("az", "fpf_at_100", "fpf_at_95", "tiny", "hmt"))
    assert list(pd.read_csv("comparison/summary.csv").model) == ["tiny", "hmt"]
    assert Path("comparison/report.html").exists()


@pytest.mark.xdist_group("classifier")
def test_a_users_graph_is_compared_by_likelihood_and_resumed_until_it_is_edited(hipjax):
    def run(source):
        Path("variants.py").write_text(f"from tests.variants import GRAPHS as _all, TINY as _tiny\nmine = {source}")
        line = "compare rois/mass --model hmt --model variants.py --splits 1 --max-iterations 2 --resume"
        assert hipjax(line)[1] == 0
        return pd.read_csv("comparison/summary.csv", index_col="model")

    first, second = run("_all['hmt']"), run("_tiny")
    assert first.bits_per_pixel["mine"] == first.bits_per_pixel["hmt"] != second.bits_per_pixel["mine"]
    assert second.fit_seconds["hmt"] == first.fit_seconds["hmt"]


@pytest.mark.xdist_group("classifier")
def test_a_table_without_labels_compares_densities_by_patient(hipjax):
    pd.read_csv("rois/labels.csv").drop(columns="label").to_csv("rois/summary.csv", index=False)
    assert "is also an input" in hipjax("compare rois/summary.csv -o rois --overwrite")[1]
    output, error = hipjax("compare rois/summary.csv --model hmt --splits 1 --max-iterations 1")
    assert error == 0
    assert all(text in output for text in ("bits_per_pixel", "by patient"))


@pytest.mark.xdist_group("detector")
def test_a_film_set_trains_and_compares_detectors(hipjax):
    films = make_film_set(4, seed=100)
    paths = [f"{index}.png" for index in range(len(films))]
    for path, image in zip(paths, films.images, strict=True):
        hj.write_image(Path("films", path), image)
    films.table.drop(columns="film").assign(path=paths, patient=films.groups).to_csv("films/findings.csv", index=False)
    fit_tiny_detector().save("start.hip")
    assert hipjax("fit films -o tuned.hip --init start.hip --steps 1 --spacing 1")[1] == 0
    assert hj.load("tuned.hip").steps == 1
    assert hipjax("compare films --model start.hip --spacing 1")[1] == 0
    expected = hj.compute_froc(fit_tiny_detector(), films).get_sensitivity(1.0)
    assert pd.read_csv("comparison/summary.csv", index_col="model").sensitivity_at_1["start"] == expected
