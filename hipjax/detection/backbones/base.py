"""The interface between a backbone and the heat-map head."""

import abc
from typing import ClassVar

from jaxtyping import Array, Float, PRNGKeyArray

from hipjax.detection.layers import FeatureMap, Weights

type Tiles = Float[Array, "batch rows cols"]


class Backbone(abc.ABC):
    """A frozen, hashable architecture. Its weights are a separate dictionary."""

    kind: ClassVar[str]  # the name in stored files

    @property
    @abc.abstractmethod
    def stride(self) -> int:
        """Pixels per position of the finest feature map, which is the heat map's stride."""

    @property
    @abc.abstractmethod
    def channel_counts(self) -> tuple[int, ...]:
        """The channels of each feature map, finest first."""

    @abc.abstractmethod
    def compute_features(self, weights: Weights, tiles: Tiles, key: PRNGKeyArray | None) -> list[FeatureMap]:
        """Feature maps, finest first, each half the size of the last. `key` is given in training only."""

    def get_rate_factor(self, name: str) -> Array | float:
        """What the learning rate of the weight `name` is multiplied by."""
        return 1.0
