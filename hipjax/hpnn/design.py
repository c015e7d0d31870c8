"""The hyperparameters of a pyramid network and of its training."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

LIMITS = {"levels": 5, "width": 256, "steps": 10**7, "members": 64, "cluster": 100, "radius_count": 32}

# The key in a file of each field of `Design`.
_STORED_KEYS = {
    "direction": "direction",
    "paper": "paper",
    "levels": "levels",
    "width": "width",
    "steps": "steps",
    "members": "members",
    "cluster": "cluster",
    "batch_size": "batch",
    "learning_rate": "rate",
    "radius_count": "radii",
}


class Form(NamedTuple):
    """The choices in which the default networks depart from the papers' networks."""

    kernel_size: int
    activation: Callable[[Array], Array]
    polar: bool  # a mass network runs on a polar grid, where a convolution is equivariant to rotation
    extended_inputs: bool  # compressed gradients, brightness, signed G2 responses and the radius
    augmented: bool  # random poses, gains, flips and simulated specks in training; several poses in scoring


PAPER_FORM = Form(kernel_size=1, activation=jnp.tanh, polar=False, extended_inputs=False, augmented=False)
DEFAULT_FORM = Form(kernel_size=3, activation=jax.nn.relu, polar=True, extended_inputs=True, augmented=True)


@dataclasses.dataclass(frozen=True)
class Design:
    """The hyperparameters of one ensemble. Values outside `LIMITS` raise `ValueError`."""

    direction: str
    paper: bool
    levels: int
    width: int  # hidden units at the finest level
    steps: int  # optimiser steps per member and training stage
    members: int  # networks in the ensemble, each trained without one fold
    cluster: int  # connected regions that make a cluster of calcifications
    batch_size: int
    learning_rate: float
    radius_count: int  # rows of a mass network's polar grid; its square grid has twice as many

    def __post_init__(self) -> None:
        for name, limit in LIMITS.items():
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= limit:
                raise ValueError(f"{name} must be an integer from 1 to {limit}, got {value!r}")
            object.__setattr__(self, name, int(value))  # JSON cannot encode NumPy's integers

    @property
    def form(self) -> Form:
        return PAPER_FORM if self.paper else DEFAULT_FORM

    def for_fine_tuning(self, source: Self) -> Self:
        """Return this design with the layer sizes of `source`, fewer steps and a lower learning rate."""
        return dataclasses.replace(
            self,
            levels=source.levels,
            width=source.width,
            steps=self.steps // 3,
            learning_rate=self.learning_rate / 6,
        )

    def to_settings(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in _STORED_KEYS.items()}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{field: settings[key] for field, key in _STORED_KEYS.items()})


def make_default_design(direction: str, paper: bool, region_count: int, side: int) -> Design:
    """Return the defaults for `region_count` training regions whose shorter side is `side` pixels."""
    if direction == "coarse_to_fine":
        levels, steps, batch_size, learning_rate = 3, 200, 16, 3e-3
    else:
        levels, steps, batch_size, learning_rate = 4, min(400 + 2 * region_count // 3, 1500), 32, 6e-3
    width, members = (8, 1) if paper else (12, 4)
    radius_count = 32 if side >= 64 else 16
    return Design(direction, bool(paper), levels, width, steps, members, 3, batch_size, learning_rate, radius_count)
