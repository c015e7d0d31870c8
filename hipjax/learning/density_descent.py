"""Maximum likelihood by stochastic gradient steps, for a graph whose context is a network."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Array, Float

from hipjax.learning.crops import Crop, CropSampler
from hipjax.learning.descent import Descent
from hipjax.learning.training_set import TrainingSet
from hipjax.model.batching.chunks import count_chunk_trees, shuffle_trees
from hipjax.model.engine import messages
from hipjax.model.engine.forest import Forest
from hipjax.model.engine.parameters import LayerParameters, prepare_terms
from hipjax.model.graph import Graph
from hipjax.model.model import Model
from hipjax.model.scoring import compute_mean_score

_BATCH_PIXELS = 2**15
_POOL_PIXELS = 2**20  # of the crops whose trees are shuffled together
_CROP_SIDE = 160
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 4, 250  # per iteration; between them, an iteration is one pass over the images


def _compute_loss(graph: Graph, parameters: Sequence[LayerParameters], forest: Forest) -> Float[Array, ""]:
    log_terms = messages.pass_upward(graph, prepare_terms(graph, parameters, forest), forest)
    return -log_terms.sum() / (len(log_terms) * graph.transform.block**2)


class DensityDescent(Descent):
    """Trains every parameter on random trees. The objective is the held-out windows' log-likelihood per pixel."""

    learning_rate = 0.009
    loss = staticmethod(_compute_loss)

    def __init__(self, graph: Graph, data: TrainingSet, iteration_count: int, seed: int) -> None:
        super().__init__(iteration_count, seed)
        self.static, self._units, block = graph, data.units, graph.transform.block
        pixel_count = int(data.shapes[data.weights > 0].prod(1).sum())
        self._tree_count = count_chunk_trees(graph, int(np.clip(pixel_count // 8, block**2, _BATCH_PIXELS)))
        self.step_count = int(np.clip(pixel_count // (self._tree_count * block**2), _MIN_STEP_COUNT, _MAX_STEP_COUNT))
        self._pool_tree_count = max(self._tree_count, min(_POOL_PIXELS, pixel_count) // block**2)
        self._sampler = CropSampler(data, 2 * block, np.random.default_rng(0))

    def get_weights(self, model: Model) -> tuple[LayerParameters, ...]:
        return model.parameters

    def replace_weights(self, model: Model, weights: tuple[LayerParameters, ...]) -> Model:
        return dataclasses.replace(model, parameters=weights)

    def generate_batches(self, rng: np.random.Generator) -> Iterator[Forest]:
        graph, block = self.static, self.static.transform.block
        crops = self._sampler.generate_crops(max(1, _CROP_SIDE // block) * block, block, rng)
        while True:
            pool, is_used = list[Crop](), list[bool]()
            while sum(is_used) < self._pool_tree_count:
                pool.append(next(crops))
                is_used.extend(self._sampler.find_training_blocks(pool[-1], block).tolist())
            images, centres = [crop.pixels for crop in pool], np.array([crop.centre for crop in pool])
            for chunk in shuffle_trees(graph, self._units, images, centres, np.array(is_used), self._tree_count, rng):
                yield chunk.forest

    def compute_objective(self, model: Model) -> float:
        windows = self._sampler.held_out
        images, centres = [window.pixels for window in windows], np.array([window.centre for window in windows])
        return compute_mean_score(model, images, centres, _BATCH_PIXELS)
