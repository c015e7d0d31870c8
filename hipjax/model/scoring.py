"""Log-likelihoods of many images, in compiled batches and bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from hipjax._utils.numerics import compile_kernel
from hipjax._utils.progress import make_progress_bar
from hipjax._utils.threads import map_in_threads
from hipjax.data.images import ImageLike, check_centres, load_images
from hipjax.model.batching import per_tree
from hipjax.model.batching.chunks import Chunk, generate_chunks
from hipjax.model.engine.geometry import compute_log_jacobians
from hipjax.model.model import Model, check_density


def score_levels(
    model: Model,
    images: Iterable[ImageLike],
    centres: ArrayLike | None = None,
    *,
    by_level: bool = False,
    batch_pixels: int | None = None,
    progress: bool = False,
    preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> tuple[Float[np.ndarray, "images levels"], Int[np.ndarray, " images"]]:
    """Return terms that sum to each image's log-density (with `by_level`, its levels'), and its pixel count."""
    graph, units, term_cache = check_density(model).graph, model.units.detach(), model.term_cache
    kernel = compile_kernel(per_tree.compute_level_terms if by_level else per_tree.compute_log_terms)
    shapes: list[tuple[int, ...]] = []

    def read_images() -> Iterator[np.ndarray]:
        arrays = load_images(images, units.check, graph.channels)
        for image in make_progress_bar(arrays, "scoring", "image", progress, like=images):
            shapes.append(image.shape[:2])
            yield preprocess(image)

    def score_chunk(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        terms = np.asarray(kernel(graph, term_cache.get_terms(chunk.forest), chunk.forest, {}), float).T
        starts = np.flatnonzero(np.diff(chunk.image_indices, prepend=-2))
        is_image = chunk.image_indices[starts] >= 0
        return chunk.image_indices[starts][is_image], np.add.reduceat(terms, starts)[is_image]

    chunks = generate_chunks(graph, units, read_images(), check_centres(centres), batch_pixels)
    image_indices, terms = map(np.concatenate, zip(*map_in_threads(score_chunk, chunks), strict=True))
    check_centres(centres, len(shapes))
    log_jacobians = {shape: compute_log_jacobians(graph, shape, float(units.scale)) for shape in set(shapes)}
    totals = np.array([log_jacobians[shape] for shape in shapes])
    np.add.at(totals, image_indices, terms)
    for index in np.flatnonzero(~np.isfinite(totals).all(1))[:1]:
        raise ValueError(f"image {index} has no finite score: it is too far from the model's grey levels")
    return totals, np.prod(shapes, axis=1)


def compute_mean_score(
    model: Model, images: Iterable[ImageLike], centres: ArrayLike | None, batch_pixels: int | None
) -> float:
    """Return the nats per pixel of images whose grey scale is already checked."""
    terms, pixel_counts = score_levels(model.unchecked(), images, centres, batch_pixels=batch_pixels)
    return float(terms.sum() / pixel_counts.sum())


def score(
    model: Model,
    images: Iterable[ImageLike],
    *,
    centres: ArrayLike | None = None,
    by_level: bool = False,
    batch_pixels: int | None = None,
    progress: bool = True,
) -> Float[np.ndarray, " images *levels"]:
    """Compute each image's log-density.

    Args:
        model: The density.
        images: Arrays or paths, of any sizes. A generator is read as the work proceeds.
        centres: Each image's (row, column), for graphs with zones.
        by_level: Return one column per level, as `Model.level_log_probs` does.
        batch_pixels: How many pixels go through the engine at once. The result does not depend on it.
        progress: Show a progress bar if the work takes more than a few seconds.

    Returns:
        Nats, as float64.

    Raises:
        ValueError: If an image is invalid, or clearly on another grey scale than the model's.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> score(model, images).shape
        (4,)
    """
    totals, _ = score_levels(model, images, centres, by_level=by_level, batch_pixels=batch_pixels, progress=progress)
    return totals if by_level else totals.sum(1)


def add_dither(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add uniform noise of one grey level to an image of integers. Return any other image unchanged."""
    return image + rng.uniform(-0.5, 0.5, image.shape) if (image == np.round(image)).all() else image


def bits_per_pixel(
    model: Model,
    images: Iterable[ImageLike],
    *,
    seed: int = 0,
    centres: ArrayLike | None = None,
    by_level: bool = False,
    progress: bool = True,
) -> Float[np.ndarray, " images *levels"]:
    """Compute each image's code length per pixel, `−log₂ p / (rows × columns)`. A pixel includes all its channels.

    Images of integers get uniform dither of one grey level, which makes the figure an upper bound on the length of a
    lossless code; without it, blank areas would have a negative cost.

    Args:
        model: The density.
        images: Arrays or paths, of any sizes.
        seed: Seeds the dither.
        centres: Each image's (row, column), for graphs with zones.
        by_level: Return one column per level. Each row sums to the total.
        progress: Show a progress bar if the work takes more than a few seconds.

    Returns:
        Bits per pixel, as float64.

    Raises:
        ValueError: As `score` does.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> bits_per_pixel(model, images).mean().round(1).item()  # the entropy is 2.05
        2.0
    """
    rng = np.random.default_rng(seed)
    totals, pixel_counts = score_levels(
        model, images, centres, by_level=by_level, progress=progress, preprocess=lambda image: add_dither(image, rng)
    )
    bits = totals / pixel_counts.reshape(-1, 1) / -math.log(2)
    return bits if by_level else bits.sum(1)
