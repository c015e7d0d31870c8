"""Layers of the heat-map networks, as functions of a flat dictionary of named arrays."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.patches import FeatureMap

type Weights = dict[str, Array | np.ndarray]


def make_convolution(
    name: str, size: int, input_count: int, output_count: int, rng: np.random.Generator, gain: float = 1.0
) -> Weights:
    """A `size` x `size` kernel that multiplies the variance of its input by `gain`, and a zero bias."""
    deviation = np.sqrt(gain / (size * size * input_count))
    kernel = rng.normal(0, deviation, (size, size, input_count, output_count))
    return {f"{name}/kernel": kernel.astype(np.float32), f"{name}/bias": np.zeros(output_count, np.float32)}


def convolve(weights: Weights, name: str, features: FeatureMap, stride: int = 1) -> FeatureMap:
    """Apply the kernel `name` with zero padding, then its per-channel scale if it has one, and its bias."""
    kernel = jnp.asarray(weights[f"{name}/kernel"])
    if len(kernel) == 1:
        result = features[:, ::stride, ::stride] @ kernel[0, 0]
    else:
        padding = [((len(kernel) - stride + 1) // 2,) * 2] * 2
        result = jax.lax.conv_general_dilated(
            features, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    return result * weights.get(f"{name}/scale", 1) + weights[f"{name}/bias"]


def standardise_channels(features: Float[Array, "*batch channels"], epsilon: float = 1e-6) -> Array:
    """Layer normalisation without its affine map. The moments are in float32 whatever the input's type."""
    return jax.nn.standardize(features.astype(jnp.float32), epsilon=epsilon).astype(features.dtype)


def double_resolution(features: FeatureMap) -> FeatureMap:
    """Nearest-neighbour up-sampling by two."""
    batch_size, row_count, column_count, channel_count = features.shape
    repeated = jnp.broadcast_to(
        features[:, :, None, :, None], (batch_size, row_count, 2, column_count, 2, channel_count)
    )
    return repeated.reshape(batch_size, 2 * row_count, 2 * column_count, channel_count)


def blur(images: Float[Array, "batch rows cols"], deviation: float) -> Float[Array, "batch rows cols"]:
    """A Gaussian blur of `deviation` pixels, renormalised at the edges, as two matrix products."""

    def make_matrix(length: int) -> Array:
        index = jnp.arange(length, dtype=images.dtype)
        matrix = jnp.exp(-jnp.square((index[:, None] - index) / deviation) / 2)
        matrix = jnp.where(matrix > 1e-6, matrix, 0)  # subnormal products are slow on a CPU
        return matrix / matrix.sum(1, keepdims=True)

    return make_matrix(images.shape[1]) @ images @ make_matrix(images.shape[2]).T
