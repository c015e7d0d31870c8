"""Searching a film with a region classifier: find the bright blobs in the breast, and rank them."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import ndimage, special

from hipjax.classification.predictor import Predictor
from hipjax.classification.resampling import resample_image
from hipjax.data.images import Spacings, compute_window_indices
from hipjax.detection.breast import MASK_SIDE, Mask, compute_breast_mask, resize_nearest

type Film = Float[np.ndarray, "rows cols"]

_DISTANCE_SIDE = 2048  # films are reduced to this for distances from the mask's edge, which take 40 bytes a pixel
_MIN_BLOB_WIDTH = 1 / 40  # as a share of the classifier's window
_SCALES = 2 ** (np.arange(6) / 2)


def _compute_blob_response(image: Film, width: float) -> Film:
    """The smaller eigenvalue of the negated, scale-normalised Hessian, which is near zero on ridges and edges."""
    yy, xy, xx = (-(width**2) * ndimage.gaussian_filter(image, width, order) for order in ((2, 0), (1, 1), (0, 2)))
    return (yy + xx) / 2 - np.hypot((yy - xx) / 2, xy)


def find_candidates(film: Film, mask: Mask, window: float, count: int) -> pd.DataFrame:
    """`row`, `col`, `radius` (pixels) and `strength` (relative to the breast's contrast) of the strongest blobs."""
    zoom = min(1.0, 2 / (window * _MIN_BLOB_WIDTH))  # the smallest blob then has a width of two pixels
    reduced = resample_image(film, np.full(2, zoom)).astype(np.float32)
    inside, widths = resize_nearest(mask, reduced.shape), window * _MIN_BLOB_WIDTH * zoom * _SCALES
    blobs: list[tuple[float, ...]] = []
    step = -(-max(reduced.shape) // _DISTANCE_SIDE)
    distance = step * ndimage.distance_transform_edt(np.pad(inside[::step, ::step], 1))[1:-1, 1:-1]
    distance = resize_nearest(distance.astype(np.float32), reduced.shape)
    inside = distance > 2 * max(1, max(reduced.shape) / MASK_SIDE)  # the mask's edge may include background
    if inside.any():
        # Extend the tissue outward, so that the breast's outline and the background make no blobs.
        reduced = reduced[tuple(ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True))]
        reduced = (reduced - reduced[inside].mean()) / (reduced[inside].std() or 1.0)
        strength, scale_indices = np.zeros_like(reduced), np.zeros(reduced.shape, np.uint8)
        for scale_index, width in enumerate(widths):
            response = _compute_blob_response(reduced, float(width)) * (distance > max(width, 2 * widths[0]))
            scale_indices[response > strength] = scale_index
            np.maximum(strength, response, out=strength)
        peaks = np.argwhere((strength == ndimage.maximum_filter(strength, 3)) & (strength > 0))
        for y, x in peaks[np.argsort(-strength[tuple(peaks.T)], kind="stable")]:
            radius = np.sqrt(2) * widths[scale_indices[y, x]]
            if all(np.hypot(y - row, x - col) > max(radius, other_radius) for row, col, other_radius, _ in blobs):
                blobs.append((y, x, radius, strength[y, x]))
            if len(blobs) == count:
                break
    table = pd.DataFrame(blobs, columns=["row", "col", "radius", "strength"], dtype=float)
    table[["row", "col"]] = (table[["row", "col"]] + 0.5) * np.divide(film.shape, reduced.shape) - 0.5
    return table.assign(radius=table.radius / zoom)


def rank_candidates(predictor: Predictor, label: object, film: Film, spacings: Spacings, count: int) -> pd.DataFrame:
    """The `count` strongest blobs in the film's own pixels, ranked by their odds of being a `label`."""
    image, window = predictor.resample_image(film, spacings), predictor.view.window
    marks = find_candidates(image, compute_breast_mask(image), min(window), count)
    centres = marks[["row", "col"]].to_numpy()
    assessed = predictor.assess_windows([image[compute_window_indices(image.shape, at, window)] for at in centres])
    marks.insert(3, "probability", assessed[f"p_{label}"])
    marks = marks.join(assessed.filter(["novelty", "novel"]))
    zoom = np.divide(film.shape, image.shape)
    marks[["row", "col"]] = ((centres + 0.5) * zoom - 0.5).round().astype(int)
    marks["radius"] = (marks.radius * zoom.mean()).round(1)
    # Training sets match their false positives to the findings on blob strength, so a classifier learns nothing
    # from it, and has never seen a faint blob. Strength is separate evidence: its square multiplies the odds.
    marks.insert(3, "score", special.logit(marks.probability.to_numpy(float)) + 2 * np.log(marks.strength))
    return marks.sort_values(["score", "strength"], ascending=False, ignore_index=True)
