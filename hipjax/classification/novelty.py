"""The distance of a region from the training regions.

A raw likelihood is unsuitable, because blank and blurred images are the most probable of all. The per-level
log-likelihoods (a profile) are compared with the training regions' instead, so that both tails count.

A profile's variance depends on the number of pixels, so profiles are only compared at equal shapes. A region of
another size is covered with tiles of a shape for which there is a `Reference`.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from hipjax._utils.container import Contents
from hipjax.classification.geometry import Shape, make_shape
from hipjax.classification.regions import Regions
from hipjax.classification.training_data import DENSITY_TRAINING_PIXELS, TrainingData
from hipjax.data.images import compute_window_indices
from hipjax.model.engine.geometry import compute_level_shares
from hipjax.model.graph import Graph
from hipjax.model.model import Model
from hipjax.model.scoring import score

Profiles = Float[np.ndarray, "tiles levels"]
Distances = Float[np.ndarray, " tiles"]

_EM_TOLERANCE = 1e-3  # nats per pixel; novelty needs no tighter fit
_COVARIANCE_RIDGE = 1e-4


class Tile(NamedTuple):
    reference_index: int
    shape: Shape
    start: np.ndarray  # its top left corner in the region


# Maps a region's shape and its candidate's centre to tiles.
type Tiling = Callable[[Shape, np.ndarray], list[Tile]]


def _make_central_tile(reference_index: int, shape: Shape, region_shape: Shape, centre: np.ndarray) -> Tile:
    slack = np.maximum(np.subtract(region_shape, shape), 0)
    start = centre.round() - np.array(shape) // 2
    return Tile(reference_index, shape, np.clip(start, 0, slack))


def _fits_inside(shape: Shape, region_shape: Shape) -> bool:
    return shape[0] <= region_shape[0] and shape[1] <= region_shape[1]


def _select_shapes(graph: Graph, regions: Regions) -> list[Shape]:
    """Return the view's tile shapes, less any smaller ones that the graph's emissions cannot score."""
    window, *shapes = regions.view.get_tile_shapes()
    if not all(layer.emission.implements("compute_marginal_log_evidence") for layer in graph.layers):
        shapes = [shape for shape in shapes if not np.mod(shape, graph.transform.block).any()]
    return [window, *shapes]


def _compute_profiles(model: Model, regions: Regions, tiling: Tiling) -> tuple[Profiles, np.ndarray, np.ndarray]:
    """Return each tile's profile, the position of its region, and the index of its reference."""
    view = regions.view
    records: list[tuple[int, int, int]] = []

    def iterate_tiles() -> Iterator[tuple[int, Tile, np.ndarray, np.ndarray]]:
        for position in range(len(regions)):
            candidate = regions.read_candidate(position)
            region, centre = view.cut_region(candidate), regions.locate_centre(candidate)
            for tile in tiling(region.shape, centre):
                yield position, tile, region, centre - tile.start

    def iterate_pixels() -> Iterator[np.ndarray]:
        for position, tile, region, _ in iterate_tiles():
            records.append((position, tile.reference_index, math.prod(tile.shape)))
            if tile.shape != region.shape:
                region = region[
                    compute_window_indices(region.shape, tile.start + np.array(tile.shape) // 2, tile.shape)
                ]
            yield view.normalise(region)[0]

    centres = None if model.graph.zones is None else np.array([centre for *_, centre in iterate_tiles()])
    log_probs = score(model.unchecked(), iterate_pixels(), centres=centres, by_level=True, progress=regions.progress)
    positions, reference_indices, pixel_counts = np.transpose(records)
    shares = compute_level_shares(model.graph)
    has_bands = shares > 0
    coefficient_counts = np.outer(pixel_counts, shares[has_bands])
    return log_probs[:, has_bands] / coefficient_counts, positions, reference_indices


@dataclasses.dataclass(frozen=True)
class Reference:
    """The distribution of the profiles of training tiles of one shape."""

    shape: Shape | None  # None, in files of hipjax 0.1, stands for the whole region at any size
    mean: Float[np.ndarray, " levels"]
    whitening: Float[np.ndarray, "levels levels"]
    held_out: Distances  # sorted; of tiles that neither the density nor the moments were fitted to

    @classmethod
    def fit(cls, shape: Shape, profiles: Profiles, is_training: Bool[np.ndarray, " tiles"]) -> Self:
        covariance = np.atleast_2d(np.cov(profiles[is_training].T, bias=True))
        whitening = np.linalg.cholesky(np.linalg.inv(covariance + _COVARIANCE_RIDGE * np.eye(len(covariance))))
        moments = cls(shape, profiles[is_training].mean(0), whitening, np.zeros(0))
        return dataclasses.replace(moments, held_out=np.sort(moments.compute_distances(profiles[~is_training])))

    def compute_distances(self, profiles: Profiles) -> Distances:
        """Return the Mahalanobis distances."""
        return np.linalg.norm((profiles - self.mean) @ self.whitening, axis=1)

    def compute_quantiles(self, probabilities: np.ndarray | float) -> np.ndarray:
        return np.quantile(self.held_out, probabilities, method="weibull")

    def match_quantiles(self, distances: Distances, target: Reference) -> Distances:
        """Map `distances` to the scale of `target`, so that the same share of held-out tiles exceeds each."""
        if target is self:
            return distances
        values = target.compute_quantiles(np.arange(1, len(self.held_out) + 1) / (len(self.held_out) + 1))
        # Beyond the held-out range, the map is proportional.
        bounded = np.clip(distances, self.held_out[0], self.held_out[-1])
        return np.interp(distances, self.held_out, values) * distances / np.maximum(bounded, np.finfo(float).eps)

    def to_contents(self) -> Contents:
        arrays = {"mean": self.mean, "whitening": self.whitening, "held_out": self.held_out}
        return Contents("confidence", {"shape": self.shape}, arrays)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        shape, arrays = contents.settings.get("shape"), contents.arrays
        return cls(shape and make_shape(shape), arrays["mean"], arrays["whitening"], arrays["held_out"])


@dataclasses.dataclass(frozen=True)
class NoveltyModel:
    """A density of half of the training cases, and the references of its profiles, largest shape first."""

    model: Model
    references: list[Reference]

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        regions, is_training = data.regions, data.make_validation_masks(2)[0]
        shapes, region_count = (
            _select_shapes(data.graph, regions),
            DENSITY_TRAINING_PIXELS // math.prod(regions.view.window),
        )
        model = data.fit_density(regions[is_training][: max(1, region_count)], tolerance=_EM_TOLERANCE)

        def make_tiles(region_shape: Shape, centre: np.ndarray) -> list[Tile]:
            tiles = [_make_central_tile(index, shape, region_shape, centre) for index, shape in enumerate(shapes)]
            return [tile for tile in tiles[:-1] if _fits_inside(tile.shape, region_shape)] + tiles[-1:]

        profiles, positions, reference_indices = _compute_profiles(model, regions, make_tiles)
        references = []
        for index, shape in enumerate(shapes):
            tile_is_training = is_training[positions[reference_indices == index]]
            if tile_is_training.any() and not tile_is_training.all():
                references.append(Reference.fit(shape, profiles[reference_indices == index], tile_is_training))
        return cls(model, references)

    def _make_tiles(self, region_shape: Shape, centre: np.ndarray) -> list[Tile]:
        """Return the tile about the centre and then a cover of the region, at the largest shape that fits."""
        shapes = [reference.shape or region_shape for reference in self.references]
        index = next((k for k, shape in enumerate(shapes) if _fits_inside(shape, region_shape)), len(shapes) - 1)
        tiles = [_make_central_tile(index, shapes[index], region_shape, centre)]
        if not _fits_inside(region_shape, shapes[index]):
            starts = (
                np.linspace(0, max(0, length - side), math.ceil(length / side)).round()
                for length, side in zip(region_shape, shapes[index], strict=True)
            )
            tiles += [Tile(index, shapes[index], np.array(start)) for start in itertools.product(*starts)]
        return tiles

    def compute_novelty(self, regions: Regions) -> Float[np.ndarray, " images"]:
        """Return the larger of the central tile's distance and the root mean square distance of all the tiles.

        The first is calibrated at every size. The second seldom exceeds it on ordinary images, but reads every pixel.
        """
        profiles, positions, reference_indices = _compute_profiles(self.model, regions, self._make_tiles)
        distances = np.zeros(len(profiles))
        for index, reference in enumerate(self.references):
            mask = reference_indices == index
            distances[mask] = reference.match_quantiles(reference.compute_distances(profiles[mask]), self.references[0])
        _, central_indices, tile_counts = np.unique(positions, return_index=True, return_counts=True)
        return np.maximum(distances[central_indices], np.sqrt(np.bincount(positions, distances**2) / tile_counts))

    def compute_threshold(self, novel_share: float) -> float:
        """Return the novelty that `novel_share` of the held-out training regions exceed."""
        return float(self.references[0].compute_quantiles(1 - novel_share))

    def to_contents(self) -> Contents:
        first, *others = (reference.to_contents() for reference in self.references)
        parts = {f"reference{index}": contents for index, contents in enumerate(others, 1)}
        return first.add_parts({"model": self.model.to_contents(), **parts})

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        others = [contents.get_part(f"reference{index}") for index in range(1, len(contents.settings["parts"]))]
        return cls(
            Model.from_contents(contents.get_part("model")), list(map(Reference.from_contents, [contents, *others]))
        )
