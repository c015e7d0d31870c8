"""The heat-map network: a backbone, and a coarse-to-fine head over its feature maps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hipjax.detection.backbones.base import Backbone, Tiles
from hipjax.detection.layers import Weights, convolve, double_resolution, make_convolution

# Channel 0 is the log-odds of a lesion's centre, and channel 1 the log of its radius in pixels.
type HeatMaps = Float[Array, "batch y x 2"]

_INITIAL_OUTPUTS = (-4.0, 2.7)  # lesions are rare, and have a radius of about 15 pixels


@dataclasses.dataclass(frozen=True)
class Network:
    """A backbone with its head.

    Args:
        backbone: Gives the feature maps.
        head_width: Hidden units of the head.
    """

    backbone: Backbone
    head_width: int

    def initialise_head(self, rng: np.random.Generator) -> Weights:
        weights: Weights = {}
        for level, channel_count in enumerate(self.backbone.channel_counts):
            weights |= make_convolution(f"head/{level}/lateral", 1, channel_count, self.head_width, rng)
            weights |= make_convolution(f"head/{level}/merge", 3, self.head_width, self.head_width, rng)
        weights |= make_convolution("head/output", 1, self.head_width, 2, rng, gain=0.01)
        return weights | {"head/output/bias": np.array(_INITIAL_OUTPUTS, np.float32)}

    def compute_heat_maps(self, weights: Weights, tiles: Tiles, key: PRNGKeyArray | None = None) -> HeatMaps:
        """The outputs at every `backbone.stride` pixels, for tiles whose grey levels run from about 0 to 1."""
        hidden = None
        for level, features in reversed(list(enumerate(self.backbone.compute_features(weights, tiles, key)))):
            lateral = convolve(weights, f"head/{level}/lateral", features)
            merged = lateral if hidden is None else lateral + double_resolution(hidden)
            hidden = merged + convolve(weights, f"head/{level}/merge", jax.nn.relu(merged))
        assert hidden is not None
        return convolve(weights, "head/output", jax.nn.relu(hidden).astype(jnp.float32))
