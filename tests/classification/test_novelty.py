import functools

import numpy as np
import pytest
from scipy import ndimage

import hipjax as hj
from tests.classification.helpers import TEST, get_fitted, make_classifier, make_textures

pytestmark = pytest.mark.xdist_group("classifier")

LABELS = np.arange(200) % 2


@functools.cache
def get_texture_classifier():
    return make_classifier("likelihood_ratio", novel_share=0.1).fit(make_textures(LABELS), LABELS)


def test_novelty_flags_both_tails_and_abstains():
    blurred, noise = ndimage.gaussian_filter(TEST.images[0].astype(float), 2), np.random.default_rng(0).random((48, 48))
    table = get_fitted().assess([np.zeros((48, 48)), blurred, noise])
    assert table.novel.all()
    assert table.prediction.isna().all()
    assert get_fitted().is_novel(TEST.images).mean() < 0.2


def test_label_maps_cover_the_window():
    assert get_fitted().label_maps(TEST.images[0])[0]["m"].shape == (24, 24, 4)


@pytest.mark.parametrize("shape", [(12, 12), (24, 24), (37, 41), (48, 48), (16, 100), (100, 100)], ids=str)
def test_flagged_share_is_independent_of_image_size(shape):
    images = [image[: shape[0], : shape[1]] for image in make_textures(LABELS, (100, 100), seed=1)]
    assert 0.03 < get_texture_classifier().is_novel(images).mean() < 0.22


@pytest.mark.parametrize("side", [30, 200])
def test_artefact_in_a_corner_is_flagged_at_any_size(side, tmp_path):
    images = make_textures(LABELS[:6], (side, side), seed=1)
    for image in images:
        image[:3, :12] += 100 * (-1) ** np.arange(12)
    get_texture_classifier().save(tmp_path / "classifier.hip")
    assert hj.load(tmp_path / "classifier.hip").is_novel(images).all()
