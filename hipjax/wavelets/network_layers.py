"""The layers of the `Network` context, as Equinox modules that act on one node's patch."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray
from hipjax.wavelets.bands import remove_channel
from hipjax.wavelets.context import Feature

_MIN_CONTRAST = 1e-4  # in centred units; the finest grey step that a model assumes


class GatedBlock(eqx.Module):
    """`h + C (A h ⊙ gate(B h + b))`. The product lets the context choose a linear predictor, or measure an energy."""

    values: Float[AnyArray, "width width"]
    gates: Float[AnyArray, "width width"]
    gate_bias: Float[AnyArray, " width"]
    output: Float[AnyArray, "width width"]

    def __call__(self, hidden: Float[Array, " width"]) -> Float[Array, " width"]:
        gates = self.gates @ hidden + self.gate_bias
        return hidden + self.output @ (self.values @ hidden * gates * jax.lax.rsqrt(1 + gates * gates))


class PatchNetwork(eqx.Module):
    """One layer's network, for one child position."""

    embedding: Float[AnyArray, "width features"]
    condition_embedding: Float[AnyArray, "width conditions"]  # of the log-contrast, a constant and the brightnesses
    blocks: tuple[GatedBlock, ...]
    contrast_gains: tuple[float, ...] = eqx.field(static=True)  # 0 for a brightness
    brightness_gains: tuple[tuple[int, float], ...] = eqx.field(static=True)  # by feature index

    def __call__(self, features: Float[Array, " features"]) -> Float[Array, " width"]:
        differences = features * np.array(self.contrast_gains, features.dtype)
        contrast = jnp.sqrt(jnp.square(differences).mean() + _MIN_CONTRAST**2)
        brightnesses = [features[index] * gain for index, gain in self.brightness_gains]
        conditions = jnp.stack([jnp.log(contrast) + 2.5, jnp.ones_like(contrast), *brightnesses])
        hidden = self.embedding @ (differences / contrast) + self.condition_embedding @ conditions
        for block in self.blocks:
            hidden = block(hidden)
        return contrast * hidden


def initialise_network(
    features: Sequence[Feature], depth: int, width: int, block_count: int, rng: np.random.Generator
) -> PatchNetwork:
    contrast_gains, brightness_gains = [], []
    for index, (name, row, column) in enumerate(features):
        distance = max(abs(row), abs(column))
        if "H" in remove_channel(name):
            contrast_gains.append(1.0)
        else:  # low-pass differences grow with distance, and would swamp the details
            contrast_gains.append(0.5 / distance if distance else 0.0)
            brightness_gains += [] if distance else [(index, 2.0**-depth)]

    def draw_matrix(column_count: int, deviation: float) -> Float[np.ndarray, "width columns"]:
        return rng.normal(0, deviation, (width, column_count))

    def draw_block() -> GatedBlock:
        values, gates, output = (draw_matrix(width, gain / width**0.5) for gain in (1, 1, 0.3))
        return GatedBlock(values, gates, np.zeros(width), output)

    counts = len(features), 2 + len(brightness_gains)
    embedding, condition_embedding = (draw_matrix(count, len(features) ** -0.5) for count in counts)
    blocks = tuple(draw_block() for _ in range(block_count))
    return PatchNetwork(embedding, condition_embedding, blocks, tuple(contrast_gains), tuple(brightness_gains))
