"""The `Rule` extension point."""

import dataclasses

import numpy as np
import pytest

import hipjax as hj
from hipjax.classification.rules.posterior import PosteriorRule
from hipjax.loading import load_predictor
from tests.classification.helpers import TEST, TRAIN, CentralContrast, Logistic, get_fitted, make_classifier

pytestmark = pytest.mark.xdist_group("classifier")


@dataclasses.dataclass(frozen=True)
class CoarseLevels(hj.Rule):
    """The likelihood ratio without the finest `skip` levels, as in docs/classification.md."""

    skip: int = 1

    def fit(self, data):
        return {str(k): data.fit_density(regions) for k, regions in enumerate(data.split_by_class())}, None

    def compute_scores(self, parameters, regions):
        levels = [hj.score(model, regions, by_level=True) for model in parameters.values()]
        return np.stack(levels, 1)[..., self.skip :].sum(-1)


@pytest.mark.parametrize("rule", [CentralContrast(radius=6), CoarseLevels()], ids=["arrays", "models"])
def test_user_rule_is_fitted_saved_and_loaded(rule, tmp_path):
    classifier = make_classifier(rule).fit(TRAIN.images, TRAIN.labels, groups=TRAIN.groups)
    classifier.save(tmp_path / "classifier.hip")
    assert hj.load(tmp_path / "classifier.hip").rule == rule
    for restored in hj.load(tmp_path / "classifier.hip"), load_predictor(tmp_path / "classifier.hip"):
        assert restored.assess(TEST.images).equals(classifier.assess(TEST.images))
    with pytest.raises(ValueError, match=rf"compute_evidence.*{type(rule).__name__}"):
        classifier.evidence_map(TEST.images[0])


def test_held_out_scores_of_a_user_rule_exclude_the_case():
    @dataclasses.dataclass(frozen=True)
    class NearestNeighbour(hj.Rule):
        def fit(self, data):
            return [np.array(regions) for regions in data.split_by_class()], None

        def compute_scores(self, parameters, regions):
            return [[-np.square(x - region).sum((1, 2)).min() for x in parameters] for region in regions]

    labels = np.random.default_rng(0).permutation(TRAIN.labels)
    classifier = make_classifier(NearestNeighbour()).fit(TRAIN.images, labels)
    assert np.mean((classifier.held_out_decisions_ > 0) == (labels == "normal")) < 0.7
    with pytest.raises(ValueError, match=r"to_contents.*NearestNeighbour"):
        classifier.to_contents()


def test_subclass_of_a_built_in_rule_loads_as_the_subclass(tmp_path):
    class Subclass(PosteriorRule):
        pass

    classifier = make_classifier(Subclass(), spacing=0.2).fit(TRAIN.images, TRAIN.labels, groups=TRAIN.groups)
    classifier.save(tmp_path / "classifier.hip")
    restored = hj.load(tmp_path / "classifier.hip")
    assert type(restored.predictor_.fitted_rule.rule) is Subclass
    np.testing.assert_allclose(restored.predict_proba(TEST.images), get_fitted().predict_proba(TEST.images))


def test_posterior_rule_accepts_an_emission_without_gaussian_form():
    graph = hj.Graph(hj.Packet("haar", depth=1), labels=[hj.Label("m", 2)], emission=Logistic("m"))
    classifier = hj.HIPClassifier(graph, max_iterations=1).fit(TRAIN.images[:30], TRAIN.labels[:30])
    assert classifier.score(TEST.images, TEST.labels) > 0.6


def test_scores_of_the_wrong_shape_are_rejected():
    class OneColumn(CentralContrast):
        def compute_scores(self, parameters, regions):
            return self.compute_features(regions)[:, None]

    with pytest.raises(ValueError, match=r"OneColumn must give finite scores of shape"):
        make_classifier(OneColumn()).fit(TRAIN.images, TRAIN.labels)
