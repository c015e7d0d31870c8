import functools

import numpy as np
import pytest
from scipy import ndimage

import hipjax as hj
from hipjax.model import novelty
from tests.variants import BATCH, GRAPHS, random_model

pytestmark = pytest.mark.xdist_group("hip")


def draw_texture(shape, seed):
    rng = np.random.default_rng(seed)
    return 100 + 30 * ndimage.gaussian_filter(rng.normal(size=shape), 2) + rng.normal(0, 3, shape)


@functools.cache
def fit_model():
    images = [draw_texture((64, 64), seed) for seed in range(8)]
    return hj.fit(GRAPHS["hip"], images, max_iterations=5, warn=False, batch_pixels=BATCH)[0]


@pytest.mark.parametrize("defect", ["blur", "noise", "scratch"])
def test_defects_of_either_kind_stand_out(defect):
    image, mask = draw_texture((90, 101), 10), np.zeros((90, 101), bool)
    mask[20 : 21 if defect == "scratch" else 50, 30:60] = True
    changed = {"blur": ndimage.gaussian_filter(image, 1), "noise": 2 * draw_texture(image.shape, 11) - 100}
    values = fit_model().compute_novelty_map(np.where(mask, changed.get(defect, image + 30), image))
    assert np.quantile(values[mask], 0.15) > np.quantile(values[~ndimage.binary_dilation(mask, iterations=8)], 0.99)


@pytest.mark.parametrize(("shape", "count"), [((37, 41), 60), ((300, 300), 1)])
def test_a_threshold_flags_its_stated_share_at_any_size(shape, count):
    values = np.array([fit_model().compute_novelty_map(draw_texture(shape, 20 + seed)) for seed in range(count)])
    assert np.mean(values > 1) == pytest.approx(0.1, abs=0.04)
    assert 0.004 < np.mean(values > 2) < 0.03


def test_strips_units_and_files_do_not_change_the_map(monkeypatch, tmp_path):
    model, image = fit_model(), draw_texture((45, 50), 10)
    expected = model.compute_novelty_map(image)
    monkeypatch.setattr(novelty, "_STRIP_PIXELS", 300)
    model.rescaled(2, 5).save(tmp_path / "model.hip")
    np.testing.assert_allclose(hj.load(tmp_path / "model.hip").compute_novelty_map(2 * image + 5), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9)])
def test_tiny_and_blank_images_have_finite_maps(shape):
    values = fit_model().compute_novelty_map(np.full(shape, 100))
    assert values.shape == shape and 2.5 < values.min() <= values.max() < np.inf


@pytest.mark.parametrize("graph", [GRAPHS["paper_mass"], GRAPHS["hmt"].replace(channels=2)], ids=["wrap", "colour"])
def test_a_model_without_calibration_says_how_to_get_one(graph):
    model, images = random_model(graph), np.random.default_rng(0).normal(100, 4, (9, 64, 64, *graph.channel_shape))
    with pytest.raises(ValueError, match="calibrate_novelty"):
        model.compute_novelty_map(images[0])
    assert np.mean(hj.calibrate_novelty(model, images[1:]).compute_novelty_map(images[0]) > 1) == pytest.approx(
        0.1, abs=0.08
    )


def test_shipped_density_flags_a_blank_square():
    image = np.random.default_rng(0).normal(1200, 22, (64, 64)).round()
    image[20:44, 20:44] = 1200
    values = hj.pretrained("mammogram").compute_novelty_map(image)
    assert values[24:40, 24:40].min() > 2 * np.median(values)
