"""Restoration with a `ScoreNetwork`."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import hipjax as hj
from tests.restoration.films import FILM, IS_TISSUE, NOISE, TISSUE, compute_rms, fit_tissue_model
from tests.variants import BATCH, GRAPHS

pytestmark = pytest.mark.xdist_group("restoration")

GRAPH = GRAPHS["hip"].replace(denoiser=hj.ScoreNetwork((8, 8), (1, 1), step_count=60))


@functools.cache
def fit_model():
    images = hj.phantoms.dataset(6, (64, 64)).images
    return hj.fit(GRAPH, images, init=fit_tissue_model(), max_iterations=2, warn=False, batch_pixels=BATCH)[0]


def remove_network(model):
    return dataclasses.replace(model, score_parameters=None)


def test_network_removes_noise_and_survives_a_file(tmp_path):
    fit_model().save(tmp_path / "model.hip")
    model = hj.load(tmp_path / "model.hip")
    assert jax.tree.all(jax.tree.map(np.array_equal, model, fit_model()))
    one_view, all_views = (hj.denoise(model, TISSUE + 100 * NOISE, 100, shifts=count) for count in (None, 8))
    assert compute_rms(all_views - TISSUE) < compute_rms(one_view - TISSUE) < 0.6 * 100
    turned = hj.denoise(model, np.rot90(TISSUE + 100 * NOISE), 100, shifts=8)
    np.testing.assert_allclose(turned, np.rot90(all_views), atol=0.01)


def test_noise_outside_the_trained_range_uses_the_density():
    model, noisy = fit_model(), TISSUE + NOISE
    np.testing.assert_array_equal(*(hj.denoise(x, noisy, 1, shifts=2) for x in (model, remove_network(model))))


def test_labels_and_backgrounds_are_preserved():
    np.testing.assert_array_equal(
        hj.denoise(fit_model(), FILM + 60 * NOISE * IS_TISSUE, 60)[~IS_TISSUE], FILM[~IS_TISSUE]
    )
    assert np.abs(hj.denoise(fit_model(), noisy := FILM + 60 * NOISE, 60) - noisy).max() <= 5 * 60 + 1e-3


def test_refinement_keeps_the_observation():
    model, missing, options = fit_model(), NOISE > 0, {"shifts": 1, "steps": 1}
    refined, plain = (hj.inpaint(x, TISSUE, missing, **options) for x in (model, remove_network(model)))
    np.testing.assert_array_equal(refined[~missing], TISSUE[~missing])
    assert 0 < compute_rms(refined - plain) < compute_rms(plain - TISSUE)


@pytest.mark.parametrize("options", [{"widths": (8,)}, {"widths": (0, 1, 1)}, {"step_count": 0}])
def test_invalid_sizes_are_rejected(options):
    with pytest.raises(ValueError, match="must"):
        hj.ScoreNetwork(**options)
