"""Synthetic calcification clusters in real tissue, for training a detector without calcification films."""

import numpy as np
from scipy import ndimage

from hipjax.classification.resampling import resample_image
from hipjax.detection.breast import compute_breast_mask

SPACING = 0.2
_STAMP_RADIUS, _SUPERSAMPLING = 8, 3


def _add_speck(film, centre, diameter, contrast, blur, rng):
    """An irregular ellipsoid of `diameter` pixels through the scanner's blur, with a peak of `contrast`."""
    corner = np.round(centre).astype(int) - _STAMP_RADIUS
    side = 2 * _STAMP_RADIUS + 1
    if (corner < 0).any() or (corner + side > film.shape).any():
        return
    samples = (np.arange(side * _SUPERSAMPLING) + 0.5) / _SUPERSAMPLING - 0.5
    rows, columns = np.ix_(samples + corner[0] - centre[0], samples + corner[1] - centre[1])
    angle, elongation = rng.uniform(0, np.pi), np.exp(abs(rng.normal(0, 0.35)))
    along = (rows * np.cos(angle) + columns * np.sin(angle)) / elongation
    across = (columns * np.cos(angle) - rows * np.sin(angle)) * elongation + rng.normal(0, 0.15) * along**2
    thickness = np.sqrt(np.maximum(1 - (along**2 + across**2) / max(diameter / 2, 0.4) ** 2, 0))
    stamp = ndimage.gaussian_filter(thickness, blur * _SUPERSAMPLING)
    stamp = stamp.reshape(side, _SUPERSAMPLING, side, _SUPERSAMPLING).mean((1, 3))
    film[corner[0] : corner[0] + side, corner[1] : corner[1] + side] += contrast * stamp / max(stamp.max(), 1e-6)


def _add_cluster(film, centre, noise, blur, rng):
    """Add 5 to 40 specks within 3 to 14 mm of `centre`, and return their box."""
    radius = np.exp(rng.uniform(np.log(3), np.log(14))) / SPACING
    count = int(np.clip(np.exp(rng.normal(np.log(11 * (radius / 30) ** 0.7), 0.45)), 5, 40))
    angle, elongation = rng.uniform(0, np.pi), np.exp(rng.uniform(0, 0.5))
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [
        [elongation],
        [1 / elongation],
    ]
    points = centre + np.clip(rng.normal(0, 0.5, (count, 2)), -1.1, 1.1) * radius @ axes
    contrast, diameter = (
        noise * np.exp(rng.uniform(np.log(3.2), np.log(14))),
        np.exp(rng.uniform(np.log(1.2), np.log(3.2))),
    )
    for point in points:
        size = np.exp(rng.normal(0, 0.35))
        _add_speck(film, point, diameter * size, contrast * size * np.exp(rng.normal(0, 0.25)), blur, rng)
    return [*np.maximum(points.min(0) - 3, 0), *np.minimum(points.max(0) + 4, film.shape)]


def _add_distractors(film, tissue, noise, blur, rng):
    """What is not a cluster: lone specks, coarse calcifications, dust and scratches."""
    for point in rng.choice(tissue, rng.integers(12)):
        diameter = np.exp(rng.uniform(0, np.log(9)))
        _add_speck(film, point, diameter, noise * diameter**0.7 * rng.uniform(2, 9), blur, rng)
    for point in rng.choice(tissue, rng.integers(12)):
        _add_speck(film, point, rng.uniform(0.8, 2), noise * rng.uniform(6, 40) * rng.choice([1, 1, -1]), 0.15, rng)
    for point in rng.choice(tissue, rng.integers(3)):
        steps = np.arange(rng.integers(8, 200))
        angles = rng.uniform(0, 2 * np.pi) + steps * rng.normal(0, 0.01)
        line = (point + np.c_[np.cos(angles), np.sin(angles)].cumsum(0)).astype(int)
        film[*np.clip(line, 0, np.array(film.shape) - 1).T] += (
            noise * rng.uniform(2, 12) * rng.uniform(0.6, 1, len(line))
        )


def simulate_film(film, rng):
    """An 8-bit film of about 0.3 mm as one of `SPACING` with grain and up to five clusters, and their boxes.

    The enlargement varies, because the reduced films lack the finest fibres unless they are shown too small.
    """
    film = resample_image(film, np.full(2, rng.uniform(1.0, 1.5))).astype(np.float32)
    mask = compute_breast_mask(film)
    tissue = 4.0 * np.argwhere(ndimage.binary_erosion(mask[::4, ::4], iterations=6))
    grain = ndimage.gaussian_filter(rng.standard_normal(film.shape, np.float32), rng.uniform(0.2, 0.7))
    grain *= np.exp(rng.uniform(np.log(0.6), np.log(3)) + rng.uniform(-0.7, 0.7) * (film / 255 - 0.5)) / grain.std()
    film += grain
    if not len(tissue):
        return film, []
    # Specks are scaled to the fine structure that they must stand out from: grain and tissue together.
    detail = np.abs(film - ndimage.gaussian_filter(film, 2.0))
    noise, blur = 1.48 * np.median(detail[mask]), rng.uniform(0.3, 0.7)
    _add_distractors(film, tissue, noise, blur, rng)
    boxes = [_add_cluster(film, centre, noise, blur, rng) for centre in rng.choice(tissue, rng.integers(6))]
    return np.clip(film, 0, 255).round().astype(np.uint8), boxes
