"""The covariance that unit white noise in the pixels gives a node's features `[g; f]`."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import linalg

from hipjax._utils.numerics import AnyArray
from hipjax.model.engine.forest import build_forest, select_layer_features
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.wavelets.bands import remove_channel
from hipjax.wavelets.lifting import Lifting
from hipjax.wavelets.packet import Packet

_PROBE_TREE_COUNT = 5  # along each side of the image on which a custom transform is measured


def _compute_orthonormal_covariance(graph: Graph, layer: Layer) -> Float[np.ndarray, "v v"]:
    if not (graph.context and layer.context):
        return np.eye(len(layer.bands))
    # The context describes one channel, and the noise is independent between channels.
    features = [(remove_channel(name), row, column) for name, row, column in layer.context[:: graph.channels]]
    context_covariance = np.kron(graph.context.compute_noise_covariance(features), np.eye(graph.channels))
    return linalg.block_diag(np.eye(len(layer.bands)), context_covariance)


def _measure_covariances(graph: Graph) -> list[Float[np.ndarray, "v v"]]:
    """Return `J Jᵀ` for each layer, where `J` is the Jacobian of one central node's features."""

    def compute_features(image: Array) -> list[Array]:
        forest, tree = build_forest(graph, image, jnp.zeros(2)), _PROBE_TREE_COUNT**2 // 2
        return [select_layer_features(graph, layer, forest[layer.level])[:, 0, tree] for layer in graph.layers]

    shape = (_PROBE_TREE_COUNT * graph.transform.block,) * 2 + (graph.channels,) * (graph.channels > 1)
    image = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    features, jacobians = jax.jit(lambda x: (compute_features(x), jax.jacrev(compute_features)(jnp.flip(x))))(image)
    matrices = [np.asarray(jacobian, float).reshape(-1, image.size) for jacobian in jacobians]
    if not np.allclose(np.concatenate(matrices) @ image.ravel(), np.concatenate(features), 1e-3, 1e-3):
        raise ValueError(
            f"restoration needs a linear transform, but {type(graph.transform).__name__}.split_signal is not"
        )
    return [matrix @ matrix.T for matrix in matrices]


@functools.lru_cache(16)
def compute_noise_covariances(graph: Graph) -> list[Float[np.ndarray, "v v"]]:
    """Return each layer's covariance, or raise an error that names the part that is not linear.

    The built-in transforms are orthonormal, or nearly so.
    """
    if graph.context and any(layer.context for layer in graph.layers):
        if graph.context.passes > 1:
            raise ValueError(f"restoration needs a context with passes=1, got {graph.context}")
        graph.context.require_method("compute_noise_covariance", "restoration")
    if type(graph.transform) in (Packet, Lifting):
        return [_compute_orthonormal_covariance(graph, layer) for layer in graph.layers]
    return _measure_covariances(graph)


def compute_edge_gains(
    graph: Graph, layer: Layer, shape: Sequence[int], present: Bool[AnyArray, " g"] | None
) -> Float[np.ndarray, " v"]:
    """Return the factor on each feature's noise deviation that an image's odd or short sides cause.

    An unpaired sample enters the low-pass band with a gain of √2. That happens at a node which lacks the bands that
    are high-pass along an axis, and at every depth once an axis is down to one sample. The details have no such gain.
    """
    gain = 1.0
    for axis, side in enumerate(shape[:2]):
        is_high_pass = np.array([remove_channel(band)[axis - 2] == "H" for band in layer.bands])
        is_unpaired = present is not None and is_high_pass.any() and not np.asarray(present)[is_high_pass].any()
        gain *= max(2 ** graph.depths[layer.level] / side, 2 if is_unpaired else 1)
    return np.sqrt([1 if "H" in band else gain for band, _, _ in layer.features])
