"""`centres`, `spacing` and `groups` reach an estimator wherever it is nested."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

import hipjax as hj
from hipjax.data.images import SpacedImages
from tests.variants import tiny_classifier

pytestmark = pytest.mark.xdist_group("classifier")


class CentreProbe(ClassifierMixin, BaseEstimator):
    """Reads the pixel at each centre, times the spacing. Without both, it cannot separate the classes of `DATA`."""

    def __init__(self, sign=1):
        self.sign = sign

    def fit(self, images, labels, groups=None, centres=None, spacing=None):
        assert len(groups) == len(centres) == len(spacing) == len(images)
        self.classes_ = np.unique(labels)
        return self

    def decision_function(self, images, centres=None, spacing=None):
        rows, columns = centres.astype(int).T
        return self.sign * (images[np.arange(len(images)), rows, columns] * spacing[:, 0] - 1.5)

    def predict_proba(self, images, centres=None, spacing=None):
        return 1 / (1 + np.exp(np.outer(self.decision_function(images, centres, spacing), [1, -1])))

    def predict(self, images, centres=None, spacing=None):
        return self.classes_[(self.decision_function(images, centres, spacing) > 0).astype(int)]


class ForwardingProbe(CentreProbe):
    def fit(self, images, labels, **metadata):
        return super().fit(images, labels, **metadata)

    def decision_function(self, images, *positional, **metadata):
        return super().decision_function(images, *positional, **metadata)


def make_dataset(count=48):
    rng = np.random.default_rng(0)
    images, labels = rng.uniform(0, 20, (count, 8, 8)), np.arange(count) % 2
    centres, spacings = rng.integers(0, 8, (count, 2)), rng.uniform(0.1, 1, count)
    images[np.arange(count), *centres.T] = (1 + labels) / spacings
    return hj.Dataset(SpacedImages(images, np.outer(spacings, [1, 1])), labels, np.arange(count) // 2, centres)


DATA = make_dataset()
PIPELINE = Pipeline(
    [("negate", FunctionTransformer(np.negative)), ("restore", FunctionTransformer(abs)), ("probe", CentreProbe())]
)
NESTINGS = {
    "bare": CentreProbe(),
    "subclass": ForwardingProbe(),
    "pipeline": PIPELINE,
    "nested pipeline": make_pipeline("passthrough", FunctionTransformer(), PIPELINE),
    "search": GridSearchCV(
        CentreProbe(-1), {"sign": [-1, 1]}, scoring="roc_auc", cv=GroupKFold(2), error_score="raise"
    ),
    "search of pipeline": GridSearchCV(PIPELINE, {"probe__sign": [-1, 1]}, cv=2, error_score="raise"),
    "pipeline of search": make_pipeline(FunctionTransformer(), GridSearchCV(CentreProbe(), {"sign": [-1, 1]}, cv=2)),
    "calibrated": CalibratedClassifierCV(CentreProbe(), cv=GroupKFold(2)),
    "voting": VotingClassifier([("bare", CentreProbe()), ("pipeline", PIPELINE), ("unused", "drop")], voting="soft"),
    "stacking": StackingClassifier([("probe", CentreProbe())], LogisticRegression(), cv=2),
    "bagging": BaggingClassifier(CentreProbe(), 2, random_state=0),
    "one against rest": OneVsRestClassifier(CentreProbe()),
    "frozen": FrozenEstimator(CentreProbe().fit([0, 0], [0, 1], [0, 0], [0, 0], [0, 0])),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_metadata_reaches_a_nested_estimator(name):
    before = repr(NESTINGS[name])
    assert hj.compare({name: NESTINGS[name]}, DATA, splits=1).summary.az.item() == 1
    assert repr(NESTINGS[name]) == before


def test_a_region_classifier_gives_the_same_scores_when_nested():
    phantoms = hj.phantoms.dataset(8, (48, 48))
    centres = np.random.default_rng(0).integers(18, 30, (16, 2))
    data = hj.Dataset(SpacedImages(phantoms.images, np.full((16, 2), 0.2)), phantoms.labels, phantoms.groups, centres)
    nested = make_pipeline(FunctionTransformer(), VotingClassifier([("hip", tiny_classifier())], voting="soft"))
    result = hj.compare({"bare": tiny_classifier(), "nested": nested}, data, splits=1)
    bare, actual = (rows.probability.to_numpy() for _, rows in result.predictions.groupby("model"))
    np.testing.assert_allclose(actual, bare, atol=1e-6)


class OpaqueWrapper(ClassifierMixin, BaseEstimator):
    def __init__(self, inner):
        self.inner = inner

    def fit(self, images, labels):
        raise AssertionError("fitted without the centres")

    def predict(self, images):
        raise AssertionError("applied without the centres")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(FunctionTransformer(lambda x: x[:, 2:, 2:]), CentreProbe()), "changes the images' shape"),
        (
            OpaqueWrapper(CentreProbe()),
            "OpaqueWrapper contains an estimator that needs the data set's centres and spacing",
        ),
    ],
)
def test_metadata_that_cannot_be_passed_on_is_an_error(model, message):
    with pytest.raises(ValueError, match=message):
        hj.compare({"model": model}, DATA, splits=1)


def test_a_search_over_a_feature_pipeline_receives_images():
    pipeline = make_pipeline(FunctionTransformer(lambda images: images[:, 20:28, 20:28].mean(1)), LogisticRegression())
    models = {
        "plain": pipeline,
        "search": GridSearchCV(pipeline, {"logisticregression__max_iter": [100]}, cv=GroupKFold(2)),
    }
    data = hj.phantoms.dataset(8, (48, 48))
    data = hj.Dataset([image / 1000 for image in data.images], data.labels, data.groups)
    assert hj.compare(models, data, splits=1).differences.az_difference.item() == 0
