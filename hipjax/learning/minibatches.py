"""Random minibatches of one shape, from images of any sizes, for gradient training."""

import collections
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Real

from hipjax.data.images import ImageFiles, ImageLike, check_item, load_images, make_sequence
from hipjax.model.model import Model

type Shape = tuple[int, ...]

_MAX_SHAPE_COUNT = 4  # each shape compiles a program; beyond this many, crops are rounded down to powers of two
_CACHE_BYTES = 2**30  # of decoded files


class Minibatch(NamedTuple):
    indices: Int[np.ndarray, " batch"]
    crops: list[Real[np.ndarray, "rows cols *channels"]]
    corners: Int[np.ndarray, "batch 2"]


class MinibatchSampler:
    """Draws a crop shape, then images that have it, so that the mean of a per-image loss is unbiased.

    Args:
        model: Gives the grey scale that the images must have, and the block that crops are aligned to.
        images: Arrays or paths.
        crop_size: The largest side of a crop, or None for whole images.
        weigh_by_area: Draw an image in proportion to its pixel count, and not uniformly.
    """

    def __init__(self, model: Model, images: Iterable[ImageLike], crop_size: int | None, weigh_by_area: bool) -> None:
        self._channels, self._block = model.graph.channels, model.graph.transform.block
        self._images, self._cache = make_sequence(images, channels=self._channels), {}
        shapes, byte_count = [], 0
        for index, image in enumerate(load_images(self._images, model.units.detach().check, self._channels)):
            shapes.append(image.shape[:2])
            byte_count += image.nbytes
            if isinstance(self._images, ImageFiles) and byte_count <= _CACHE_BYTES:
                self._cache[index] = image
        self.shapes = np.array(shapes)
        self._weights = self.shapes.prod(1) if weigh_by_area else np.ones(len(shapes))
        crop_shapes = np.minimum(self.shapes, crop_size or self.shapes)
        if crop_size and len(np.unique(crop_shapes, axis=0)) > _MAX_SHAPE_COUNT:
            crop_shapes = np.where(crop_shapes == crop_size, crop_size, 2 ** np.log2(crop_shapes).astype(int))
        groups = collections.defaultdict(list)
        for index, shape in enumerate(crop_shapes.tolist()):
            groups[tuple(shape)].append(index)
        self._groups: list[tuple[Shape, Int[np.ndarray, " n"]]] = [(k, np.array(v)) for k, v in groups.items()]
        totals = np.array([self._weights[indices].sum() for _, indices in self._groups])
        self._group_probabilities = totals / totals.sum()

    def read_image(self, index: int) -> np.ndarray:
        return self._cache[index] if index in self._cache else check_item(self._images, index, self._channels)

    def draw(self, batch_size: int, rng: np.random.Generator) -> Minibatch:
        shape, indices = self._groups[rng.choice(len(self._groups), p=self._group_probabilities)]
        if (self.shapes[indices] == shape).all():
            indices = np.sort(rng.choice(indices, min(batch_size, len(indices)), replace=False))
        else:
            indices = rng.choice(indices, batch_size, p=self._weights[indices] / self._weights[indices].sum())
        # Crops start on a block boundary, so that their trees are those that scoring the whole image would use.
        alignment = [math.gcd(side, self._block) for side in shape]
        corners = rng.integers((self.shapes[indices] - shape) // alignment + 1) * alignment
        images = map(self.read_image, indices)
        crops = [
            x[top : top + shape[0], left : left + shape[1]] for x, (top, left) in zip(images, corners, strict=True)
        ]
        return Minibatch(indices, crops, corners)
