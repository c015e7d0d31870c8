"""The combined network: a coarse-to-fine pass adds context to the inputs of a fine-to-coarse pass."""

from typing import override

import jax.numpy as jnp
import numpy as np

from hipjax.hpnn.design import Design
from hipjax.hpnn.features import Images
from hipjax.hpnn.inputs import compute_energy_inputs, compute_gradient_inputs, compute_inputs
from hipjax.hpnn.layers import Convolution, DownwardPass, UpwardPass, make_output_layer
from hipjax.hpnn.mass_network import MassNetwork

_CONTEXT_WIDTH = 8  # the downward pass only adds context, so a few 1 x 1 units suffice


class CombinedNetwork(MassNetwork):
    downward: DownwardPass

    def __init__(self, design: Design, class_count: int, rng: np.random.Generator) -> None:
        self.design, input_counts = design, self.count_inputs(design)
        self.downward = DownwardPass(input_counts, _CONTEXT_WIDTH, design.form._replace(kernel_size=1), rng)
        self.upward = UpwardPass([count + _CONTEXT_WIDTH for count in input_counts], design.width, design.form, rng)
        self.output = make_output_layer(self.upward.output_count, class_count, rng)

    @staticmethod
    @override
    def compute_inputs(design: Design, images: Images) -> list[Images]:
        return compute_inputs(images, [compute_gradient_inputs, compute_energy_inputs], design.levels, design.form)

    @override
    def __call__(self, inputs: list[Images]) -> Images:
        with_context = [jnp.concatenate(pair, -1) for pair in zip(inputs, self.downward(inputs), strict=True)]
        return self.output(self.upward(with_context))

    @override
    def get_named_layers(self) -> dict[str, Convolution]:
        return self.downward.get_named_layers("downward") | super().get_named_layers()
