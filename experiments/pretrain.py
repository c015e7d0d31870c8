"""Train the model that ships as `pretrained("mammogram")`, on films 1-130 to 1-133 of CBIS-DDSM.

Streams depend on the shipped file, so a model trained again must ship beside it under another name.
"""

import dataclasses
import sys

import numpy as np
from common import list_films, renumber_levels

import hipjax as hj
from hipjax.model.units import measure_units, summarise_image

SIDE, TISSUE, EDGES = 128, 52, 8


def crops(film, rng):
    """Random squares of tissue, and the few with the most contrast: the skin line, labels and the film's edge."""
    corners = rng.integers(np.array(film.shape) - SIDE, size=(600, 2))
    squares = [film[top : top + SIDE, left : left + SIDE] for top, left in corners]
    return [square for square in squares if square.all()][:TISSUE] + sorted(squares, key=np.std)[-EDGES:]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    images = [crop for path in list_films("train") for crop in crops(renumber_levels(hj.read_image(path)), rng)]
    # Other gains spread the scales evenly, so that the model also serves quieter and busier images.
    real = measure_units(np.array([summarise_image(image) for image in images]))
    images = [image * 2 ** np.clip(rng.normal(), -2.5, 2.5) for image in images]
    model, report = hj.fit(hj.graphs.for_codec(hj.graphs.hip(4, 12, 2)), images, max_iterations=40)
    model = dataclasses.replace(model, units=model.units._replace(low=real.low, high=real.high, step=real.step))
    model.save(sys.argv[1])
    print(model, report)
