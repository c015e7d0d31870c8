"""The DINOv2 vision transformer (Oquab et al., 2024)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hipjax._utils.patches import split_patches
from hipjax.detection.backbones.base import Backbone, Tiles
from hipjax.detection.layers import FeatureMap, Weights, standardise_channels

type Tokens = Float[Array, "batch tokens width"]

_COLOUR_MEANS, _COLOUR_DEVIATIONS = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's
_HEAD_WIDTH = 64
_MAX_DROP_RATE = 0.15  # stochastic depth, at the last block
_RATE_DECAY = 0.8  # of the learning rate, per block from the last
_BLOCK_SOURCES = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "attention": "attention.output.dense",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
    "first_norm": "norm1",
    "second_norm": "norm2",
}


def _apply_block(tokens: Tokens, weights: Weights, branch_gains: Float[Array, "2 batch 1 1"]) -> Tokens:
    def project(name: str, values: Tokens) -> Tokens:
        return values @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    def normalise(name: str, values: Tokens) -> Tokens:
        return standardise_channels(values) * weights[f"{name}/scale"] + weights[f"{name}/bias"]

    normalised = normalise("first_norm", tokens)
    query, key, value = (
        project(name, normalised).reshape(*tokens.shape[:2], -1, _HEAD_WIDTH) for name in ("query", "key", "value")
    )
    # cuDNN's fused kernel takes half precision only, which is what a GPU trains in.
    attended = jax.nn.dot_product_attention(
        query, key, value, implementation="cudnn" if tokens.itemsize == 2 else "xla"
    )
    tokens += project("attention", attended.reshape(tokens.shape)) * weights["attention/scale"] * branch_gains[0]
    hidden = jax.nn.gelu(project("expand", normalise("second_norm", tokens)))
    return tokens + project("contract", hidden) * weights["contract/scale"] * branch_gains[1]


@dataclasses.dataclass(frozen=True)
class Transformer(Backbone):
    """A vision transformer.

    Args:
        patch_size: Pixels per token along each side.
        width: Channels of a token.
        block_count: Transformer blocks. Their weights are stacked along a first axis.
    """

    kind = "transformer"
    patch_size: int
    width: int
    block_count: int

    @property
    def stride(self) -> int:
        return self.patch_size // 2

    @property
    def channel_counts(self) -> tuple[int, ...]:
        return self.width // 4, 2 * self.width

    @classmethod
    def convert(cls, tensors: Mapping[str, np.ndarray]) -> tuple[Self, Weights]:
        """The architecture and weights of a `Dinov2Model` state dictionary, for grey images."""
        block_count = sum(key.endswith("norm1.bias") for key in tensors)

        def stack_blocks(key: str) -> np.ndarray:
            return np.stack([tensors[f"encoder.layer.{block}.{key}"].T for block in range(block_count)])

        weights: Weights = {
            "blocks/attention/scale": stack_blocks("layer_scale1.lambda1"),
            "blocks/contract/scale": stack_blocks("layer_scale2.lambda1"),
        }
        for name, source in _BLOCK_SOURCES.items():
            weights[f"blocks/{name}/{'scale' if 'norm' in name else 'kernel'}"] = stack_blocks(f"{source}.weight")
            weights[f"blocks/{name}/bias"] = stack_blocks(f"{source}.bias")
        # A grey image has three equal colours, so their normalisation folds into the patch embedding.
        kernel = tensors["embeddings.patch_embeddings.projection.weight"] / _COLOUR_DEVIATIONS[:, None, None]
        bias = tensors["embeddings.patch_embeddings.projection.bias"] - kernel.sum((2, 3)) @ _COLOUR_MEANS
        width, positions = len(kernel), tensors["embeddings.position_embeddings"][0]
        weights["patches/kernel"] = kernel.sum(1).reshape(width, -1).T
        weights["patches/bias"] = bias
        weights["patches/positions"] = positions[1:].reshape(math.isqrt(len(positions)), -1, width)
        weights["patches/class_token"] = tensors["embeddings.cls_token"][0, 0] + positions[0]
        return cls(kernel.shape[-1], width, block_count), weights

    def compute_features(self, weights: Weights, tiles: Tiles, key: PRNGKeyArray | None) -> list[FeatureMap]:
        grid = split_patches(tiles[..., None], self.patch_size) @ weights["patches/kernel"] + weights["patches/bias"]
        grid += jax.image.resize(weights["patches/positions"], grid.shape[1:], "cubic")
        batch_size, row_count, column_count, width = grid.shape
        class_tokens = jnp.broadcast_to(weights["patches/class_token"], (batch_size, 1, width))
        tokens = jnp.concatenate([class_tokens, grid.reshape(batch_size, -1, width)], axis=1)

        branch_gains = jnp.ones((self.block_count, 2, batch_size, 1, 1))
        if key is not None:
            keep_rates = 1 - np.linspace(0, _MAX_DROP_RATE, self.block_count).reshape(-1, 1, 1, 1, 1)
            branch_gains = jax.random.bernoulli(key, keep_rates, branch_gains.shape) / keep_rates

        def apply_block(tokens: Tokens, block: tuple[Weights, Array]) -> tuple[Tokens, Tokens]:
            tokens = _apply_block(tokens, *block)
            return tokens, tokens

        blocks = {name.removeprefix("blocks/"): x for name, x in weights.items() if name.startswith("blocks/")}
        outputs = jax.lax.scan(apply_block, tokens, (blocks, branch_gains.astype(tokens.dtype)))[1]
        early, middle, last = (
            standardise_channels(outputs[(self.block_count - 1) * third // 3, :, 1:]).reshape(grid.shape)
            for third in (1, 2, 3)
        )
        # An early block's channels are dealt to the four quarters of each patch, which halves the stride.
        quarters = early.reshape(batch_size, row_count, column_count, 2, -1).swapaxes(2, 3)
        return [quarters.reshape(batch_size, 2 * row_count, 2 * column_count, -1), jnp.concatenate([middle, last], -1)]

    def get_rate_factor(self, name: str) -> Array | float:
        if not name.startswith("blocks/"):
            return _RATE_DECAY**self.block_count
        factors = _RATE_DECAY ** jnp.arange(self.block_count, dtype=jnp.float32)[::-1]
        return factors.reshape(-1, 1, 1) if name.endswith("kernel") else factors[:, None]
