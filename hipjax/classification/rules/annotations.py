"""The `points` and `masks` of a calcification training set, as maps over the regions."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from hipjax.classification.candidates import Candidate
from hipjax.classification.regions import Regions
from hipjax.classification.training_data import Annotations
from hipjax.data.images import ImageLike, check_image
from hipjax.hpnn.specks import Annotation


def _rasterise_points(candidate: Candidate, points: Float[np.ndarray, "points 2"]) -> Bool[np.ndarray, "rows cols"]:
    """Return a mask over the resampled image of `points` in the source image."""
    if not ((points > -0.5) & (points < np.array(candidate.source_shape) - 0.5)).all():
        raise ValueError(f"a point lies outside image {candidate.source_index}, of shape {candidate.source_shape}")
    mask = np.zeros(candidate.image.shape, bool)
    mask[*((points + 0.5) * np.divide(mask.shape, candidate.source_shape)).astype(int).T] = True
    return mask


def _resample_mask(candidate: Candidate, mask: ImageLike) -> Bool[np.ndarray, "rows cols"]:
    name = f"mask {candidate.source_index}"
    array = check_image(mask, name)
    if array.shape != candidate.source_shape:
        raise ValueError(f"{name} has shape {array.shape}, but its image has {candidate.source_shape}")
    # The dilation closes the gaps that magnification opens between the points.
    size = np.ceil(np.divide(candidate.image.shape, array.shape)).astype(int)
    return ndimage.maximum_filter(_rasterise_points(candidate, np.argwhere(array)), size)


def rasterise_annotations(
    regions: Regions, is_positive: Bool[np.ndarray, " images"], annotations: Annotations
) -> Int[np.ndarray, "images rows cols"]:
    """Return the `Annotation` of every pixel. A positive region with no mask may have its cluster anywhere."""
    defaults = np.where(is_positive, Annotation.CLUSTER, Annotation.BACKGROUND).astype(np.int8)
    targets = np.broadcast_to(defaults[:, None, None], (len(regions), *regions.view.window))
    if not annotations:
        return targets
    targets = targets.copy()
    for position in np.flatnonzero(is_positive).tolist():
        candidate = regions.read_candidate(position)
        window = regions.view.index_region(candidate)
        entries = {name: values[candidate.source_index] for name, values in annotations.items()}
        if (mask := entries.get("masks")) is not None:
            targets[position][~_resample_mask(candidate, mask)[window]] = Annotation.BACKGROUND
        if (points := entries.get("points")) is not None:
            is_speck = _rasterise_points(candidate, np.asarray(points, float).reshape(-1, 2))
            targets[position][is_speck[window]] = Annotation.SPECK
        if not targets[position].any():
            raise ValueError(f"image {candidate.source_index} is a finding, but its mask is empty within the window")
    return targets
