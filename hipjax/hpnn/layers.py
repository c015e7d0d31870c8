"""Layers, and the two passes over a pyramid that the networks are composed of."""

from collections.abc import Sequence
from typing import override

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax.hpnn import features
from hipjax.hpnn.design import Form
from hipjax.hpnn.features import Images


class Convolution(eqx.Module):
    """A convolution with a square kernel. An even `size` also subsamples by two."""

    weights: Float[Array, "size size inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(
        self, size: int, input_count: int, output_count: int, rng: np.random.Generator, gain: float = 2.0
    ) -> None:
        weights = rng.normal(0, np.sqrt(gain / (size * size * input_count)), (size, size, input_count, output_count))
        self.weights = jax.device_put(weights.astype(np.float32))
        self.bias = jax.device_put(np.zeros(output_count, np.float32))

    def __call__(self, images: Images, polar: bool = False) -> Images:
        margin, stride = (len(self.weights) - 1) // 2, 2 - len(self.weights) % 2
        if not margin:
            return jnp.matmul(images, self.weights[0, 0], precision="highest") + self.bias
        outputs = jax.lax.conv_general_dilated(
            features.pad_axis(images, 2, margin, margin, periodic=True) if polar else images,
            self.weights,
            (stride, stride),
            [(margin, margin), (0, 0) if polar else (margin, margin)],
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest",
        )
        return outputs + self.bias


class RingConvolution(Convolution):
    """A 1 x 1 convolution of a polar image, the second half of whose inputs are the means over the pixel's ring."""

    def __init__(self, input_count: int, output_count: int, rng: np.random.Generator) -> None:
        super().__init__(1, 2 * input_count, output_count, rng)

    @override
    def __call__(self, images: Images, polar: bool = True) -> Images:
        pairs = zip((images, images.mean(2, keepdims=True)), jnp.split(self.weights[0, 0], 2), strict=True)
        return sum((jnp.matmul(*pair, precision="highest") for pair in pairs), self.bias)


class PyramidPass(eqx.Module):
    """A stack of hidden layers at each pyramid level, finest first."""

    levels: list[list[Convolution]]
    form: Form = eqx.field(static=True)

    def apply_level(self, level: int, inputs: list[Images]) -> Images:
        hidden = jnp.concatenate(inputs, -1)
        for layer in self.levels[level]:
            hidden = self.form.activation(layer(hidden, self.form.polar))
        return hidden

    def get_named_layers(self, prefix: str) -> dict[str, Convolution]:
        return {
            f"{prefix}[{level}][{index}]": layer
            for level, layers in enumerate(self.levels)
            for index, layer in enumerate(layers)
        }


class DownwardPass(PyramidPass):
    """Passes hidden images from coarse levels to fine ones."""

    def __init__(self, input_counts: Sequence[int], width: int, form: Form, rng: np.random.Generator) -> None:
        self.form, self.levels = form, []
        for level, input_count in enumerate(input_counts):
            coarser_count = width if level + 1 < len(input_counts) else 0
            first = Convolution(form.kernel_size, input_count + coarser_count, width, rng)
            second = Convolution(1, width, width, rng)
            self.levels.append([first, second] if form.kernel_size > 1 else [first])

    def __call__(self, inputs: list[Images], finest_level: int = 0) -> list[Images]:
        """Return the hidden images of `finest_level` and all coarser levels, finest first."""
        hidden: list[Images] = []
        for level in reversed(range(finest_level, len(self.levels))):
            coarser = [features.upsample_images(x, inputs[level].shape[1:3]) for x in hidden[:1]]
            hidden.insert(0, self.apply_level(level, [inputs[level], *coarser]))
        return hidden


class UpwardPass(PyramidPass):
    """Passes hidden images from fine levels to coarse ones."""

    def __init__(self, input_counts: Sequence[int], width: int, form: Form, rng: np.random.Generator) -> None:
        self.form, self.levels, finer_count = form, [], 0
        for level, input_count in enumerate(input_counts):
            # Coarser levels have fewer pixels, so more units cost little there.
            unit_count = width * (1 + level) if form.polar else width
            size = 4 if form.polar and level == 0 else form.kernel_size
            layers = [Convolution(size, input_count + finer_count, unit_count, rng)]
            if form.polar and level > 0:
                layers.append(RingConvolution(unit_count, unit_count, rng))
            if form.polar and level > 1:
                layers.append(Convolution(3, unit_count, unit_count, rng))
            self.levels.append(layers)
            finer_count = unit_count

    @property
    def output_count(self) -> int:
        return len(self.levels[-1][-1].bias)

    def __call__(self, inputs: list[Images]) -> Images:
        """Return the hidden image of the coarsest level."""
        hidden = self.apply_level(0, inputs[:1])
        for level, level_inputs in enumerate(inputs[1:], 1):
            hidden = self.apply_level(level, [level_inputs, features.pool_images(hidden, level_inputs.shape[1:3])])
        return hidden


def make_output_layer(input_count: int, output_count: int, rng: np.random.Generator) -> Convolution:
    return Convolution(1, input_count, output_count, rng, gain=0.1)
