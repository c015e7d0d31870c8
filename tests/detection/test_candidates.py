import numpy as np
import pytest

import hipjax as hj
from tests.detection.phantoms import BREAST, make_film
from tests.variants import TINY


def test_region_classifier_marks_mass_and_nothing_outside_breast():
    regions = hj.phantoms.dataset(8, (48, 48))
    classifier = hj.HIPClassifier(TINY, spacing=0.2, max_iterations=3)
    classifier.fit(regions.images, regions.labels, groups=regions.groups, spacing=0.2)
    film, (top, left, bottom, right) = make_film()
    marks = hj.detect(classifier, film, spacing=0.2)
    assert list(marks["rank"]) == list(range(1, len(marks) + 1))
    assert BREAST[marks.row, marks.col].all()
    assert (marks.row.between(top, bottom) & marks.col.between(left, right))[:2].any()
    finer = hj.detect(classifier, np.kron(film, np.ones((2, 2))), spacing=0.1, max_marks=2)
    assert ((finer.row / 2).between(top, bottom) & (finer.col / 2).between(left, right)).any()
    assert hj.detect(classifier, np.zeros((100, 100))).empty
    with pytest.raises(ValueError, match="not a Model"):
        hj.detect(hj.pretrained(), film)
