"""Images of any size and number, as chunks of trees of one fixed shape.

The engine then compiles a few programs per graph. The transform compiles only for a size of image that fills many
chunks or, on an accelerator, half of one. It runs in NumPy otherwise, so that a few images wait for no more
compilation, and no mix of sizes adds programs.
"""

import collections
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Real

from hipjax._utils.numerics import AnyArray, compile_kernel, has_accelerator, pad_last_axes
from hipjax._utils.threads import map_in_threads
from hipjax.model.engine import geometry
from hipjax.model.engine.edges import LevelLayout, build_layout
from hipjax.model.engine.forest import Forest, LevelFeatures, analyse_images, assemble_forest, extract_trees
from hipjax.model.graph import Graph
from hipjax.model.units import Units

_UNCOMPILED_CHUNK_COUNT = 4  # of one size, on a CPU, where compiling saves only a third of the transform's time
_MIN_DEVICE_IMAGE_COUNT = 4  # of one size, so that single images of many sizes compile nothing
_MAX_PENDING_CHUNKS = 16  # of images that wait for more of their size
_SHUFFLE_RUN_PIXELS = 2**15  # transformed at once
_MAX_FLOATS_PER_PIXEL = 256  # of a default chunk's features and messages; larger graphs get smaller chunks
# glibc maps a buffer over 32 MiB anew in each call, and its page faults then take a quarter of the E-step's time.
_MAX_HEAP_FLOAT_COUNT, _MAX_HALVING_COUNT = 7 * 2**20, 2


class Chunk(NamedTuple):
    forest: Forest
    image_indices: Int[np.ndarray, " trees"]  # −1 for a tree that is only padding
    extents: Int[np.ndarray, "2 trees"]  # see `compute_tree_extents`; 0 for padding


class _Trees(NamedTuple):
    """Any number of trees, which lie along the last axis of every array."""

    levels: list[LevelFeatures]
    image_indices: Int[np.ndarray, " trees"]
    extents: Int[np.ndarray, "2 trees"]


class _Image(NamedTuple):
    position: int
    pixels: Real[np.ndarray, "rows cols *channels"]  # in grey levels
    centre: Sequence[float]


def get_default_batch_pixels() -> int:
    return 2**22 if has_accelerator() else 2**18


def _count_tree_floats(graph: Graph) -> tuple[int, int]:
    """Return the size of one tree's features and messages, and about that of all its buffers in the E-step."""
    data_size = buffer_size = 0
    for layer in graph.layers:
        # A message has an axis only for the parent's labels that some table is given.
        message_axes = {name for label in layer.tree.labels for name in label.given if name.endswith("'")}
        message_size = math.prod(layer.sizes[name] for name in message_axes)
        node_count = geometry.get_tree_side(graph, layer.level) ** 2
        data_size += node_count * (len(layer.features) + len(layer.context_inputs) + message_size)
        feature_size = len(layer.features) * (2 if layer.learned_context is None else 4)
        buffer_size += node_count * (feature_size + layer.component_count + 3 * message_size)
    return data_size, buffer_size


def count_chunk_trees(graph: Graph, batch_pixels: int | None) -> int:
    if batch_pixels is not None and not (isinstance(batch_pixels, numbers.Integral) and batch_pixels >= 1):
        raise ValueError(f"batch_pixels must be an integer >= 1, got {batch_pixels!r}")
    (data_size, buffer_size), area = _count_tree_floats(graph), graph.transform.block**2
    pixel_count = get_default_batch_pixels()
    limit = _MAX_FLOATS_PER_PIXEL * pixel_count // data_size
    for _ in range(0 if has_accelerator() else _MAX_HALVING_COUNT):
        if buffer_size * pixel_count > _MAX_HEAP_FLOAT_COUNT * area:
            pixel_count //= 2
    return max(1, min((batch_pixels or pixel_count) // area, limit))


def _transform_stack(graph: Graph, units: Units, images: AnyArray, centres: AnyArray) -> list[LevelFeatures]:
    return extract_trees(graph, analyse_images(graph, units.centre(images, np.float32)), centres)


def _cut_stack(graph: Graph, units: Units, images: Sequence[_Image], compiled_count: int) -> _Trees:
    """Transform images of one shape: in NumPy or, padded to `compiled_count` images if that is not 0, on the device."""
    padding = [images[0]._replace(position=-1)] * (max(compiled_count, len(images)) - len(images))
    positions, pixels, centres = map(np.array, zip(*images, *padding, strict=True))
    extents = np.tile(geometry.compute_tree_extents(graph, pixels.shape[1:]).T, len(positions))
    positions = positions.repeat(extents.shape[1] // len(positions))
    if compiled_count and not np.can_cast(pixels.dtype, np.float32):  # the device would round before centring
        pixels = np.asarray(units.centre(pixels, np.float32))
        units = units._replace(offset=np.zeros_like(units.offset), scale=np.ones_like(units.scale))
    transform = compile_kernel(_transform_stack) if compiled_count else _transform_stack
    levels = transform(graph, units, pixels, centres.astype(np.float32))
    return _Trees(levels, positions, extents * (positions >= 0))


def _plan_tiles(graph: Graph, units: Units, image: _Image, tree_count: int) -> Iterator[Callable[[], _Trees]]:
    """Transform a large image whole, and return jobs that cut it into runs of trees in raster order."""
    pyramid = jax.device_get(analyse_images(graph, units.centre(image.pixels, np.float32)))
    centre = np.array(image.centre, np.float32)
    row_count, column_count = geometry.compute_grid_shape(graph, -1, image.pixels.shape)
    extents = geometry.compute_tree_extents(graph, image.pixels.shape).T.reshape(2, row_count, column_count)
    height, position = max(1, tree_count // column_count), image.position

    def cut_tile(top: int, left: int) -> _Trees:
        rows, columns = slice(top, top + height), slice(left, left + tree_count)
        levels = extract_trees(graph, pyramid, centre, (range(row_count)[rows], range(column_count)[columns]))
        tile_extents = extents[:, rows, columns].reshape(2, -1)
        return _Trees(levels, np.full(tile_extents.shape[1], position), tile_extents)

    corners = itertools.product(range(0, row_count, height), range(0, column_count, tree_count))
    return (functools.partial(cut_tile, *corner) for corner in corners)


def _plan_jobs(graph: Graph, units: Units, images: Iterable[_Image], tree_count: int) -> Iterator[Callable[[], _Trees]]:
    """Yield jobs that each give up to `tree_count` trees: a stack of small images, or a tile of a large one."""
    stacks: dict[tuple[int, ...], list[_Image]] = collections.defaultdict(list)
    pending: collections.Counter[tuple[int, ...]] = collections.Counter()  # trees, by image shape
    stack_counts: collections.Counter[tuple[int, ...]] = collections.Counter()
    device_shapes: set[tuple[int, ...]] = set()

    def release_stack(shape: tuple[int, ...]) -> Callable[[], _Trees]:
        stack = stacks.pop(shape)
        capacity = tree_count // (pending.pop(shape) // len(stack))
        stack_counts[shape] += 1
        if has_accelerator():
            if 2 * len(stack) >= capacity and len(stack) * stack_counts[shape] >= _MIN_DEVICE_IMAGE_COUNT:
                device_shapes.add(shape)
            is_compiled = shape in device_shapes
        else:
            pixel_count = stack_counts[shape] * tree_count * graph.transform.block**2
            is_compiled = len(stack) == capacity and pixel_count > _UNCOMPILED_CHUNK_COUNT * get_default_batch_pixels()
        return functools.partial(_cut_stack, graph, units, stack, capacity * is_compiled)

    for image in images:
        shape = image.pixels.shape
        image_tree_count = math.prod(geometry.compute_grid_shape(graph, -1, shape))
        if image_tree_count > tree_count:
            yield from _plan_tiles(graph, units, image, tree_count)
        else:
            stacks[shape].append(image._replace(pixels=np.array(image.pixels)))  # a generator may reuse its array
            pending[shape] += image_tree_count
            full_shapes = [shape] if pending[shape] + image_tree_count > tree_count else []
            is_overfull = pending.total() > _MAX_PENDING_CHUNKS * tree_count
            yield from map(release_stack, list(stacks) if is_overfull else full_shapes)
        del image  # it may be a whole film
    yield from map(release_stack, list(stacks))


@functools.lru_cache(8)
def _build_device_layout(graph: Graph, extents: bytes, min_group_count: int) -> list[LevelLayout]:
    layout = build_layout(graph, np.frombuffer(extents, np.int32).reshape(2, -1).T, min_group_count)
    with jax.ensure_compile_time_eval():
        return [level._replace(weights=jax.device_put(level.weights)) for level in layout]


def build_chunk_layout(
    graph: Graph, extents: Int[np.ndarray, "2 trees"], min_group_count: int = 0
) -> list[LevelLayout]:
    """Return `build_layout` in one of a few shapes. Its edge groups stay on the host, where `TermCache` reads them."""
    return _build_device_layout(graph.geometry, extents.astype(np.int32).tobytes(), min_group_count)


def _join_trees(graph: Graph, parts: Sequence[_Trees], tree_count: int) -> Chunk:
    trees = parts[0] if len(parts) == 1 else jax.tree.map(lambda *values: np.concatenate(values, axis=-1), *parts)
    levels, extents = jax.tree.map(lambda values: pad_last_axes(values, (tree_count,)), (trees.levels, trees.extents))
    forest = assemble_forest(jax.device_put(levels), build_chunk_layout(graph, extents))
    return Chunk(forest, np.asarray(pad_last_axes(trees.image_indices, (tree_count,), -1)), extents)


def _rechunk_trees(graph: Graph, runs: Iterable[_Trees], tree_count: int) -> Iterator[Chunk]:
    """Yield the same trees in chunks of exactly `tree_count`. Those of a single image stay in order."""
    parts, remaining_capacity = list[_Trees](), tree_count
    for trees in runs:
        is_on_device = not isinstance(trees.levels[0].features, np.ndarray) and has_accelerator()
        is_whole = len(trees.image_indices) == tree_count or is_on_device  # padding is cheaper than a round trip
        if is_whole and not (parts and parts[-1].image_indices[-1] in trees.image_indices):
            yield _join_trees(graph, [trees], tree_count)
            continue
        trees, start = jax.device_get(trees), 0
        while start < len(trees.image_indices):
            parts.append(jax.tree.map(operator.itemgetter((..., slice(start, start + remaining_capacity))), trees))
            start, remaining_capacity = start + remaining_capacity, remaining_capacity - len(parts[-1].image_indices)
            if not remaining_capacity:
                yield _join_trees(graph, parts, tree_count)
                parts, remaining_capacity = [], tree_count
    if parts:
        yield _join_trees(graph, parts, tree_count)


def _generate_trees(
    graph: Graph,
    units: Units,
    images: Iterable[np.ndarray],
    centres: Float[np.ndarray, "images 2"] | None,
    tree_count: int,
) -> Iterator[_Trees]:
    units = jax.device_get(units)

    def locate_image(position: int, image: np.ndarray) -> _Image:
        if centres is not None and position >= len(centres):
            raise ValueError(f"there are more images than the {len(centres)} centres")
        middle = (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
        return _Image(position, image, middle if centres is None else centres[position].tolist())

    jobs = _plan_jobs(graph.geometry, units, map(locate_image, itertools.count(), images), tree_count)
    return map_in_threads(operator.call, jobs)


def generate_chunks(
    graph: Graph,
    units: Units,
    images: Iterable[np.ndarray],
    centres: Float[np.ndarray, "images 2"] | None = None,
    batch_pixels: int | None = None,
) -> Iterator[Chunk]:
    """Transform each image whole, and distribute the trees over chunks of `batch_pixels`."""
    tree_count = count_chunk_trees(graph, batch_pixels)
    return _rechunk_trees(graph, _generate_trees(graph, units, images, centres, tree_count), tree_count)


def shuffle_trees(
    graph: Graph,
    units: Units,
    images: Sequence[np.ndarray],
    centres: Float[np.ndarray, "images 2"],
    is_used: Bool[np.ndarray, " trees"],
    tree_count: int,
    rng: np.random.Generator,
) -> Iterator[Chunk]:
    """Yield chunks of random trees. `is_used` selects among all images' trees in turn, each in raster order."""

    def swap_axes(values: AnyArray) -> np.ndarray:  # with the trees first, a tree is one block of memory to gather
        return np.ascontiguousarray(np.moveaxis(np.asarray(values), -1, 0))

    runs = _generate_trees(graph, units, images, centres, max(1, _SHUFFLE_RUN_PIXELS // graph.transform.block**2) + 1)
    pool = jax.tree.map(lambda *values: np.concatenate(values), *(jax.tree.map(swap_axes, run) for run in runs))
    order = rng.permutation(np.argsort(pool.image_indices, kind="stable")[np.sum(pool.image_indices < 0) :][is_used])
    for start in range(0, max(len(order) - tree_count + 1, min(len(order), 1)), tree_count):
        indices = order[start : start + tree_count]
        trees = jax.tree.map(lambda x, indices=indices: np.ascontiguousarray(np.moveaxis(x[indices], 0, -1)), pool)
        yield _join_trees(graph, [trees], tree_count)
