"""Training images, prepared once for any number of passes."""

import functools
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from hipjax.data.images import (
    ImageFiles,
    ImageLike,
    check_centres,
    check_item,
    get_image_paths,
    load_images,
    make_sequence,
    select_images,
)
from hipjax.learning import statistics
from hipjax.learning.pooling import PooledSums, pool_moments
from hipjax.learning.prior import summarise_layer
from hipjax.learning.sharding import Cluster
from hipjax.learning.statistics import LayerStatistics
from hipjax.model import symmetry
from hipjax.model.batching.chunks import Chunk, generate_chunks
from hipjax.model.batching.terms import TermCache
from hipjax.model.emissions.base import Rotation
from hipjax.model.engine.geometry import compute_log_jacobians
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.model.model import Model
from hipjax.model.units import Units, check_one_bit_depth, measure_units, summarise_image

CACHE_BYTES = 2**28  # of decoded files
_CHUNK_CACHE_RATIO = 3  # the transformed images may take this many times as much, which holds the largest films
_SAMPLE_PIXELS = 2**20


def compute_image_digest(image: np.ndarray) -> bytes:
    """Return a SHA-256 of an image's shape and values, whatever its type."""
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(np.ascontiguousarray(image, float).data)
    return digest.digest()


def _check_weights(weights: ArrayLike | None, image_count: int) -> Float[np.ndarray, " images"]:
    if not image_count:
        raise ValueError("the set of images is empty")
    values = np.ones(image_count) if weights is None else np.ma.asarray(weights, float).filled(np.nan)
    if values.shape != (image_count,) or not 0 <= values.min() <= values.max() < np.inf:
        raise ValueError(f"weights must be one finite number >= 0 for each of the {image_count} images")
    if not values.any():
        raise ValueError("at least one image needs a weight above zero")
    return values


def _rotate_pooled_sums(layer: Layer, rotation: Rotation, sums: PooledSums) -> PooledSums:
    pooled = rotation._replace(component_sources=np.zeros(1, int)).rotate_moments(sums[0][None])[0]
    return pooled, sums[1][rotation.feature_sources[: len(layer.bands)]]


class TrainingSet:
    """Iterates over chunks of trees: from memory if they fit in its cache, and otherwise from the images again.

    It serves every graph that differs from `graph` in its label sizes only.
    With `devices` on several hosts, it reads only this host's share of the images. `init` supplies the units and the
    contexts' parameters; the other arguments are those of `fit`.
    """

    def __init__(
        self,
        graph: Graph,
        images: Iterable[ImageLike],
        *,
        init: Model | None = None,
        seed: int = 0,
        centres: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        batch_pixels: int | None = None,
        devices: Sequence[jax.Device] | None = None,
        check_units: bool = True,
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a Graph, such as hipjax.graphs.hip(), not {type(graph).__name__}")
        self._graph, self._images, self._batch_pixels = graph, make_sequence(images, graph.channels), batch_pixels
        self.paths = [path for path in get_image_paths(self._images) if path]
        self._centres = check_centres(centres, len(self._images))
        self.weights, self.cluster = _check_weights(weights, len(self._images)), Cluster(devices)
        self._local_indices = self.cluster.select_local(np.arange(len(self._images)))
        self._decoded: dict[int, np.ndarray] = {}
        self._cache: list[Chunk] | None = None

        log_determinants, self.shapes, summaries = self._measure_images(
            init.units.detach() if init else None, check_units
        )
        self.units = init.units.detach() if init else measure_units(summaries[self.weights > 0])
        if check_units and not init:
            self._check_grey_scales(summaries)
        self.sizes = summaries[:, 0] * self.weights  # each image's weighted pixel count
        self.pixel_count = float(self.sizes.sum())
        log_scale = np.log(float(self.units.scale))
        self.log_jacobian = float(self.weights @ log_determinants - self.pixel_count * graph.channels * log_scale)

        rng = np.random.default_rng([seed, 0, 1])
        contexts = [x.context for x in init.parameters] if init else [x.initialise_context(rng) for x in graph.layers]
        self.contexts = jax.tree.map(lambda x: np.asarray(x, np.float32), contexts)
        if graph.trains_in_minibatches:  # the moments only start the descent, so a sample will do
            used = np.flatnonzero(self.weights)
            chunks = self._generate_chunks(used[:: -(-int(summaries[used, 0].sum()) // _SAMPLE_PIXELS)])
        else:
            chunks = self._fill_cache(summaries[self._local_indices, 0].sum())
        pooled = self.cluster.sum_over_hosts(pool_moments(graph, self.contexts, chunks, self.weights))
        pooled = symmetry.average_rotations(graph.layers, pooled, _rotate_pooled_sums)
        step = float(self.units.step / self.units.scale)
        self.summaries = [
            summarise_layer(layer, sums, counts, step)
            for layer, (sums, counts) in zip(graph.layers, pooled, strict=True)
        ]

    def _measure_images(self, units: Units | None, check_units: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each image's log-determinant, shape and `summarise_image` (with `units`, only its size)."""
        log_determinants, shapes = np.zeros(len(self._images)), np.zeros((len(self._images), 2), int)
        summaries = np.zeros((len(self._images), 5 + self._graph.channels))
        remaining_bytes = CACHE_BYTES if isinstance(self._images, ImageFiles) else 0
        images = self._read_images(self._local_indices, units.check if units and check_units else None)
        for index, image in zip(self._local_indices, images, strict=True):
            summaries[index] = summarise_image(image) if units is None else image.size / self._graph.channels
            shapes[index] = image.shape[:2]
            log_determinants[index] = compute_log_jacobians(self._graph, image.shape, 1.0).sum()
            if (remaining_bytes := remaining_bytes - image.nbytes) >= 0:
                self._decoded[index] = np.array(image)  # a view would keep its file's other channels alive
        return self.cluster.sum_over_hosts((log_determinants, shapes, summaries))

    def read_image(self, index: int) -> np.ndarray:
        return self._decoded[index] if index in self._decoded else check_item(self._images, index, self._graph.channels)

    def get_centre(self, index: int) -> Float[np.ndarray, "2"]:
        return (self.shapes[index] - 1) / 2 if self._centres is None else self._centres[index]

    def _check_grey_scales(self, summaries: np.ndarray) -> None:
        used = np.flatnonzero(self.weights)
        check_one_bit_depth(summaries[used], used)
        for index in np.intersect1d(used[self.units.is_suspect(summaries[used])], self._local_indices):
            self.units.check_training_image(self.read_image(index), f"image {index}")

    def _read_images(
        self, indices: Int[np.ndarray, " n"], check: Callable[[np.ndarray, str], None] | None = None
    ) -> Iterator[np.ndarray]:
        uncached = [index for index in indices if index not in self._decoded]
        is_whole_set = np.array_equal(uncached, np.arange(len(self._images)))
        fresh = load_images(
            self._images if is_whole_set else select_images(self._images, uncached), check, self._graph.channels
        )
        return (self._decoded[index] if index in self._decoded else next(fresh) for index in indices)

    def _generate_chunks(self, indices: Int[np.ndarray, " n"]) -> Iterator[Chunk]:
        centres = None if self._centres is None else self._centres[indices]
        for chunk in generate_chunks(self._graph, self.units, self._read_images(indices), centres, self._batch_pixels):
            yield chunk._replace(image_indices=np.where(chunk.image_indices >= 0, indices[chunk.image_indices], -1))

    def _fill_cache(self, pixel_count: float) -> Iterator[Chunk]:
        cached, total_bytes = [], 0
        device_bytes = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)  # a CPU reports none
        limit = device_bytes // 3 or _CHUNK_CACHE_RATIO * CACHE_BYTES
        for chunk in self:
            total_bytes += (chunk_bytes := sum(values.nbytes for values in jax.tree.leaves(chunk.forest)))
            expected_bytes = chunk_bytes * pixel_count / (len(chunk.image_indices) * self._graph.transform.block**2)
            cached.append(chunk)
            if max(total_bytes, expected_bytes) > limit:
                cached.clear()
            yield chunk
        self._cache = self.cluster.distribute_chunks(cached) or None

    def __iter__(self) -> Iterator[Chunk]:
        return self._generate_chunks(self._local_indices) if self._cache is None else iter(self._cache)

    def compute_statistics(
        self, graph: Graph, parameters: Sequence[LayerParameters], batch: Int[np.ndarray, " n"] | None = None
    ) -> tuple[float, list[LayerStatistics]]:
        """Return the E-step's log-likelihood and statistics, over all images or over those of `batch`."""
        chunks = iter(self) if batch is None else self._generate_chunks(self.cluster.select_local(batch))
        floors = [summary.floor for summary in self.summaries]
        arguments = graph, TermCache(graph, parameters, floors), chunks, self.weights
        if self.cluster.mesh is None:
            results = statistics.sum_on_one_device(*arguments)
        else:
            results = self.cluster.sum_in_rounds(*arguments, self._empty_chunk)
        log_likelihood, totals = statistics.total_statistics(graph, parameters, floors, results)
        log_likelihood, totals = self.cluster.sum_over_hosts((np.array(log_likelihood), totals))
        return float(log_likelihood), totals

    @functools.cached_property
    def _empty_chunk(self) -> Chunk:
        one_tree = np.zeros((self._graph.transform.block,) * 2 + self._graph.channel_shape, np.float32)
        (chunk,) = generate_chunks(self._graph, self.units, [one_tree], None, self._batch_pixels)
        return chunk._replace(image_indices=np.full_like(chunk.image_indices, -1))

    def compute_fingerprints(self) -> tuple[str, str]:
        """Return a hash of the images' CRCs, order, weights and centres, and a stronger one of shapes and values."""
        checksums, digests = np.zeros(len(self._images)), np.zeros((len(self._images), 8))
        for index, image in zip(self._local_indices, self._read_images(self._local_indices), strict=True):
            checksums[index] = zlib.crc32(np.ascontiguousarray(image, float).data)
            digests[index] = np.frombuffer(compute_image_digest(image), "<u4")
        checksums, digests = self.cluster.sum_over_hosts((checksums, digests))
        parts = checksums, self.sizes, () if self._centres is None else self._centres
        checksum = hashlib.sha256(b"".join(np.array(part, float).tobytes() for part in parts))
        return checksum.hexdigest(), hashlib.sha256(digests.tobytes()).hexdigest()
