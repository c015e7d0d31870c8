"""The networks' input features at each level. Stored networks depend on every constant here."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax.hpnn import features
from hipjax.hpnn.design import Form
from hipjax.hpnn.features import Images

# Maps a Gaussian pyramid to each level's list of feature images.
FeatureGroup = Callable[[list[Images], Form], list[list[Images]]]

_SECOND_DIFFERENCE = np.array([1, -2, 1])


def _compress_range(values: Images) -> Images:
    return values * jax.lax.rsqrt(1 + jnp.abs(values))


def _estimate_noise(images: Images) -> Float[Array, "n 1 1 1"]:
    """Return the squared mean root of the finest detail, which is robust to edges and specks."""
    detail = jnp.abs(features.correlate_separable(images, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE)) / 6
    is_tissue = detail > 0  # constant background has no noise to measure
    return (jnp.sqrt(detail).sum((1, 2), keepdims=True) / (is_tissue.sum((1, 2), keepdims=True) + 1)) ** 2 + 1e-4


def compute_gradient_inputs(pyramid: list[Images], form: Form) -> list[list[Images]]:
    """Return the radial and tangential gradients and their squares; extended inputs add the brightness."""
    levels = []
    for level, image in enumerate(pyramid):
        gradients = features.compute_radial_gradients(image, form.polar) * 8 / 1.6**level
        gradients = _compress_range(gradients) if form.extended_inputs else gradients
        levels.append([gradients, gradients**2 / 2] + [image / 2] * form.extended_inputs)
    return levels


def compute_energy_inputs(pyramid: list[Images], form: Form) -> list[list[Images]]:
    """Return the integrated pyramid of steered energies; extended inputs add the signed G2 responses.

    Energy alone cannot distinguish a bright speck from a dark one, or from an edge.
    """
    noise = _estimate_noise(pyramid[0])
    steered = [features.compute_steered_features(image / (4 * 2**level * noise)) for level, image in enumerate(pyramid)]
    integrated = features.build_integrated_pyramid([energies for energies, _ in steered])
    return [
        [jnp.log1p(energies)] + [_compress_range(responses)] * form.extended_inputs
        for energies, (_, responses) in zip(integrated, steered, strict=True)
    ]


def compute_inputs(images: Images, groups: Sequence[FeatureGroup], level_count: int, form: Form) -> list[Images]:
    """Concatenate the `groups` at each level, finest first. Extended inputs end with the radius."""
    pyramid = features.build_gaussian_pyramid(images, level_count, form.polar)
    levels = []
    for image, *group_features in zip(pyramid, *(group(pyramid, form) for group in groups), strict=True):
        channels = [channel for group in group_features for channel in group]
        if form.extended_inputs:
            vertical, horizontal = features.compute_offsets(image.shape[1:3])
            channels.append(jnp.broadcast_to(vertical if form.polar else np.hypot(vertical, horizontal), image.shape))
        levels.append(jnp.concatenate(channels, -1))
    return levels
