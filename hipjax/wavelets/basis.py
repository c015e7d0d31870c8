"""The search for the packet of least entropy."""

import collections
import dataclasses
import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax.data.images import ImageLike, load_images
from hipjax.wavelets import bands
from hipjax.wavelets.packet import Packet

_MAX_SEARCH_DEPTH = 6
_MIN_ENTROPY_GAIN = 1e-9  # so that a band of rounding errors is not split


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute_entropies(transform: Packet, depth: int, image: Float[Array, "rows cols"]) -> list[Float[Array, " bands"]]:
    """Return `−Σ p ln p` of every band down to `depth`, with `p` a coefficient's fraction of the image's energy."""
    entropies, level = [], image[None]
    for _ in range(depth):
        level = jnp.asarray(transform.split_bands(level))
        entropies.append(jax.scipy.special.entr(jnp.square(level)).sum((1, 2)))
    return entropies


def best_basis(
    images: Iterable[ImageLike],
    transform: Packet | None = None,
    *,
    max_depth: int = 3,
    symmetric: bool = True,
) -> Packet:
    """Find the packet that minimises the summed entropy of the images' coefficients.

    Args:
        images: Grey arrays or paths.
        transform: Gives the wavelet, the edges and the depth of the low-pass band, which is always split.
        max_depth: Detail bands go no deeper than this. The cost of a node grows as the square of its bands.
        symmetric: Keep the tree closed under transposition, as rotation tying needs.

    Returns:
        `transform` with the best `splits`.

    Raises:
        ValueError: If `max_depth` is not from 1 to 6.

    Example:
        >>> stripes = np.tile(np.cos(0.68 * np.pi * np.arange(16)), (16, 1))
        >>> best_basis([stripes], max_depth=2, symmetric=False).splits[0]
        'LH'
    """
    transform = transform or Packet()
    depth = min(max_depth, transform.depth)
    if not 1 <= depth <= _MAX_SEARCH_DEPTH:
        raise ValueError(f"max_depth must be from 1 to {_MAX_SEARCH_DEPTH}, got {max_depth!r}")
    entropy: dict[str, float] = collections.defaultdict(float)
    for image in load_images(images):
        centred = np.pad(image - image.mean(dtype=float), [(0, -side % 2**depth) for side in image.shape], "reflect")
        normalised = (centred / (np.linalg.norm(centred) or 1.0)).astype(np.float32)
        names = [""]
        for values in _compute_entropies(transform, depth, normalised):
            names = [child for band in names for child in bands.list_children(band)]
            for band, value in zip(names, np.asarray(values, float), strict=True):
                entropy[band] += value
                entropy[bands.transpose_band(band)] += value * symmetric

    def find_splits(band: str, remaining_depth: int) -> tuple[float, list[str]]:
        if remaining_depth == 0:
            return entropy[band], []
        children = [find_splits(child, remaining_depth - 1) for child in bands.list_children(band)]
        cost = sum(sorted(value for value, _ in children))  # sorted, so that a band and its transpose tie exactly
        if "H" in band and entropy[band] <= cost + _MIN_ENTROPY_GAIN:
            return entropy[band], []
        return cost, [band, *(split for _, splits in children for split in splits)]

    return dataclasses.replace(transform, splits=[band for band in find_splits("", depth)[1] if "H" in band])
