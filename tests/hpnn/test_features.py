import jax
import numpy as np
import pytest
from scipy import ndimage

from hipjax.hpnn import features, poses, specks
from hipjax.hpnn.design import make_default_design

IMAGE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 1.0).astype(np.float32)


def make_batch(image):
    return image[None, :, :, None]


@pytest.mark.parametrize("angle", [0.0, 0.4, 1.0, 2.2, np.pi / 2])
def test_steered_responses_equal_those_of_rotated_filters(angle):
    y, x = np.mgrid[-4:5, -4:5] * 0.67
    position, gaussian = x * np.cos(angle) + y * np.sin(angle), np.exp(-(x**2) - y**2)
    kernels = 0.9213 * (2 * position**2 - 1) * gaussian, 0.978 * (position**3 - 2.254 * position) * gaussian
    for steered, kernel in zip(
        features.steer_basis(features.compute_steerable_basis(make_batch(IMAGE)), angle), kernels, strict=True
    ):
        np.testing.assert_allclose(steered[0], ndimage.correlate(IMAGE, kernel), atol=2e-3)


@pytest.mark.parametrize("angle", [0.3, 1.9])
def test_dominant_orientation_is_normal_to_a_line_at_any_angle(angle):
    y, x = np.mgrid[-16:17, -16:17]
    line = np.exp(-((x * np.cos(angle) + y * np.sin(angle)) ** 2) / 4).astype(np.float32)
    across, along, diagonal = np.asarray(jax.jit(features.compute_steered_features)(make_batch(line))[0])[0, 16, 16]
    even, odd = features.steer_basis(features.compute_steerable_basis(make_batch(line)), angle)
    assert across == pytest.approx(float((even**2 + odd**2)[0, 16, 16]), rel=1e-3)
    assert along < 1e-3 * across
    assert diagonal == pytest.approx(across / 4, rel=0.02)


def test_radial_features_follow_a_rotation_about_the_centre():
    smooth = ndimage.gaussian_filter(IMAGE, 2)
    original, rotated = (
        features.compute_radial_gradients(make_batch(x), False)[0]
        for x in (smooth, ndimage.rotate(smooth, 30, reshape=False))
    )
    inside = np.hypot(*features.compute_offsets((64, 64)))[..., 0]
    inside = (inside > 0.15) & (inside < 0.8)
    expected = ndimage.rotate(original, 30, reshape=False)
    np.testing.assert_allclose(rotated[inside], expected[inside], atol=0.1 * original.std())
    cone = features.compute_radial_gradients(
        make_batch(32 * np.hypot(*features.compute_offsets((64, 64)))[..., 0]), False
    )[0]
    np.testing.assert_allclose(cone[inside], np.tile([1, 0], (inside.sum(), 1)), atol=0.03)


def test_a_rotation_shifts_the_polar_view():
    design, region = make_default_design("fine_to_coarse", False, 1, 64), IMAGE[:63, :63]
    upright = poses.Pose(np.array([np.eye(2)] * 2), np.zeros((2, 2)), np.full((2, 2 * design.radius_count), 0.9))
    original, rotated = poses.resample_regions(design, np.stack([region, np.rot90(region)]), upright)
    np.testing.assert_allclose(rotated, np.roll(original, -original.shape[1] // 4, 1), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_cluster_score_is_the_largest_threshold_that_meets_the_criterion(seed):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(20, 20)), 1.5)
    for cluster in (1, 3, 99):
        thresholds = [x for x in values.ravel() if ndimage.label(values >= x, np.ones((3, 3)))[1] >= cluster]
        assert specks.compute_cluster_score(values, cluster) == max(thresholds, default=values.min())
