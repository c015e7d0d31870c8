"""The training loop of one network."""

import functools
from collections.abc import Iterator

import equinox as eqx
import jax
import numpy as np
import optax

from hipjax.hpnn.network import Batch, Network


@functools.partial(jax.jit, static_argnames="stage")
def update_network[N: Network](
    network: N, state: optax.OptState, batch: Batch, learning_rate: float, stage: int
) -> tuple[N, optax.OptState]:
    """Take one optimiser step on the layers that `stage` trains."""
    gradients = jax.grad(type(network).compute_loss)(network, batch, stage)
    with jax.default_matmul_precision("highest"):  # Muon's orthogonalisation has no precision argument
        updates, state = network.make_optimiser().update(gradients, state, network)
    updated = optax.apply_updates(network, optax.tree.scale(learning_rate, updates))
    return eqx.tree_at(lambda tree: tree.select_trainable(stage), network, updated.select_trainable(stage)), state


def train_network[N: Network](network: N, batches: Iterator[Batch]) -> Iterator[N]:
    """Yield the network after each step. The learning rate has a linear warm-up and a cosine decay in each stage."""
    design = network.design
    for stage in reversed(range(network.stage_count)):
        state = network.make_optimiser().init(network)
        for fraction in (np.arange(design.steps) + 0.5) / design.steps:
            learning_rate = design.learning_rate * min(10 * fraction, (1 + np.cos(np.pi * fraction)) / 2)
            network, state = update_network(network, state, next(batches), float(learning_rate), stage)
            yield network
