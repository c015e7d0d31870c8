from pathlib import Path

import numpy as np
import pytest

import hipjax as hj
from tests.variants import GRAPHS

pytestmark = pytest.mark.xdist_group("classifier")


def test_classes_with_similar_names_get_distinct_files(hipjax):
    data = hj.read_dataset("rois")
    labels = np.where(data.labels == "mass", "../er+", "../er-")
    classifier = hj.HIPClassifier(GRAPHS["hmt"], "likelihood_ratio", max_iterations=1)
    classifier.fit(data.images, labels, groups=data.groups).save("classifier.hip")
    output, error = hipjax("sample classifier.hip -o samples --count 2 --size 20 30")
    assert error == 0
    paths = sorted(Path("samples").iterdir())
    assert paths == sorted(map(Path, output.splitlines()))
    images = np.stack([hj.read_image(path) for path in paths])
    assert (images.shape, images.dtype, len(np.unique(images, axis=0))) == ((4, 20, 30), np.uint16, 4)
