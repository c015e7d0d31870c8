"""Synthetic whole films, and a detector small enough to train on them in a test."""

import functools

import numpy as np
import pandas as pd

import hipjax as hj
from hipjax.data.images import SpacedImages
from hipjax.detection.backbones.pyramid import Pyramid

SHAPE, SPACING = (200, 150), 1.0
ROWS, COLUMNS = np.indices(SHAPE)
BREAST = np.hypot((ROWS - 100) / 88, COLUMNS / 95) < 1


def make_film(seed=0):
    """Half an ellipse of tissue with one mass, and outside it a label, a bright blob and a border; and the box."""
    rng = np.random.default_rng(seed)
    film = (2000 + 2 * (100 - ROWS) + 40 * hj.phantoms.tissue(rng, SHAPE) + rng.normal(0, 8, SHAPE)) * BREAST
    top, left = rng.integers(50, 110), rng.integers(5, 35)
    film[top : top + 40, left : left + 40] += 500 * hj.phantoms.mass(rng, (40, 40))
    film[10:22, 105:140] = film[170:180, 120:130] = film[:, -3:] = film[:3] = 4000
    return film.round().astype(np.uint16), (top + 12, left + 12, top + 28, left + 28)


def make_film_set(count=8, seed=0):
    films, boxes = zip(*(make_film(seed + index) for index in range(count)), strict=True)
    table = pd.DataFrame(boxes, columns=["top", "left", "bottom", "right"]).assign(film=range(count), label="mass")
    groups = [f"patient-{seed + index}" for index in range(count)]
    return hj.FilmSet(SpacedImages(films, np.full((count, 2), SPACING)), table, groups)


def make_tiny_detector(**options):
    defaults = {"backbone": Pyramid(4, (8, 8), (0, 1), 1), "steps": 60, "batch_size": 4, "learning_rate": 0.03}
    return hj.LesionDetector(
        **defaults | {"spacing": SPACING, "validation_fraction": 0.25, "progress": False} | options
    )


@functools.cache
def fit_tiny_detector():
    return make_tiny_detector().fit(make_film_set())
