"""The coarse-to-fine network, for calcifications: steered energies in, levels trained in turn from the coarsest."""

from collections.abc import Iterator
from typing import override

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from hipjax.hpnn import specks
from hipjax.hpnn.design import Design
from hipjax.hpnn.features import Images
from hipjax.hpnn.inputs import compute_energy_inputs, compute_inputs
from hipjax.hpnn.layers import Convolution, DownwardPass, make_output_layer
from hipjax.hpnn.network import WEIGHT_DECAY, Batch, Network, RegionReader, sample_balanced

_CROP_SIDE = 48  # training uses squares of this side, cropped near the centre
_SIMULATED_FRACTION = 0.35  # of each batch


class CoarseToFineNetwork(Network):
    """Gives the logit of a speck at each pixel. Its targets are maps of `specks.Annotation`; stage k trains level k."""

    downward: DownwardPass
    outputs: list[Convolution]

    def __init__(self, design: Design, class_count: int, rng: np.random.Generator) -> None:
        self.design = design
        self.downward = DownwardPass(self.count_inputs(design), design.width, design.form._replace(polar=False), rng)
        self.outputs = [make_output_layer(design.width, 1, rng) for _ in range(design.levels)]

    @staticmethod
    @override
    def compute_inputs(design: Design, images: Images) -> list[Images]:
        return compute_inputs(images, [compute_energy_inputs], design.levels, design.form._replace(polar=False))

    def __call__(self, inputs: list[Images], level: int = 0) -> Float[Array, "n y x"]:
        return self.outputs[level](self.downward(inputs, level)[0])[..., 0]

    @override
    def get_named_layers(self) -> dict[str, Convolution]:
        outputs = {f"outputs[{level}]": layer for level, layer in enumerate(self.outputs)}
        return self.downward.get_named_layers("downward") | outputs

    @property
    @override
    def stage_count(self) -> int:
        return self.design.levels

    @override
    def select_trainable(self, stage: int) -> object:
        return [*self.downward.levels[stage], self.outputs[stage]]

    @override
    def sample_batches(
        self, read_region: RegionReader, targets: np.ndarray, indices: Int[np.ndarray, " n"], rng: np.random.Generator
    ) -> Iterator[Batch]:
        design, side = self.design, min(_CROP_SIDE, *targets.shape[1:])
        is_positive = np.array([targets[index].any() for index in indices])
        # Annotated specks are better training data than simulated ones.
        simulate = design.form.augmented and not any(specks.Annotation.SPECK in target for target in targets)
        is_simulated = np.arange(design.batch_size) < design.batch_size * _SIMULATED_FRACTION * simulate
        while True:
            selected = indices[sample_balanced(is_positive.astype(int), design.batch_size, rng)]
            selected[is_simulated] = rng.choice(indices[~is_positive], is_simulated.sum())
            crops, annotations = (np.zeros((design.batch_size, side, side), dtype) for dtype in (np.float32, np.int8))
            for slot, index in enumerate(selected.tolist()):
                pair = [read_region(index), targets[index]]
                if design.form.augmented:
                    flipped_axes = tuple(axis for axis in (0, 1) if rng.random() < 0.5)
                    pair = [np.flip(array.T if slot % 2 else array, flipped_axes) for array in pair]
                top, left = ((np.array(pair[0].shape) - side) * rng.uniform(0.3, 0.7, 2)).round().astype(int)
                crops[slot], annotations[slot] = (array[top : top + side, left : left + side] for array in pair)
                if is_simulated[slot]:
                    specks.add_specks(crops[slot], annotations[slot], rng)
            yield Batch(_compute_batch_inputs(design, crops[..., None]), annotations)

    @override
    def compute_loss(self, batch: Batch, stage: int) -> Float[Array, ""]:
        return specks.compute_speck_loss(self(batch.inputs, stage), batch.targets, stage, self.design.cluster)

    @override
    def make_optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1.0, weight_decay=WEIGHT_DECAY))


_compute_batch_inputs = jax.jit(CoarseToFineNetwork.compute_inputs, static_argnums=0)


@jax.jit
def compute_speck_logits(
    network: CoarseToFineNetwork, regions: Float[Array, "n rows cols"]
) -> Float[Array, "n rows cols"]:
    """Return the logit of a speck at each pixel. With augmentation, average it over a rotation by 180°."""
    if not network.design.form.augmented:
        return network(network.compute_inputs(network.design, regions[..., None]))
    images = jnp.concatenate([regions, regions[:, ::-1, ::-1]])[..., None]
    upright, rotated = jnp.split(network(network.compute_inputs(network.design, images)), 2)
    return (upright + rotated[:, ::-1, ::-1]) / 2
