"""Specks (microcalcifications) on a logit map: simulation, the loss, and the cluster criterion."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

_MAX_THRESHOLDS = 200


class Annotation(enum.IntEnum):
    """The ground truth at one pixel of a training region."""

    BACKGROUND = 0
    CLUSTER = 1  # a cluster lies somewhere among these pixels
    SPECK = 2


def add_specks(
    region: Float[np.ndarray, "rows cols"], annotations: Int[np.ndarray, "rows cols"], rng: np.random.Generator
) -> None:
    """Add a simulated cluster in place, with a contrast of 5 to 16 times the noise level."""
    detail = np.abs(np.diff(np.diff(region, 2, 0), 2, 1))
    noise = np.median(detail[detail > 0]) / 4 if detail.any() else 0.0
    shape, count = np.array(region.shape), rng.integers(3, 10)
    points = shape / 2 + rng.normal(size=(count, 2)) * shape * rng.uniform(0.04, 0.14)
    rows, cols = np.ogrid[: shape[0], : shape[1]]
    contrast = np.exp(rng.uniform(np.log(5), np.log(16)))
    for row, col in np.clip(points, 0, shape - 1):
        row_std, col_std = rng.uniform(0.55, 1.1, 2)
        gaussian = np.exp(-(((rows - row) / row_std) ** 2) / 2) * np.exp(-(((cols - col) / col_std) ** 2) / 2)
        region += noise * contrast * rng.uniform(0.7, 1.4) * gaussian
        annotations[round(row), round(col)] = Annotation.SPECK


def _max_pool(values: Array, size: int, stride: int) -> Array:
    return jax.lax.reduce_window(values, -jnp.inf, jax.lax.max, (1, size, size), (1, stride, stride), "SAME")


def compute_speck_loss(
    logits: Float[Array, "n y x"], annotations: Int[Array | np.ndarray, "n rows cols"], level: int, cluster: int
) -> Float[Array, ""]:
    """Return the cross-entropy of the annotations, for a logit map at `level` of the pyramid.

    The positions within a cluster are unknown, so its `cluster` highest peaks are the positives. The highest peaks
    of the background are the negatives, except the first: one speck alone is not a cluster.
    """
    pooled = _max_pool(jnp.asarray(annotations, jnp.float32), 2**level, 2**level)
    detached = jax.lax.stop_gradient(logits)
    is_peak, dilated = detached == _max_pool(detached, 3, 1), _max_pool(pooled, 3, 1)

    def compute_peak_loss(mask: Array, count: int, sign: int, skip_count: int = 0) -> Array:
        peaks = jnp.where(mask & is_peak, logits, -jnp.inf).reshape(len(logits), -1)
        highest = jax.lax.top_k(peaks, min(count, peaks.shape[1]))[0][:, skip_count:]
        is_valid = jnp.isfinite(highest)
        return (jax.nn.softplus(sign * jnp.where(is_valid, highest, 0)) * is_valid).sum() / (is_valid.sum() + 1)

    is_speck = pooled == Annotation.SPECK.value
    speck_loss = (jax.nn.softplus(-logits) * is_speck).sum() / (is_speck.sum() + 1)
    background_loss = compute_peak_loss(dilated == Annotation.BACKGROUND.value, 2 * cluster, 1, min(cluster - 1, 1))
    return background_loss + (speck_loss + compute_peak_loss(pooled == Annotation.CLUSTER.value, cluster, -1)) / 2


def count_regions(values: Float[np.ndarray, "rows cols"], threshold: float) -> int:
    """Return the number of 8-connected regions of a map at or above `threshold`."""
    return int(ndimage.label(values >= threshold, np.ones((3, 3)))[1])


def compute_cluster_score(values: Float[np.ndarray, "rows cols"], cluster: int) -> float:
    """Return the largest threshold that leaves at least `cluster` regions, or the map's minimum if none does."""
    # The count increases only where the threshold passes a peak.
    peaks = np.unique(values[values == ndimage.maximum_filter(values, 3)])[::-1][:_MAX_THRESHOLDS]
    return float(next((peak for peak in peaks if count_regions(values, peak) >= cluster), values.min()))
