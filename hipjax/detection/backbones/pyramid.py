"""The HPNN made dense: the fine-to-coarse pass over a Laplacian pyramid. The head is the coarse-to-fine pass."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from hipjax._utils.patches import split_patches
from hipjax.detection.backbones.base import Backbone, Tiles
from hipjax.detection.layers import (
    FeatureMap,
    Weights,
    blur,
    convolve,
    make_convolution,
    standardise_channels,
)

_CONTRAST_FLOOR = 0.003  # on a grey scale from 0 to 1; flatter areas are not amplified further


@dataclasses.dataclass(frozen=True)
class Pyramid(Backbone):
    """Residual blocks at each level, fed by the level below and by that level's own band of the image.

    Args:
        patch_size: Pixels per position of the finest level.
        widths: Hidden units per level, finest first.
        block_counts: Residual blocks per level.
        output_level: The finest level that the head reads.
    """

    kind = "pyramid"
    patch_size: int = 4
    widths: tuple[int, ...] = (24, 48, 64, 96)
    block_counts: tuple[int, ...] = (1, 1, 2, 1)
    output_level: int = 1

    @property
    def stride(self) -> int:
        return self.patch_size << self.output_level

    @property
    def channel_counts(self) -> tuple[int, ...]:
        return self.widths[self.output_level :]

    def compute_inputs(self, tiles: Tiles) -> list[FeatureMap]:
        """Per level, the patches of the reduced image and of its band-pass part divided by the local contrast."""
        inputs, image = [], tiles.astype(jnp.float32)
        for level in range(len(self.widths)):
            band = image - blur(image, 2.0)
            contrast = blur(jnp.abs(band), 12.0) + _CONTRAST_FLOOR * 2**level
            inputs.append(
                split_patches(jnp.stack([3 * image - 1.5, jnp.arcsinh(band / contrast)], -1), self.patch_size)
            )
            image = split_patches(image[..., None], 2).mean(-1)
        return [level_inputs.astype(tiles.dtype) for level_inputs in inputs]

    def initialise_weights(self, rng: np.random.Generator) -> Weights:
        probe = jax.ShapeDtypeStruct((1, *[self.patch_size << len(self.widths)] * 2), np.float32)
        weights: Weights = {}
        for level, (width, inputs) in enumerate(
            zip(self.widths, jax.eval_shape(self.compute_inputs, probe), strict=True)
        ):
            weights |= make_convolution(f"{level}/input", 1, inputs.shape[-1], width, rng)
            if level:
                weights |= make_convolution(f"{level}/reduce", 1, 4 * self.widths[level - 1], width, rng)
            for block in range(self.block_counts[level]):
                weights |= make_convolution(f"{level}/{block}/first", 3, width, width, rng, gain=2)
                weights |= make_convolution(f"{level}/{block}/second", 3, width, width, rng, gain=0.1)
        return weights

    def compute_features(self, weights: Weights, tiles: Tiles, key: PRNGKeyArray | None) -> list[FeatureMap]:
        levels: list[FeatureMap] = []
        # Without the barrier XLA computes the inputs again in every consumer.
        for level, inputs in enumerate(jax.lax.optimization_barrier(self.compute_inputs(tiles))):
            hidden = convolve(weights, f"{level}/input", inputs)
            if levels:
                hidden += convolve(weights, f"{level}/reduce", split_patches(levels[-1], 2))
            for block in range(self.block_counts[level]):
                change = jax.nn.relu(convolve(weights, f"{level}/{block}/first", hidden))
                hidden += convolve(weights, f"{level}/{block}/second", change)
            levels.append(standardise_channels(hidden, epsilon=0.1))
        return levels[self.output_level :]
