"""scikit-learn's estimator contract, and the routes by which centres and spacings pass through its tools."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import hipjax as hj
from tests.classification.helpers import DATA_FREE_CHECKS, TEST, TRAIN, get_fitted, make_cheap_classifier, make_textures

pytestmark = pytest.mark.xdist_group("classifier")

ESTIMATOR_TYPES = [hj.HIPClassifier, hj.HPNNClassifier, hj.HybridClassifier]


def make_off_centre_table():
    """Class 1 has a blob at the candidate, which lies in a random corner. The index is shuffled."""
    rng, labels = np.random.default_rng(0), np.arange(24) % 2
    centres, (rows, cols) = rng.choice([10, 38], (24, 2)), np.indices((48, 48))
    images = [
        texture + label * 40 * np.exp(-((rows - row) ** 2 + (cols - col) ** 2) / 30)
        for texture, label, (row, col) in zip(make_textures([0] * 24), labels, centres, strict=True)
    ]
    columns = {"image": images, "col": centres[:, 1], "row": centres[:, 0], "label": labels}
    return pd.DataFrame(columns).assign(patient=np.arange(24) // 2).sample(frac=1, random_state=0)


TABLE = make_off_centre_table()


@pytest.mark.parametrize("check", DATA_FREE_CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("estimator_type", ESTIMATOR_TYPES)
def test_estimator_check(estimator_type, check):
    check(estimator_type.__name__, estimator_type())


@pytest.mark.parametrize("method", ["novelty", "is_novel", "assess", "evidence_map", "label_maps", "save"])
def test_unfitted_classifier_raises_not_fitted_error(method):
    with pytest.raises(NotFittedError):
        getattr(hj.HIPClassifier(), method)(TEST.images)


def test_fit_accepts_read_only_input_and_a_column_of_labels_and_keeps_its_parameters():
    classifier, images = make_cheap_classifier(prevalence={"mass": 1, "normal": 3}), np.stack(TRAIN.images[:8])
    images.flags.writeable, parameters = False, classifier.get_params()
    with pytest.warns(DataConversionWarning):
        assert classifier.fit(images, TRAIN.labels[:8, None]) is classifier
    assert classifier.get_params() == parameters
    assert all(name.endswith("_") for name in vars(classifier).keys() - parameters)


@pytest.mark.parametrize(("labels", "message"), [(None, "y is None"), (np.linspace(0, 1, 8), "continuous")])
def test_invalid_target_has_the_conventional_message(labels, message):
    with pytest.raises(ValueError, match=message):
        make_cheap_classifier().fit(TRAIN.images[:8], labels)


def test_result_of_an_image_is_independent_of_its_batch():
    expected = get_fitted().assess(TEST.images).select_dtypes(float)[10:0:-3]
    np.testing.assert_allclose(get_fitted().assess(TEST.images[10:0:-3]).select_dtypes(float), expected, atol=1e-4)


def test_series_are_read_by_position():
    centres = pd.Series(list(zip(TABLE.row, TABLE.col, strict=True)), TABLE.index)
    arguments = [TABLE.image, TABLE.label, TABLE.patient, centres, pd.Series(0.2, TABLE.index)]
    from_series, from_lists = (make_cheap_classifier().fit(*x) for x in (arguments, map(list, arguments)))
    np.testing.assert_array_equal(from_series.held_out_decisions_, from_lists.held_out_decisions_)
    assert from_series.score(TABLE.image, TABLE.label, centres=TABLE[["col", "row"]]) == 1


def test_table_of_images_carries_centres_and_spacing_without_routing():
    table = TABLE.assign(spacing=0.2)
    predictions = cross_val_predict(make_cheap_classifier(spacing=0.25), table, TABLE.label, cv=2)
    np.testing.assert_array_equal(predictions, TABLE.label)


def test_metadata_is_routed_through_pipeline_and_grid_search_by_default():
    pipeline = make_pipeline(FunctionTransformer(np.log), make_cheap_classifier(spacing=0.25))
    metadata = {"centres": TABLE[["row", "col"]], "spacing": np.full(24, 0.2), "groups": TABLE.patient}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"hipclassifier__seed": [0]}, cv=GroupKFold(2), error_score="raise")
        assert search.fit(np.stack(TABLE.image), TABLE.label, **metadata).best_score_ == 1


def test_centres_that_reach_only_fit_raise_instead_of_giving_a_low_score():
    options = {"params": {"centres": TABLE[["row", "col"]]}, "cv": 2, "error_score": "raise"}
    with pytest.raises(ValueError, match="has no centre"):
        cross_val_score(make_cheap_classifier(), list(TABLE.image), TABLE.label, **options)
