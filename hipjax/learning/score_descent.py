"""Training of a graph's `ScoreNetwork`, by denoising crops under noise of random strength."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax.learning.crops import Crop, CropSampler
from hipjax.learning.descent import Descent
from hipjax.learning.training_set import TrainingSet
from hipjax.model.model import Model
from hipjax.model.score_network import Matrices, ScoreNetwork, ScoreParameters

_CROP_SIDE, _BATCH_SIZE = 48, 8
_POOL_SIZE = 512  # crops that are shuffled together
_PASS_COUNT = 24  # over the training pixels, at the default number of iterations
_DEFAULT_ITERATION_COUNT = 50
_MIN_STEP_COUNT = 400  # by then the network denoises photographs better than the Gaussian density does
_MARKED_SHARE = 0.06  # of the crops
_LOSS_FLOOR = 0.03  # of the noise variance; keeps crops that are nearly blank from dominating the logarithm


class _Batch(NamedTuple):
    clean: Float[np.ndarray, "batch rows cols channels"]
    noise: Float[np.ndarray, "batch rows cols channels"]  # of unit variance
    sigma: Float[np.ndarray, " batch"]
    sigma_range: Float[np.ndarray, "2"]


def _compute_loss(network: ScoreNetwork, matrices: Matrices, batch: _Batch) -> Float[Array, ""]:
    """The mean log of each crop's squared error, so that every noise level and contrast counts alike, as in PSNR."""
    noisy = jnp.asarray(batch.clean + batch.sigma[:, None, None, None] * batch.noise)
    change = network.compute_change(ScoreParameters(matrices, batch.sigma_range), noisy, jnp.asarray(batch.sigma))
    return jnp.log(jnp.square(change + batch.noise).mean((1, 2, 3)) + _LOSS_FLOOR).mean()


_evaluate_loss = jax.jit(_compute_loss, static_argnums=0)


def _draw_marker(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> None:
    """Add a bar or a box of high contrast, like a burnt-in label, which tissue alone would never teach."""
    (top, left), (height, width) = rng.integers(_CROP_SIDE - 4, size=2), np.exp(rng.uniform(0, 3.7, 2)).astype(int)
    pixels[top : top + height, left : left + width] += rng.choice([-1, 1]) * sigma * np.exp(rng.uniform(2, 5.5))


class ScoreDescent(Descent):
    """The objective is the negated loss on fixed windows, under fixed noise."""

    learning_rate = 0.005
    loss = staticmethod(_compute_loss)

    def __init__(self, network: ScoreNetwork, data: TrainingSet, iteration_count: int, seed: int) -> None:
        super().__init__(iteration_count, seed)
        self.static, self._units, rng = network, data.units, np.random.default_rng(seed)
        pass_step_count = data.shapes[data.weights > 0].prod(1).sum() / (_BATCH_SIZE * _CROP_SIDE**2)
        total = min(_PASS_COUNT * pass_step_count, network.step_count) * iteration_count / _DEFAULT_ITERATION_COUNT
        self.step_count = int(np.ceil(max(total, min(_MIN_STEP_COUNT, network.step_count)) / iteration_count))
        self._sampler = CropSampler(data, _CROP_SIDE, rng)
        # Noise well under the images' own finest detail is not worth removing, and well over their spread hides them.
        detail = float(np.median(next(summary.band_std for summary in data.summaries if len(summary.band_std))))
        self._sigma_range = np.array([min(detail, 1) / 4, 1.5], np.float32)
        windows = list(itertools.islice(itertools.cycle(self._sampler.held_out), 4 * _BATCH_SIZE))
        self._evaluation_batches = [
            self._make_batch(x, rng) for x in itertools.batched(windows, _BATCH_SIZE, strict=True)
        ]

    def initialise_model(self, model: Model, start: ScoreParameters | None) -> Model:
        """Return the model with the weights of `start`, or with random ones."""
        rng = np.random.default_rng(self._seed)
        matrices = start.matrices if start else self.static.initialise_matrices(model.graph.channels, rng)
        return self.replace_weights(model, jax.device_put(matrices))

    def get_weights(self, model: Model) -> Matrices:
        assert model.score_parameters is not None
        return model.score_parameters.matrices

    def replace_weights(self, model: Model, weights: Matrices) -> Model:
        return dataclasses.replace(model, score_parameters=ScoreParameters(weights, jnp.asarray(self._sigma_range)))

    def _make_batch(self, crops: Sequence[Crop], rng: np.random.Generator) -> _Batch:
        low, high = np.log(self._sigma_range)
        sigmas, images = np.exp(rng.triangular(low, 0.35 * low + 0.65 * high, high, len(crops))), []
        for crop, sigma in zip(crops, sigmas, strict=True):
            pixels = np.atleast_3d(self._units.centre(crop.pixels, np.float32))
            pixels = np.pad(pixels, [*((0, _CROP_SIDE - side) for side in pixels.shape[:2]), (0, 0)], "symmetric")
            if rng.random() < _MARKED_SHARE:
                _draw_marker(pixels, sigma, rng)
            images.append(np.rot90(pixels, rng.integers(4))[:: rng.choice([-1, 1])])
        clean = np.array(images)
        return _Batch(
            clean,
            np.asarray(rng.standard_normal(clean.shape, np.float32)),
            sigmas.astype(np.float32),
            self._sigma_range,
        )

    def generate_batches(self, rng: np.random.Generator) -> Iterator[_Batch]:
        crops = self._sampler.generate_crops(_CROP_SIDE, 1, rng)
        while True:
            pool = list(itertools.islice(crops, _POOL_SIZE))
            for indices in rng.permutation(_POOL_SIZE).reshape(-1, _BATCH_SIZE):
                yield self._make_batch([pool[index] for index in indices], rng)

    def compute_objective(self, model: Model) -> float:
        losses = [_evaluate_loss(self.static, self.get_weights(model), batch) for batch in self._evaluation_batches]
        return -float(np.mean(losses))
