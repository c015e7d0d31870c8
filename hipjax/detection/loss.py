"""The training loss of a heat map: a focal loss with Gaussian targets, and an absolute error on the log radius."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hipjax.detection.augmentation import Lesions
from hipjax.detection.network import HeatMaps

_POSITIVE_WIDTH, _TOLERANCE_WIDTH = 0.25, 0.5  # Gaussian deviations, as shares of a lesion's radius
_RADIUS_WEIGHT = 0.3


def compute_loss(heat_maps: HeatMaps, lesions: Lesions, stride: int) -> Float[Array, ""]:
    """The loss per crop, after Zhou, Wang and Krähenbühl (2019).

    Each lesion has a total weight of one whatever its size, spread over a narrow Gaussian about its centre. Every
    other position is a negative, with a weight that falls to zero near a lesion.
    """
    logits, log_radii = heat_maps[:, None, ..., 0], heat_maps[:, None, ..., 1]
    rows, columns = ((jnp.arange(count) + 0.5) * stride - 0.5 for count in heat_maps.shape[1:3])
    centre_row, centre_column, radius = (lesions[..., index, None, None] for index in range(3))
    squared_distance = jnp.square(rows[:, None] - centre_row) + jnp.square(columns - centre_column)

    def compute_gaussian(width: float) -> tuple[Array, Array]:
        variance = jnp.square(width * radius) + (stride / 2) ** 2
        return jnp.exp(-squared_distance / (2 * variance)) * (radius > 0), 2 * jnp.pi * variance / stride**2

    # Dividing by the whole Gaussian's sum gives a lesion at the crop's edge less weight, and one outside it none.
    positive_weights = jnp.divide(*compute_gaussian(_POSITIVE_WIDTH))
    negative_weights = (1 - compute_gaussian(_TOLERANCE_WIDTH)[0].max(1, keepdims=True)) ** 4
    probabilities = jax.nn.sigmoid(logits)
    radius_errors = jnp.abs(log_radii - jnp.log(jnp.maximum(radius, 1)))
    positive_losses = jnp.square(1 - probabilities) * jax.nn.softplus(-logits) + _RADIUS_WEIGHT * radius_errors
    negative_losses = jnp.square(probabilities) * jax.nn.softplus(logits)
    return ((positive_weights * positive_losses).sum() + (negative_weights * negative_losses).sum()) / len(heat_maps)
