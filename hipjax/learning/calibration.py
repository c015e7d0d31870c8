"""Calibration of a model's novelty maps on its training images."""

import collections
import dataclasses
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jaxtyping import Float

from hipjax.data.images import ImageLike, check_item, load_images, make_sequence
from hipjax.learning.sharding import Cluster
from hipjax.model import novelty
from hipjax.model.model import Model, check_density

_WINDOW_COUNT, _WINDOW_SIDE = 64, 48
_SAMPLE_COUNT = 512  # pixels per window


def add_calibration(
    model: Model,
    read_image: Callable[[int], np.ndarray],
    sizes: Float[np.ndarray, " images"],
    cluster: Cluster | None = None,
) -> Model:
    """Return the model calibrated on random windows, which the images share in proportion to their `sizes`."""
    units, cluster, rng = model.units.detach(), cluster or Cluster(None), np.random.default_rng(0)
    owners = np.searchsorted(np.cumsum(sizes) / sizes.sum(), (np.arange(_WINDOW_COUNT) + 0.5) / _WINDOW_COUNT)
    corners, points = rng.random((_WINDOW_COUNT, 2)), rng.random((_WINDOW_COUNT, 2, _SAMPLE_COUNT))
    windows: dict[tuple[int, ...], dict[int, np.ndarray]] = collections.defaultdict(dict)  # by shape and index
    for owner in np.intersect1d(owners, cluster.select_local(np.arange(len(sizes)))):
        image = read_image(owner)
        for index in np.flatnonzero(owners == owner).tolist():
            top, left = (int(corners[index, axis] * max(image.shape[axis] - _WINDOW_SIDE + 1, 0)) for axis in (0, 1))
            window = image[top : top + _WINDOW_SIDE, left : left + _WINDOW_SIDE]
            windows[window.shape][index] = np.asarray(units.centre(window, model.dtype))
    samples = np.zeros((_WINDOW_COUNT, 5, _SAMPLE_COUNT))
    for shape, group in windows.items():
        stack, step = np.array(list(group.values())), float(units.step / units.scale)
        statistics = novelty.compute_statistics(model.graph, model.term_cache.complete_terms, stack, step)
        for position, index in enumerate(group):
            rows, columns = (points[index] * np.array(shape[:2])[:, None]).astype(int)
            samples[index] = [values[position, rows, columns] for values in statistics]
    calibration = novelty.fit_calibration(np.concatenate(cluster.sum_over_hosts(samples), axis=1))
    return dataclasses.replace(model, novelty_calibration=jax.device_put(calibration))


def calibrate_novelty(model: Model, images: Iterable[ImageLike]) -> Model:
    """Return the same density, with `Model.compute_novelty_map` calibrated on these images.

    `fit`, `select` and `finetune_model` do this with their training images. Call it for a model that has no
    calibration, or to make other images the familiar ones.

    Args:
        model: A density.
        images: Arrays or paths, of any sizes.

    Returns:
        The calibrated model.

    Raises:
        ValueError: If there are no images, or one is invalid or not on the model's grey scale.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 64, 64))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> recalibrated = calibrate_novelty(model, 2 * images)
        >>> bool(recalibrated.compute_novelty_map(images[0]).mean() > model.compute_novelty_map(images[0]).mean())
        True
    """
    channels = check_density(model).graph.channels
    sequence = make_sequence(images, channels)
    sizes = np.array([image.size for image in load_images(sequence, model.units.detach().check, channels)], float)
    return add_calibration(model, lambda index: check_item(sequence, index, channels), sizes)
