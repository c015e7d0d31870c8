import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import hipjax as hj
from tests.variants import GRAPHS, tiny_classifier

pytestmark = pytest.mark.xdist_group("classifier")

DATA = hj.phantoms.dataset(30, (48, 48))


def compute_contrast(images):
    return (images[:, 20:28, 20:28].mean((1, 2)) - images.mean((1, 2)))[:, None]


PEERS = {
    "contrast": make_pipeline(FunctionTransformer(compute_contrast), StandardScaler(), LogisticRegression()),
    "pixels": GaussianNB(),
}


def add_splits(data, **changes):
    table = pd.DataFrame({"only": ["train", "test"] * 15}, np.unique(data.groups))
    return dataclasses.replace(data, **{"splits": table, **changes})


def test_any_mix_runs_on_the_same_patient_wise_splits():
    data = dataclasses.replace(DATA, table=DATA.table.assign(score=np.arange(60)))
    models = {"hip": tiny_classifier(), "hmt": GRAPHS["hmt"], **PEERS}
    result = hj.compare(models, data, splits=2, rule="likelihood_ratio")
    assert result.positive == "mass"
    assert (result.predictions.score_input == result.predictions.image).all()
    for (model, split), rows in result.predictions.groupby(["model", "split"]):
        assert set(rows.groupby("patient").size()) == {2}
        (az,) = result.trials.set_index(["model", "split"]).az[[(model, split)]]
        assert az == pytest.approx(roc_auc_score(rows.label == "mass", rows.score))
    assert set(result.predictions.groupby(["split", "image"]).size()) == {4}
    assert result.summary.az["contrast"] > 0.75
    assert result.summary.loc[["hip", "hmt"], "bits_per_pixel"].between(5, 8).all()
    assert "likelihood_ratio" in repr(result)


def test_intervals_are_paired_and_count_patients():
    result = hj.compare(PEERS | {"again": PEERS["contrast"]}, DATA)
    assert len(result.trials) == 30
    same = result.differences.query("model == 'contrast' and against == 'again'")
    assert (same[["az_difference", "low", "high"]] == 0).all(axis=None)
    # Nine more copies of each patient's images add no knowledge, so they must not narrow the interval.
    once, repeated = (hj.compare(PEERS, add_splits(DATA)[np.tile(np.arange(60), n)]).summary for n in (1, 10))
    np.testing.assert_allclose(repeated.az_low, once.az_low, atol=1e-9)
    assert (once.az_low < once.az - 0.03).all()


def test_another_set_is_tested_at_a_threshold_from_training():
    other = hj.phantoms.dataset(60, (48, 48), seed=1)
    other = dataclasses.replace(other, groups=np.char.add("other-", other.groups))
    models = {"hip": tiny_classifier(), **PEERS}
    result = hj.compare(models, DATA, test=other)
    assert len(result.predictions) == 3 * 120
    assert result.summary.sensitivity_at_threshold.between(0.75, 1).all()
    assert hj.compare(models, DATA, test=other[:20]).summary.threshold.equals(result.summary.threshold)


class OffsetLogits(ClassifierMixin, BaseEstimator):
    """Classifies perfectly by the first pixel, but adds a large offset to all of an image's logits."""

    def fit(self, images, labels):
        self.classes_ = np.unique(labels)
        return self

    def predict(self, images):
        return self.classes_[self.decision_function(images).argmax(1)]

    def decision_function(self, images):
        return np.eye(3)[images[:, 0, 0].astype(int)] + 100 * images[:, 1, 1, None]


@pytest.mark.parametrize("positive", "abc")
def test_three_classes_are_ranked_by_relative_score(positive):
    images, class_indices = np.random.default_rng(0).normal(size=(30, 8, 8)), np.arange(30) % 3
    images[:, 0, 0] = class_indices
    data = hj.Dataset(images, np.array(list("abc"))[class_indices], np.arange(30))
    assert hj.compare({"offset": OffsetLogits()}, data, positive=positive, splits=1).summary.az.item() == 1


def test_series_are_read_by_position():
    table = pd.DataFrame({"image": DATA.images, "label": DATA.labels, "patient": DATA.groups})
    table = table.sample(frac=1, random_state=0)
    from_series = hj.Dataset(table.image, table.label, table.patient, table=table[["label"]])
    from_lists = hj.Dataset(list(table.image), list(table.label), list(table.patient))
    actual, expected = (hj.compare(PEERS, data, splits=1).predictions for data in (from_series, from_lists))
    pd.testing.assert_frame_equal(actual, expected[actual.columns])
    assert (actual.truth == (actual.label == "mass")).all()


def test_the_test_set_may_type_its_labels_differently():
    train = hj.Dataset(DATA.images[:30], (DATA.labels[:30] == "mass").astype(int), DATA.groups[:30])
    test = hj.Dataset(DATA.images[30:], np.where(DATA.labels[30:] == "mass", "1", "0"), DATA.groups[30:])
    predictions = hj.compare({"contrast": PEERS["contrast"]}, train, test=test).predictions
    assert (predictions.truth == (DATA.labels[30:] == "mass")).all()


def test_flipped_copies_stay_on_one_side_of_each_split():
    images = [*DATA.images[:20], *map(np.rot90, DATA.images[:20])]
    with pytest.warns(UserWarning, match="NO PATIENT IDS"):
        result = hj.compare({"pixels": GaussianNB()}, hj.Dataset(images, np.tile(DATA.labels[:20], 2)), splits=3)
    assert set(result.predictions.groupby(["split", result.predictions.image % 20]).size()) == {2}


def test_save_keeps_inputs_and_their_permissions(tmp_path):
    DATA[:12].save(tmp_path / "rois")
    table_path = (tmp_path / "rois/labels.csv").rename(tmp_path / "rois/predictions.csv")
    (tmp_path / "rois/000003.png").chmod(0o600)
    table_text = table_path.read_text()
    result = hj.compare({"pixels": GaussianNB()}, hj.read_dataset(table_path), splits=1, resume=tmp_path / "out")
    with pytest.raises(FileExistsError, match="is also an input"):
        result.save(tmp_path / "rois")
    assert table_path.read_text() == table_text
    assert not (tmp_path / "rois/summary.csv").exists()
    result.save(tmp_path / "out")
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "out").iterdir()] == [0] * 6


def test_missing_patient_ids_give_a_warning():
    with pytest.warns(UserWarning, match="NO PATIENT IDS"):
        result = hj.compare(PEERS, hj.Dataset(DATA.images, DATA.labels), splits=1)
    assert repr(result).startswith("NO PATIENT IDS")


def test_the_report_keeps_users_text_as_text(tmp_path):
    labels = np.where(DATA.labels == "mass", "<b>=1+1", "normal")
    data = hj.Dataset(DATA.images, labels, DATA.groups, table=pd.DataFrame({"path": ["=$\\x$\udcfc.png"] * 60}))
    hj.compare({"<script>$\\x$": GaussianNB()}, data, splits=1).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script>", "<b>", 'src="http'))
    assert pd.read_csv(tmp_path / "predictions.csv").path.str.startswith("'=$\\x$").all()


def number_patients(data, groups):
    return dataclasses.replace(data, groups=groups)


LEAKING_SPLITS = pd.concat([add_splits(DATA).splits, pd.DataFrame({"only": ["test"]}, ["synthetic-000"])])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA[::2], {}, "only one class"),
        (dataclasses.replace(DATA, labels=np.tile(["a", "b"], 30)), {}, "which of the classes"),
        (DATA, {"positive": "cyst"}, "which of the classes"),
        (add_splits(DATA, splits=LEAKING_SPLITS), {}, "'synthetic-000' on both sides"),
        (add_splits(DATA, splits=LEAKING_SPLITS[1:-1]), {}, "lacks 1 patients"),
        (add_splits(DATA, images=[DATA.images[2], *DATA.images[1:]]), {}, "identical image"),
        (DATA, {"test": DATA[:4]}, "identical image"),
        (DATA, {"test": hj.Dataset([x[::-1] for x in DATA.images[:4]], DATA.labels[:4])}, "identical image"),
        (
            number_patients(DATA[:30], np.arange(30)),
            {"test": number_patients(DATA[30:], np.arange(29.0, 59))},
            "patient id",
        ),
        (number_patients(DATA[:30], np.arange(30)), {"test": number_patients(DATA[30:32], ["007", "x"])}, "patient id"),
        (DATA, {"splits": 10**9}, "from 1 to 1000"),
        (DATA, {"groups": DATA.groups}, "its own groups"),
        (DATA, {"test": hj.phantoms.dataset(2, seed=5)}, "patient id on both sides"),
    ],
)
def test_an_unsound_comparison_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        hj.compare(PEERS, data, **options)
