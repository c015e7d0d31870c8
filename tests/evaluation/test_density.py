"""Comparisons without labels."""

import numpy as np
import pandas as pd
import pydicom
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

import hipjax as hj
from hipjax.evaluation.figures.code_lengths import compute_band_bits
from tests.variants import GRAPHS, TINY, random_model

pytestmark = pytest.mark.xdist_group("classifier")

DATA = hj.phantoms.dataset(6, (48, 48))
PATCHES = hj.phantoms.dataset(6, (2, 2))
MODELS = {"hip": TINY, "hmt": GRAPHS["hmt"]}
OPTIONS = {"groups": DATA.groups, "splits": 2, "fit_options": {"max_iterations": 4}}
GAUSSIANS = {name: GaussianMixture(covariance_type=name) for name in ("diag", "spherical")}


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("trials")


@pytest.fixture(scope="module")
def result(cache_directory):
    return hj.compare(MODELS, DATA.images, resume=cache_directory, **OPTIONS)


def test_results_equal_a_direct_fit_on_the_other_patients(result):
    rows = result.predictions.query("model == 'hip' and split == 'split0'")
    is_held_out = np.isin(DATA.groups, rows.patient)
    assert list(rows.image) == list(np.flatnonzero(is_held_out))
    train = DATA[~is_held_out].images
    model, report = hj.fit(TINY, train, max_iterations=4, warn=False)
    np.testing.assert_allclose(rows.bits_per_pixel, hj.bits_per_pixel(model, DATA[is_held_out].images), rtol=1e-5)
    np.testing.assert_allclose(result.objectives["hip"], report.objective)
    np.testing.assert_allclose(hj.score(result.models["hip"], train), hj.score(model, train))
    trial = result.trials.iloc[0]
    assert (trial.parameters, trial.mdl_cost) == pytest.approx((model.parameter_count(), hj.mdl_cost(model, train)))


def test_each_image_is_held_out_once_and_levels_sum_to_the_total(result):
    assert sorted(result.predictions.query("model == 'hmt'").image) == list(range(12))
    totals = result.levels.groupby("model")[["bits_per_pixel", "parameters"]].sum()
    np.testing.assert_allclose(totals, result.summary[totals.columns])
    assert result.best == result.summary.bits_per_pixel.idxmin()


def test_a_resumed_comparison_restores_the_models(result, cache_directory):
    resumed = hj.compare(MODELS, DATA.images, resume=cache_directory, **OPTIONS)
    pd.testing.assert_frame_equal(resumed.trials, result.trials)  # equal times: nothing was run again
    pd.testing.assert_frame_equal(resumed.levels, result.levels)
    assert resumed.models["hmt"].to_contents().compute_digest() == result.models["hmt"].to_contents().compute_digest()


def test_the_report_has_every_table_and_figure(result, tmp_path):
    result.save(tmp_path)
    assert {path.stem for path in tmp_path.iterdir()} == {
        "summary",
        "differences",
        "trials",
        "predictions",
        "levels",
        "report",
    }
    np.testing.assert_allclose(pd.read_csv(tmp_path / "summary.csv").bits_per_pixel, result.summary.bits_per_pixel)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [page.count(tag) for tag in ("<table>", "<img", "<svg")] == [3, 2, 2]
    assert f"{result.summary.bits_per_pixel['hmt']:.3f}" in result._repr_html_()


def test_a_training_function_and_an_estimator_match_the_bare_graph(result):
    models = {
        "function": lambda images: hj.fit(TINY, images, max_iterations=4, warn=False),
        "estimator": hj.HIPDensity(TINY, max_iterations=4),
        "search": GridSearchCV(hj.HIPDensity(TINY), {"max_iterations": [4]}, cv=GroupKFold(2)),
    }
    summary = hj.compare(models, DATA, density=True, splits=2).summary
    np.testing.assert_allclose(summary.bits_per_pixel, result.summary.bits_per_pixel["hip"])


def test_the_interval_is_the_paired_t_interval_over_patients():
    result = hj.compare(GAUSSIANS, PATCHES, density=True)
    means = result.predictions.pivot_table("bits_per_pixel", "patient", "model")
    expected = stats.ttest_rel(means.diag, means.spherical).confidence_interval()
    low, high = result.differences.iloc[0][["low", "high"]]
    assert (low + high) / 2 == pytest.approx(np.mean(expected))
    assert high - low == pytest.approx(expected.high - expected.low, rel=0.05)


def test_white_noise_costs_its_entropy():
    train, test = np.random.default_rng(0).normal(100, 8, (2, 200, 1, 20)).round()
    result = hj.compare(GAUSSIANS, list(train), test=list(test))
    assert result.summary.bits_per_pixel["spherical"] == pytest.approx(stats.norm(0, 8).entropy() / np.log(2), abs=0.05)


def test_dicom_files_are_split_by_their_patient_id(tmp_path):
    paths = [tmp_path / f"{index}.dcm" for index in range(len(PATCHES))]
    for index, (path, image) in enumerate(zip(paths, PATCHES.images, strict=True)):
        file = pydicom.Dataset()
        file.SOPClassUID, file.PatientID = pydicom.uid.SecondaryCaptureImageStorage, f"Doe{index // 4}"
        file.set_pixel_data(image, "MONOCHROME2", 12)
        file.save_as(path, enforce_file_format=True)
    predictions = hj.compare(GAUSSIANS, paths).predictions
    assert set(predictions.groupby(predictions.image // 4).split.nunique()) == {1}
    assert "Doe" not in predictions.to_csv()


def test_grey_files_saved_as_colour_give_the_same_result(tmp_path):
    grey = [(image // 16).astype(np.uint8) for image in PATCHES.images]
    paths = [tmp_path / f"{index}.png" for index in range(len(grey))]
    for path, image in zip(paths, grey, strict=True):
        hj.write_image(path, np.dstack([image] * 3))
    actual, expected = (hj.compare(GAUSSIANS, images).summary.bits_per_pixel for images in (paths, grey))
    pd.testing.assert_series_equal(actual, expected)
    with pytest.raises(ValueError, match="identical image"):
        hj.compare(GAUSSIANS, paths, test=grey[:1])


def test_frequency_bands_are_cut_where_all_models_have_a_boundary():
    rows = [
        ("a", 0.75, 4.0),
        ("a", 0.1875, 2.0),
        ("a", 0.0625, 1.0),
        ("b", 0.9375, 5.5),
        ("b", 0.0625, 1.25),
        ("b", 0, 0),
    ]
    table = compute_band_bits(pd.DataFrame(rows, columns=["model", "share", "bits_per_pixel"]))
    assert table.to_dict("list") == {"a": [6.0, 1.0], "b": [5.5, 1.25]}


@pytest.mark.parametrize(
    ("models", "images", "options", "message"),
    [
        (MODELS, [DATA.images[0], DATA.images[0].T], {}, "at least 2 distinct images"),
        (MODELS, DATA.images, {"test": [DATA.images[3][::-1]]}, "identical image"),
        (MODELS, DATA.images, {"positive": "mass"}, "applies to classifiers"),
        (MODELS, [], {}, "empty"),
        ({"trained": random_model(TINY)}, DATA.images, {}, "trained already"),
        ({"pipeline": make_pipeline(GaussianMixture())}, DATA.images, {}, "Jacobian"),
        ({"name": "hip"}, DATA.images, {}, "must be a Graph"),
        (GAUSSIANS | {"none": None}, DATA, {}, "must be a Graph or a scikit-learn classifier"),
    ],
)
def test_an_unsound_comparison_is_refused(models, images, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hj.compare(models, images, **options)
