"""timm's ResNets with basic blocks (He et al., 2016), with batch normalisation frozen."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from hipjax.detection.backbones.base import Backbone, Tiles
from hipjax.detection.layers import FeatureMap, Weights, convolve, standardise_channels

_NORMALISATION_EPSILON = 1e-5
_GREY_MEAN, _GREY_DEVIATION = 0.449, 0.226  # ImageNet's, averaged over the colours


@dataclasses.dataclass(frozen=True)
class ResNet(Backbone):
    """A residual network with basic blocks.

    Args:
        widths: Channels of each stage.
        block_counts: Basic blocks of each stage.
    """

    kind = "resnet"
    widths: tuple[int, ...]
    block_counts: tuple[int, ...]

    @property
    def stride(self) -> int:
        return 8

    @property
    def channel_counts(self) -> tuple[int, ...]:
        return self.widths[1:]

    @classmethod
    def convert(cls, tensors: Mapping[str, np.ndarray]) -> tuple[Self, Weights]:
        """The architecture and weights of a timm state dictionary, for grey images."""
        weights: Weights = {}

        def add_layer(name: str, convolution: str, normalisation: str) -> None:
            gain, bias, mean, variance = (
                tensors[f"{normalisation}.{key}"] for key in ("weight", "bias", "running_mean", "running_var")
            )
            weights[f"{name}/kernel"] = tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0)
            weights[f"{name}/scale"] = scale = gain / np.sqrt(variance + _NORMALISATION_EPSILON)
            weights[f"{name}/bias"] = bias - scale * mean

        add_layer("stem", "conv1", "bn1")
        weights["stem/kernel"] = weights["stem/kernel"].sum(2, keepdims=True)
        block_counts = [
            sum(key.startswith(f"layer{s}.") and key.endswith("conv1.weight") for key in tensors) for s in "1234"
        ]
        for stage, block_count in enumerate(block_counts):
            for block in range(block_count):
                source = f"layer{stage + 1}.{block}"
                add_layer(f"{stage}/{block}/first", f"{source}.conv1", f"{source}.bn1")
                add_layer(f"{stage}/{block}/second", f"{source}.conv2", f"{source}.bn2")
                if stage and not block:
                    add_layer(f"{stage}/shortcut", f"{source}.downsample.0", f"{source}.downsample.1")
        return cls(tuple(len(weights[f"{stage}/0/first/bias"]) for stage in range(4)), tuple(block_counts)), weights

    def compute_features(self, weights: Weights, tiles: Tiles, key: PRNGKeyArray | None) -> list[FeatureMap]:
        hidden = jax.nn.relu(convolve(weights, "stem", (tiles[..., None] - _GREY_MEAN) / _GREY_DEVIATION, 2))
        padding = ((0, 0), (1, 1), (1, 1), (0, 0))
        hidden = jax.lax.reduce_window(hidden, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        stages = []
        for stage, block_count in enumerate(self.block_counts):
            for block in range(block_count):
                stride = 2 if stage and not block else 1
                change = jax.nn.relu(convolve(weights, f"{stage}/{block}/first", hidden, stride))
                shortcut = convolve(weights, f"{stage}/shortcut", hidden, 2) if stride == 2 else hidden
                hidden = jax.nn.relu(shortcut + convolve(weights, f"{stage}/{block}/second", change))
            stages.append(standardise_channels(hidden))
        return stages[1:]
