"""What the fine-to-coarse and combined networks share: class logits averaged over a resampled region."""

import abc
import functools
from collections.abc import Iterator
from typing import override

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from hipjax.hpnn import poses
from hipjax.hpnn.design import Design
from hipjax.hpnn.features import Images
from hipjax.hpnn.layers import Convolution, UpwardPass
from hipjax.hpnn.network import WEIGHT_DECAY, Batch, Network, RegionReader, sample_balanced

_LABEL_SMOOTHING = 0.05
_LOG_GAIN_STD = 0.2


class MassNetwork(Network):
    """A network whose coarsest level gives class logits. Its targets are class indices."""

    upward: UpwardPass
    output: Convolution

    @abc.abstractmethod
    def __call__(self, inputs: list[Images]) -> Images:
        """Return each class's logit at each pixel of the coarsest level."""

    @override
    def get_named_layers(self) -> dict[str, Convolution]:
        return self.upward.get_named_layers("upward") | {"outputs[0]": self.output}

    @override
    def sample_batches(
        self, read_region: RegionReader, targets: np.ndarray, indices: Int[np.ndarray, " n"], rng: np.random.Generator
    ) -> Iterator[Batch]:
        design, one_hot = self.design, np.eye(len(self.output.bias), dtype=np.float32)
        while True:
            selected = indices[sample_balanced(targets[indices], design.batch_size, rng)]
            log_gains = rng.normal(0, _LOG_GAIN_STD * design.form.augmented, (design.batch_size, 1, 1))
            regions = np.stack([read_region(index) for index in selected.tolist()]) * np.exp(log_gains).astype("f")
            inputs = _compute_posed_inputs(type(self), design, regions, poses.sample_poses(design, rng))
            yield Batch(inputs, one_hot[targets[selected]])

    @override
    def compute_loss(self, batch: Batch, stage: int) -> Float[Array, ""]:
        targets = optax.smooth_labels(batch.targets, _LABEL_SMOOTHING)
        return optax.softmax_cross_entropy(self(batch.inputs).mean((1, 2)), targets).mean()

    @override
    def make_optimiser(self) -> optax.GradientTransformation:
        """Return Muon, which needs a few hundred steps here where Adam needs thousands."""
        kernel_axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
        return optax.contrib.muon(
            1.0,
            weight_decay=WEIGHT_DECAY,
            consistent_rms=0.2,
            muon_weight_dimension_numbers=functools.partial(
                jax.tree.map, lambda x: kernel_axes if x.ndim == 4 else None
            ),
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute_posed_inputs(
    network_type: type[MassNetwork], design: Design, regions: Float[Array, "n rows cols"], pose: poses.Pose
) -> list[Images]:
    """A separate program: XLA would otherwise recompute the inputs inside each operation that reads them."""
    return network_type.compute_inputs(design, poses.resample_regions(design, regions, pose))


@jax.jit
def _apply_network(network: MassNetwork, inputs: list[Images]) -> Images:
    return network(inputs)


def compute_class_logits(
    network: MassNetwork, regions: Float[np.ndarray, "n rows cols"], pose: poses.Pose
) -> Float[np.ndarray, "n classes"]:
    """Return each class's logit, averaged over the pixels and over all the poses in `pose`."""
    tiled_pose = poses.Pose(*(np.concatenate([array] * len(regions)) for array in pose))
    inputs = _compute_posed_inputs(type(network), network.design, regions.repeat(len(pose.shift), axis=0), tiled_pose)
    logits = np.asarray(_apply_network(network, inputs))
    return logits.reshape(len(regions), -1, logits.shape[-1]).mean(1)


@jax.jit
def compute_class_maps(
    network: MassNetwork, region: Float[Array, "rows cols"], pose: poses.Pose
) -> Float[Array, "classes rows cols"]:
    """Distribute `compute_class_logits` of one region over the pixels under each coarse unit."""
    design, pose_count = network.design, len(pose.shift)
    grids, transpose = jax.vjp(
        lambda image: poses.resample_regions(design, jnp.broadcast_to(image, (pose_count, *image.shape)), pose), region
    )
    logits = network(network.compute_inputs(design, grids))
    terms = jax.image.resize(logits, (*grids.shape[:3], logits.shape[-1]), "linear", precision="highest") / grids.size
    return jax.vmap(lambda class_terms: transpose(class_terms[..., None])[0], in_axes=3)(terms)
