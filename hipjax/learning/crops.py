"""Random crops of the training images, and the windows that are held out to measure progress."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hipjax.learning.training_set import TrainingSet

_HELD_OUT_SHARE = 1 / 32
_MAX_HELD_OUT_PIXELS = 2**18
_MIN_READ_SHARE = 1 / 40  # of a large image, which is cut into crops each time that it is read


class Crop(NamedTuple):
    pixels: Float[np.ndarray, "rows cols *channels"]  # in grey levels, with dither of one step
    image_index: int
    corner: Int[np.ndarray, "2"]
    centre: Float[np.ndarray, "2"]  # of the zones, in the crop's coordinates


class CropSampler:
    """Draws crops at any offset, in proportion to the images' weighted areas.

    Args:
        data: The training images.
        window_side: The side of the held-out windows.
        rng: Chooses those windows.
    """

    def __init__(self, data: TrainingSet, window_side: int, rng: np.random.Generator) -> None:
        self._data, self._window_side = data, window_side
        grids = -(-data.shapes // window_side) * (data.weights > 0)[:, None]
        stops = np.cumsum(grids.prod(1))
        count = np.clip(stops[-1] * _HELD_OUT_SHARE, 1, max(1, _MAX_HELD_OUT_PIXELS // window_side**2))
        windows = np.sort(rng.choice(stops[-1], int(count), replace=False))
        self.held_out: list[Crop] = []
        for index, group in itertools.groupby(windows, lambda window: int(np.searchsorted(stops, window, "right"))):
            image, limits = data.read_image(index), np.maximum(data.shapes[index] - window_side, 0)
            for window in group:
                position = np.unravel_index(stops[index] - 1 - window, grids[index])
                corner = np.minimum(np.multiply(position, window_side), limits)
                self.held_out.append(self._cut(image, index, corner, (window_side, window_side), rng))
        # A set of a few windows cannot spare one, so its progress is measured on pixels that it also trains on.
        self._excluded = self.held_out if stops[-1] >= 10 else []

    def _cut(
        self, image: np.ndarray, index: int, corner: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Crop:
        pixels = image[corner[0] : corner[0] + shape[0], corner[1] : corner[1] + shape[1]]
        dither = (rng.random(pixels.shape, np.float32) - 0.5) * self._data.units.step
        return Crop(pixels + dither, index, corner, self._data.get_centre(index) - corner)

    def generate_crops(self, side: int, multiple: int, rng: np.random.Generator) -> Iterator[Crop]:
        """Yield crops without end. A side under `side` is cut to a `multiple`, if it is long enough to spare one."""
        shapes = self._data.shapes
        crop_shapes = np.where(shapes > 2 * multiple, np.minimum(side, (shapes - 1) // multiple * multiple), shapes)
        crop_counts = np.ceil(_MIN_READ_SHARE * shapes.prod(1) / crop_shapes.prod(1)).astype(int)
        rates = np.cumsum(self._data.sizes / (crop_counts * crop_shapes.prod(1)))
        while True:
            index = int(np.searchsorted(rates, rng.random() * rates[-1], "right"))
            image, shape = self._data.read_image(index), crop_shapes[index]
            for corner in rng.integers(shapes[index] - shape + 1, size=(crop_counts[index], 2)):
                yield self._cut(image, index, corner, tuple(shape), rng)

    def find_training_blocks(self, crop: Crop, block: int) -> Bool[np.ndarray, " blocks"]:
        """Return which of a crop's blocks, in raster order, overlap no held-out window."""
        starts = crop.corner + block * np.indices(-(-np.array(crop.pixels.shape[:2]) // block)).reshape(2, -1).T
        corners = [window.corner for window in self._excluded if window.image_index == crop.image_index]
        offsets = starts[:, None] - np.reshape(corners, (-1, 2))
        overlaps = (offsets > -block) & (offsets < self._window_side)
        return ~overlaps.all(2).any(1)
