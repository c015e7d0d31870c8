"""Gradient training of a heat-map network."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from hipjax.detection.augmentation import Augmentation, Crops, TrainingFilms, render_crops
from hipjax.detection.layers import Weights
from hipjax.detection.loss import compute_loss
from hipjax.detection.network import Network

_WARM_UP_SHARE = 0.06
_WEIGHT_DECAY = 0.05


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The optimiser's settings.

    Args:
        step_count: Optimiser steps.
        batch_size: Crops per step.
        learning_rate: The head's peak rate.
        backbone_rate: The backbone's, as a share of the head's.
        use_muon: Orthogonalise the kernels' updates. From random weights that needs far fewer steps than AdamW.
    """

    step_count: int
    batch_size: int
    learning_rate: float
    backbone_rate: float = 1.0
    use_muon: bool = False


class TrainingState(NamedTuple):
    step: int
    weights: Weights
    optimiser_state: optax.OptState


def _make_optimiser(use_muon: bool) -> optax.GradientTransformation:
    """At a learning rate of one, so that one compiled step serves every schedule."""

    def select_kernels(weights: Weights) -> dict[str, bool]:
        return {name: name.endswith("kernel") for name in weights}

    def get_matrix_axes(weights: Weights) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
        axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
        return {name: axes if name.endswith("kernel") and "output" not in name else None for name in weights}

    if use_muon:
        update = optax.contrib.muon(
            1.0, weight_decay=_WEIGHT_DECAY, consistent_rms=0.2, muon_weight_dimension_numbers=get_matrix_axes
        )
    else:
        update = optax.adamw(1.0, weight_decay=_WEIGHT_DECAY, mask=select_kernels)
    return optax.chain(optax.clip_by_global_norm(2.0), update)


def start_training(weights: Weights, schedule: Schedule) -> TrainingState:
    return TrainingState(0, weights, jax.jit(_make_optimiser(schedule.use_muon).init)(weights))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _take_step(
    network: Network,
    augmentation: Augmentation,
    use_muon: bool,
    weights: Weights,
    optimiser_state: optax.OptState,
    pixels: Float[Array, " pixels"],
    crops: Crops,
    rates: Float[np.ndarray, "2"],
    seed: np.uint32,
) -> tuple[Weights, optax.OptState, Float[Array, ""]]:
    # A GPU is several times as fast in bfloat16. The master weights, the loss and all predictions stay in float32.
    dtype = jnp.bfloat16 if jax.default_backend() == "gpu" else jnp.float32
    noise_key, network_key = jax.random.split(jax.random.key(seed))
    tiles = render_crops(pixels, crops, augmentation, noise_key).astype(dtype)

    def evaluate_loss(weights: Weights) -> Float[Array, ""]:
        heat_maps = network.compute_heat_maps(optax.tree.cast(weights, dtype), tiles, network_key)
        return compute_loss(heat_maps, crops.lesions, network.backbone.stride)

    loss, gradients = jax.value_and_grad(evaluate_loss)(weights)
    updates, optimiser_state = _make_optimiser(use_muon).update(gradients, optimiser_state, weights)

    def get_rate(name: str) -> Array | float:
        return rates[0] if name.startswith("head/") else rates[1] * network.backbone.get_rate_factor(name)

    return {name: weights[name] + get_rate(name) * updates[name] for name in weights}, optimiser_state, loss


def iterate_training(
    network: Network,
    state: TrainingState,
    films: TrainingFilms,
    augmentation: Augmentation,
    schedule: Schedule,
    seed: int,
) -> Iterator[tuple[TrainingState, Float[Array, ""]]]:
    """The state and the loss after each remaining step. A step's randomness depends on `seed` and its index alone."""
    pixels = jax.device_put(films.pixels)
    weights, optimiser_state = jax.device_put(state[1:])
    for step in range(state.step, schedule.step_count):
        rng, share = np.random.default_rng([seed, step]), (step + 0.5) / schedule.step_count
        rate = schedule.learning_rate * min(share / _WARM_UP_SHARE, (1 + np.cos(np.pi * share)) / 2)
        weights, optimiser_state, loss = _take_step(
            network,
            augmentation,
            schedule.use_muon,
            weights,
            optimiser_state,
            pixels,
            films.draw_crops(augmentation, schedule.batch_size, rng),
            np.array([rate, rate * schedule.backbone_rate], np.float32),
            rng.integers(2**32, dtype=np.uint32),
        )
        yield TrainingState(step + 1, weights, optimiser_state), loss
