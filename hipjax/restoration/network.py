"""Restoration with a model's `ScoreNetwork`. Images and deviations are in the model's centred units."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import compile_kernel
from hipjax.model.model import Model
from hipjax.model.score_network import ScoreNetwork

type Image = Float[np.ndarray, "rows cols *channels"]

VIEW_COUNT = 8  # rotations and reflections
_MIN_SIDE = 16  # a thinner image is mostly border, which the network has seen little of
_SIDE_MULTIPLE = 64  # so that nearby sizes share a program
_REFINEMENT_STEP_COUNT = 12
_REFINEMENT_START = 0.5  # the first deviation, on a log scale from the trained range's low end to its high end


def is_applicable(model: Model, shape: tuple[int, ...]) -> bool:
    return model.score_parameters is not None and min(shape[:2]) >= _MIN_SIDE


def _get_sigma_range(model: Model) -> tuple[float, float]:
    """Return the deviations that the model's network can remove."""
    assert model.score_parameters is not None
    low, high = np.asarray(model.score_parameters.sigma_range).tolist()
    return low, high


def is_trained_for(model: Model, sigma: float) -> bool:
    low, high = _get_sigma_range(model)
    return low <= sigma <= high


def compute_score(model: Model, noisy: Image, sigma: float, view: int = 0) -> Image:
    """Return `∇ ln p(noisy)`, as the network estimates it from one of the image's `VIEW_COUNT` views."""
    axes = [(), (0, 1), (0,), (1,)][view % 4]
    image = np.flip(np.atleast_3d(noisy), axes).swapaxes(0, view // 4 % 2)
    padded = np.pad(image, [*((0, -side % _SIDE_MULTIPLE) for side in image.shape[:2]), (0, 0)], "reflect")
    compute_change = compile_kernel(ScoreNetwork.compute_change)
    change = compute_change(model.graph.denoiser, model.score_parameters, padded[None], np.full(1, sigma, noisy.dtype))
    cropped = np.asarray(change)[0, : image.shape[0], : image.shape[1]]
    return np.flip(cropped.swapaxes(0, view // 4 % 2), axes).reshape(noisy.shape) / sigma


def refine_estimate(model: Model, estimate: Image, project: Callable[[Array], Array]) -> Image:
    """Ascend the prior under less and less noise, within the changes that an exact observation allows.

    This is plug-and-play restoration (Venkatakrishnan, Bouman and Wohlberg, 2013), with a projection as its data step.
    """
    low, high = _get_sigma_range(model)
    for step, sigma in enumerate(np.geomspace(low * (high / low) ** _REFINEMENT_START, low, _REFINEMENT_STEP_COUNT)):
        change = float(sigma) ** 2 * compute_score(model, estimate, float(sigma), step % (VIEW_COUNT // 2))
        estimate = estimate + np.asarray(project(jax.device_put(change)))
    return estimate
