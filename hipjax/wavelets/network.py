"""A learned context: a small convolutional network over what is already known."""

import dataclasses
import numbers
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float, PyTree

from hipjax._utils.parts import Settings
from hipjax.wavelets.context import Feature, Patch

_MAX_WIDTH, _MAX_BLOCK_COUNT = 1024, 16


@dataclasses.dataclass(frozen=True)
class Network(Patch, kind="Network"):
    """A convolution over a patch of the known bands, then gated 1 x 1 convolutions.

    The patch is divided by its contrast, and `f` is multiplied by it again, so that what the network learns from faint
    edges serves strong ones too. Each level and child position has its own weights. `AdaptiveMixture` is the emission
    that makes full use of `f`.

    Args:
        size: The patch's side, which is odd.
        centre: False hides the brightness from the network.
        passes: As in `Patch`.
        widths: The hidden units at depths 1, 2, ...; the last serves all greater depths.
        block_count: The number of residual blocks.

    Example:
        >>> import hipjax as hj
        >>> [len(layer.context) for layer in hj.Graph(hj.Packet(depth=3), Network(widths=(16, 8))).layers]
        [16, 8, 8]
    """

    size: int = 5
    passes: int = 4
    widths: Sequence[int] = (64, 48, 32)
    block_count: int = 2
    trains_in_minibatches = True

    def __post_init__(self) -> None:
        super().__post_init__()
        widths = (self.widths,) if isinstance(self.widths, numbers.Number) else tuple(self.widths)
        if not widths or not all(isinstance(width, int) and 1 <= width <= _MAX_WIDTH for width in widths):
            raise ValueError(f"widths must be integers from 1 to {_MAX_WIDTH}, got {self.widths!r}")
        if not isinstance(self.block_count, int) or not 0 <= self.block_count <= _MAX_BLOCK_COUNT:
            raise ValueError(f"block_count must be an integer from 0 to {_MAX_BLOCK_COUNT}, got {self.block_count!r}")
        object.__setattr__(self, "widths", widths)

    def get_settings(self) -> Settings:
        patch = {"size": self.size, "centre": self.centre, "passes": self.passes}
        return patch | {"widths": self.widths, "block_count": self.block_count} | self.get_subclass_settings(Network)

    def initialise_parameters(self, features: Sequence[Feature], rng: np.random.Generator) -> PyTree:
        from hipjax.wavelets.network_layers import initialise_network  # other graphs need not import Equinox

        depth = features[0][0].count(".") + 1
        width = self.widths[min(depth, len(self.widths)) - 1]
        return initialise_network(features, depth, width, self.block_count, rng)

    def apply_parameters(self, parameters: PyTree, features: Float[Array, " features"]) -> Float[Array, " f"]:
        return parameters(features)
