import jax
import numpy as np
import pytest
from scipy import ndimage

from hipjax.detection.augmentation import Augmentation, TrainingFilms, render_crops
from hipjax.detection.quantisation import dequantise_weights, quantise_weights


@pytest.mark.parametrize("oversampling", [1.0, 1.5])
def test_lesions_move_with_their_crops(oversampling):
    """Each film is dark but for a disc, so the bright pixels of a crop show where its lesion is."""
    lesions = [np.array([[20.0, 50, 6]]), np.array([[70.0, 15, 9]])]
    films = [
        0.1 + 0.8 * (np.hypot(*(np.indices(shape).T - lesion[0, :2]).T) < lesion[0, 2])
        for shape, lesion in zip([(60, 80), (90, 40)], lesions, strict=True)
    ]
    training, augmentation = TrainingFilms(films, lesions), Augmentation((64, 48), oversampling, tone_strength=0)
    crops = training.draw_crops(augmentation, 24, np.random.default_rng(0))
    tiles = np.asarray(render_crops(training.pixels, crops, augmentation, jax.random.key(0)))
    centres, radii = crops.lesions[:, 0, :2], crops.lesions[:, 0, 2:]
    is_inside = ((centres > 1.2 * radii) & (centres < np.array([63, 47]) - 1.2 * radii)).all(1)
    assert is_inside.sum() >= 8
    for tile, (row, column, radius) in zip(tiles[is_inside], crops.lesions[is_inside, 0], strict=True):
        assert ndimage.center_of_mass(tile > 0.5) == pytest.approx((row, column), abs=0.6)
        assert np.sqrt((tile > 0.5).sum() / np.pi) == pytest.approx(radius, rel=0.1)


def test_quantised_weights_have_bounded_error_and_size():
    rng = np.random.default_rng(0)
    gains = np.geomspace(1e-3, 10, 64) * (np.arange(64) > 0)
    weights = {"a/kernel": (rng.normal(size=(3, 3, 64, 64)) * gains).astype("f"), "a/bias": np.ones(64, "f")}
    stored = quantise_weights(weights)
    restored = dequantise_weights(stored)
    assert (np.abs(restored["a/kernel"] - weights["a/kernel"]) <= gains / 14).all()
    assert (restored["a/bias"] == 1).all()
    assert 8 * sum(values.nbytes for values in stored.values()) < 5.4 * weights["a/kernel"].size
