"""A synthetic film with what real ones have besides tissue, and a model that has seen only tissue."""

import functools

import numpy as np

import hipjax as hj
from tests.variants import BATCH, GRAPHS

TISSUE = hj.phantoms.phantom("spiculated", (60, 52), seed=9)
NOISE = np.random.default_rng(0).normal(size=TISSUE.shape)

FILM = TISSUE.astype(float)
FILM[:, 30:] = 0  # background
FILM[:4] = 4095  # border
FILM[20:34, 40:42] = FILM[32:34, 40:47] = 400  # the letter L
IS_TISSUE = FILM == TISSUE


@functools.cache
def fit_tissue_model():
    images = hj.phantoms.dataset(6, (64, 64)).images
    return hj.fit(GRAPHS["hip"], images, max_iterations=8, warn=False, batch_pixels=BATCH)[0]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))
