"""The fine-to-coarse network, for masses: radial and tangential gradients in, all levels trained jointly."""

from typing import override

import numpy as np

from hipjax.hpnn.design import Design
from hipjax.hpnn.features import Images
from hipjax.hpnn.inputs import compute_gradient_inputs, compute_inputs
from hipjax.hpnn.layers import UpwardPass, make_output_layer
from hipjax.hpnn.mass_network import MassNetwork


class FineToCoarseNetwork(MassNetwork):
    def __init__(self, design: Design, class_count: int, rng: np.random.Generator) -> None:
        self.design = design
        self.upward = UpwardPass(self.count_inputs(design), design.width, design.form, rng)
        self.output = make_output_layer(self.upward.output_count, class_count, rng)

    @staticmethod
    @override
    def compute_inputs(design: Design, images: Images) -> list[Images]:
        return compute_inputs(images, [compute_gradient_inputs], design.levels, design.form)

    @override
    def __call__(self, inputs: list[Images]) -> Images:
        return self.output(self.upward(inputs))
