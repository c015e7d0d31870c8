"""The interface that training and storage need from a network."""

import abc
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from hipjax.hpnn.design import Design
from hipjax.hpnn.features import Images
from hipjax.hpnn.layers import Convolution

RegionReader = Callable[[int], Float[np.ndarray, "rows cols"]]

WEIGHT_DECAY = 0.05


class Batch(NamedTuple):
    inputs: list[Images]
    targets: np.ndarray


class Network(eqx.Module):
    """A network over a feature pyramid. It is trained in `stage_count` stages, from the last to the first."""

    design: Design = eqx.field(static=True)

    @abc.abstractmethod
    def __init__(self, design: Design, class_count: int, rng: np.random.Generator) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def compute_inputs(design: Design, images: Images) -> list[Images]:
        """Return each level's input features, finest first."""

    @abc.abstractmethod
    def get_named_layers(self) -> dict[str, Convolution]:
        """Return every layer, by its key in a file."""

    @abc.abstractmethod
    def sample_batches(
        self, read_region: RegionReader, targets: np.ndarray, indices: Int[np.ndarray, " n"], rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield an unbounded sequence of training batches, drawn from the regions at `indices`."""

    @abc.abstractmethod
    def compute_loss(self, batch: Batch, stage: int) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def make_optimiser(self) -> optax.GradientTransformation:
        """Return the optimiser, with a learning rate of one."""

    @property
    def stage_count(self) -> int:
        return 1

    def select_trainable(self, stage: int) -> object:
        """Return the subtrees that `stage` updates."""
        return list(self.get_named_layers().values())

    @classmethod
    def count_inputs(cls, design: Design) -> list[int]:
        """Return the number of input channels at each level."""
        probe = jax.ShapeDtypeStruct((1, 2**design.levels, 2**design.levels, 1), np.float32)
        return [level.shape[-1] for level in jax.eval_shape(lambda images: cls.compute_inputs(design, images), probe)]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{key}": np.asarray(array)
            for name, layer in self.get_named_layers().items()
            for key, array in (("weights", layer.weights), ("bias", layer.bias))
        }

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return this network with the weights and biases in `arrays`, whose keys are those of `to_arrays`."""

        def select_leaves(network: Network) -> list[Array]:
            return [leaf for layer in network.get_named_layers().values() for leaf in (layer.weights, layer.bias)]

        leaves = [jax.device_put(arrays[key].reshape(array.shape)) for key, array in self.to_arrays().items()]
        return eqx.tree_at(select_leaves, self, leaves)


def sample_balanced(class_indices: Int[np.ndarray, " n"], count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` indices with replacement, with equal probability for every class."""
    weights = 1 / np.bincount(class_indices)[class_indices]
    return rng.choice(len(class_indices), count, p=weights / weights.sum())
