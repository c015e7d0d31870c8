"""Checks of the arguments that the restoration functions share."""

import math
import numbers

import numpy as np

from hipjax.model.model import Model, check_density
from hipjax.restoration.feature_noise import compute_noise_covariances

_MAX_SIGMA = 1e18  # its square is finite in float32


def check_integer(value: object, name: str, minimum: int, maximum: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        expected = f">= {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be an integer {expected}, got {value!r}")


def check_sigma(sigma: object) -> float:
    array = np.asarray(sigma)
    if array.ndim or not np.can_cast(array.dtype, np.longdouble) or not 0 <= float(array) < _MAX_SIGMA:
        raise ValueError(f"sigma must be a finite number >= 0, got {sigma!r}")
    return float(array)


def check_linear_gaussian_model(model: Model) -> None:
    """Raise an error that names the part because of which the image is not Gaussian given the labels."""
    for layer in check_density(model).graph.layers:
        layer.emission.require_method("get_gaussian_form", "restoration")
    compute_noise_covariances(model.graph)


def check_grey_model(model: Model, function_name: str) -> None:
    check_linear_gaussian_model(model)
    if (channel_count := model.graph.channels) > 1:
        raise ValueError(
            f"{function_name} supports only grey images, but the model has {channel_count} channels; "
            "restore each channel with a grey model"
        )
