"""A network that estimates the score `∇ ln p` of noisy images, for a range of noise levels.

By Tweedie's formula the score gives the posterior mean, and least squares against clean images therefore trains it
(Vincent, 2011). It is not the gradient of a normalised density: it serves restoration, and never a likelihood.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray
from hipjax._utils.parts import Settings
from hipjax._utils.patches import FeatureMap, merge_patches, split_patches

type Matrices = dict[str, Float[AnyArray, "inputs outputs"]]

_MAX_WIDTH, _MAX_BLOCK_COUNT, _MAX_LEVEL_COUNT = 512, 16, 5
_COMPRESSION_KNEE = 12.0  # in units of sigma; larger contrasts grow only as a square root, so no edge can swamp a unit


class ScoreParameters(NamedTuple):
    matrices: Matrices
    sigma_range: Float[AnyArray, "2"]  # the noise deviations that it was trained on, in centred units


def _convolve(features: FeatureMap, matrix: Float[AnyArray, "9*inputs outputs"]) -> FeatureMap:
    kernel = jnp.reshape(matrix, (3, 3, features.shape[-1], -1))
    return jax.lax.conv_general_dilated(features, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@dataclasses.dataclass(frozen=True)
class ScoreNetwork:
    """A small U-Net that `fit` trains beside a density, and that `denoise`, `inpaint` and `upsample` then use.

    It sees local differences in units of the noise's deviation, so a change of brightness has no effect on it.

    Args:
        widths: The hidden units at each level, finest first.
        block_counts: The residual blocks at each level, both on the way down and on the way up.
        step_count: The optimiser steps for a large training set. A small set or a lower `max_iterations` gets fewer.

    Example:
        >>> import hipjax as hj
        >>> hj.graphs.hmt(denoiser=ScoreNetwork((16, 32), (1, 2))).denoiser.multiple
        2
    """

    widths: Sequence[int] = (16, 48, 80)
    block_counts: Sequence[int] = (1, 2, 3)
    step_count: int = 12000

    def __post_init__(self) -> None:
        for name, limit in {"widths": _MAX_WIDTH, "block_counts": _MAX_BLOCK_COUNT}.items():
            object.__setattr__(self, name, values := tuple(getattr(self, name)))
            if not all(isinstance(value, int) and 1 <= value <= limit for value in values):
                raise ValueError(f"{name} must be integers from 1 to {limit}, got {values}")
        if not 1 <= len(self.widths) == len(self.block_counts) <= _MAX_LEVEL_COUNT:
            raise ValueError(f"widths and block_counts must have the same length, from 1 to {_MAX_LEVEL_COUNT}")
        if not isinstance(self.step_count, int) or self.step_count < 1:
            raise ValueError(f"step_count must be an integer >= 1, got {self.step_count!r}")

    def get_settings(self) -> Settings:
        return {"widths": self.widths, "block_counts": self.block_counts, "step_count": self.step_count}

    @property
    def multiple(self) -> int:
        """What an input's sides must be multiples of."""
        return 2 ** (len(self.widths) - 1)

    def _name_blocks(self, level: int, direction: str) -> list[str]:
        is_missing = direction == "up" and level == len(self.widths) - 1
        return [] if is_missing else [f"{level}/{direction}{index}" for index in range(self.block_counts[level])]

    def initialise_matrices(self, channel_count: int, rng: np.random.Generator) -> Matrices:
        """Return starting weights, with which the score is zero."""
        first = self.widths[0]
        layout = {"input": (9 * channel_count + 2, first, 1.0), "output": (9 * first, channel_count, 0.0)}
        for level, width in enumerate(self.widths):
            for name in self._name_blocks(level, "down") + self._name_blocks(level, "up"):
                layout |= {f"{name}/spatial": (9 * width, width, 1.4), f"{name}/mixing": (width, width, 0.3)}
            if level:
                finer = 4 * self.widths[level - 1]
                layout |= {f"{level}/halving": (finer, width, 1.0), f"{level}/doubling": (width, finer, 0.5)}
        return {
            name: rng.normal(0, gain / row_count**0.5, (row_count, column_count)).astype(np.float32)
            for name, (row_count, column_count, gain) in layout.items()
        }

    def _apply_levels(self, matrices: Matrices, hidden: FeatureMap, level: int) -> FeatureMap:
        def apply_block(hidden: FeatureMap, name: str) -> FeatureMap:
            units = _convolve(hidden, matrices[f"{name}/spatial"])
            # A smooth rectifier without an exponential.
            return hidden + units * (0.5 + 0.5 * units * jax.lax.rsqrt(1 + units * units)) @ matrices[f"{name}/mixing"]

        hidden = functools.reduce(apply_block, self._name_blocks(level, "down"), hidden)
        if level + 1 < len(self.widths):
            coarse = self._apply_levels(
                matrices, split_patches(hidden, 2) @ matrices[f"{level + 1}/halving"], level + 1
            )
            hidden += merge_patches(coarse @ matrices[f"{level + 1}/doubling"], 2)
        return functools.reduce(apply_block, self._name_blocks(level, "up"), hidden)

    def compute_change(
        self,
        parameters: ScoreParameters,
        noisy: Float[Array, "batch rows cols channels"],
        sigma: Float[Array, " batch"],
    ) -> Float[Array, "batch rows cols channels"]:
        """Return `sigma · ∇ ln p(noisy)`: the posterior mean less `noisy`, in units of `sigma`."""
        (_, row_count, column_count, _), sigma = noisy.shape, sigma[:, None, None, None]
        padded = jnp.pad(noisy, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
        patches = jnp.stack([padded[:, y : y + row_count, x : x + column_count] for y, x in np.ndindex(3, 3)], -1)
        contrasts = ((patches - patches.mean(-1, keepdims=True)) / sigma[..., None]).reshape(*noisy.shape[:3], -1)
        contrasts *= jax.lax.rsqrt(jnp.sqrt(1 + jnp.square(contrasts).mean(-1, keepdims=True) / _COMPRESSION_KNEE**2))
        ones, level = jnp.ones_like(contrasts[..., :1]), jnp.log(sigma) - jnp.log(parameters.sigma_range).mean()
        hidden = jnp.concatenate([contrasts, ones, ones * level], -1) @ parameters.matrices["input"]
        return _convolve(self._apply_levels(parameters.matrices, hidden, 0), parameters.matrices["output"])
