"""Kernel ridge regression from features to class scores, with leave-one-case-out scores in closed form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from hipjax.classification.classes import ClassIndices, Scores

Features = Float[np.ndarray, "images versions features"]
Landmarks = Float[np.ndarray, "landmarks dimensions"]
FeatureVector = Float[np.ndarray, " features"]

_MAX_LANDMARK_COUNT = 2000
_MAX_DIMENSION_COUNT = 384
_BLOCK_SIZE = 512  # images whose kernel values are in memory at once
_KERNEL_WIDTH = 4.0  # of the Gaussian kernel, as a multiple of the features' total variance
_PENALTIES = 2.0 ** np.arange(-4, 5)


def _compute_kernel(
    points: Float[np.ndarray, "n dimensions"], landmarks: Landmarks
) -> Float[np.ndarray, "n landmarks"]:
    squared_norms = (points**2).sum(-1, keepdims=True) + (landmarks**2).sum(1)
    return points.__array_namespace__().exp(2 * points @ landmarks.T - squared_norms)


class Readout(NamedTuple):
    """Maps features to class scores, averaged over an image's versions. It accepts NumPy and JAX arrays."""

    mean: FeatureVector
    projection: Float[np.ndarray, "features dimensions"]
    landmarks: Landmarks
    weights: Float[np.ndarray, "landmarks classes"]

    def __call__(self, features: Features) -> Scores:
        points = (features.reshape(-1, features.shape[-1]) - self.mean) @ self.projection.astype(float)
        scores = _compute_kernel(points, self.landmarks.astype(float)) @ self.weights
        return scores.reshape(*features.shape[:2], -1).mean(1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean, "projection": self.projection, "landmarks": self.landmarks, "weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["mean"], arrays["projection"], arrays["landmarks"], arrays["weights"])


def compute_moments(batches: Sequence[Features]) -> tuple[FeatureVector, FeatureVector]:
    """Return each feature's mean and variance."""
    count, zeros = sum(batch.shape[0] * batch.shape[1] for batch in batches), np.zeros(batches[0].shape[2])
    mean = sum((batch.sum((0, 1), dtype=float) for batch in batches), zeros) / count
    return mean, sum((np.square(batch - mean).sum((0, 1)) for batch in batches), zeros) / count


def _fit_axes(sample: Sequence[Features], feature_weights: FeatureVector, seed: int) -> tuple[np.ndarray, ...]:
    """Return the mean, the projection on the leading principal axes, and the landmarks."""
    (mean, variance), rows = compute_moments(sample), [row for batch in sample for image in batch for row in image]
    indices = np.random.default_rng(seed).permutation(len(rows))[:_MAX_LANDMARK_COUNT]
    centred = np.array([(rows[index] - mean) * feature_weights for index in indices])
    eigenvalues, eigenvectors = np.linalg.eigh(centred @ centred.T)
    leading = np.flatnonzero(eigenvalues > 1e-10 * eigenvalues[-1])[-_MAX_DIMENSION_COUNT:]
    scales = np.sqrt(eigenvalues[leading] * _KERNEL_WIDTH * (variance @ feature_weights**2))
    projection = centred.T @ eigenvectors[:, leading] / scales
    return mean, feature_weights[:, None] * projection, (centred @ projection).astype(np.float32).astype(float)


def _compute_held_out_residuals(
    design: Float[np.ndarray, "rows basis"], shrinkage: Float[np.ndarray, " basis"], residuals: Scores
) -> Scores:
    """Return `(I − D S Dᵀ)⁻¹ r`: the residuals of one case's rows under a fit without them."""
    if len(design) <= design.shape[1]:
        return np.linalg.solve(np.eye(len(design)) - design * shrinkage @ design.T, residuals)
    # Woodbury's identity keeps the memory linear in the size of the case.
    return residuals + design @ np.linalg.solve(np.diag(1 / shrinkage) - design.T @ design, design.T @ residuals)


def fit_readout(
    sample: Sequence[Features],
    feature_weights: FeatureVector,
    batches: Iterable[Features],
    class_indices: ClassIndices,
    cases: Int[np.ndarray, " images"],
    seed: int,
) -> tuple[Readout, Scores]:
    """Return the readout, and each image's scores with its case left out, which also select the penalty.

    `batches` holds every image's features. They are multiplied by `feature_weights` and projected on the leading
    principal axes of `sample`, which bounds the file size and the memory.
    """
    mean, projection, landmarks = _fit_axes(sample, feature_weights, seed)
    points = np.concatenate([np.tensordot(batch - mean, projection, 1).astype(np.float32) for batch in batches])
    class_shares, version_count = np.bincount(class_indices) / len(class_indices), points.shape[1]
    targets = np.eye(len(class_shares))[class_indices] - class_shares

    def iterate_blocks(basis: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield whole cases: their image indices, and the design row and target of each version."""
        order = np.argsort(cases, kind="stable")
        for indices in np.split(order, np.unique(np.searchsorted(cases[order], cases[order][::_BLOCK_SIZE]))[1:]):
            rows = points[indices].reshape(-1, points.shape[2]).astype(float)
            yield indices, _compute_kernel(rows, landmarks) @ basis, targets[indices].repeat(version_count, 0)

    # Nyström features, rotated so that ridge regression at any penalty is a division.
    eigenvalues, basis = np.linalg.eigh(_compute_kernel(landmarks, landmarks))
    basis /= np.sqrt(np.maximum(eigenvalues, 1e-6 * eigenvalues[-1] / len(eigenvalues)))
    gram, cross_moment = np.zeros_like(basis), np.zeros((len(basis), targets.shape[1]))
    for _, design, block_targets in iterate_blocks(basis):
        gram += design.T @ design
        cross_moment += design.T @ block_targets
    spectrum, rotation = np.linalg.eigh(gram)
    basis, shrinkages = basis @ rotation, 1 / np.add.outer(_PENALTIES, spectrum)
    weights = shrinkages[:, :, None] * (rotation.T @ cross_moment)

    held_out = np.zeros((len(weights), *targets.shape))
    for indices, design, block_targets in iterate_blocks(basis):
        all_residuals = block_targets - design @ weights
        for case in np.unique(cases[indices]):
            rows = np.flatnonzero((cases[indices] == case).repeat(version_count))
            for residuals, shrinkage in zip(all_residuals, shrinkages, strict=True):
                residuals[rows] = _compute_held_out_residuals(design[rows], shrinkage, residuals[rows])
        predictions = (block_targets - all_residuals).reshape(len(weights), len(indices), version_count, -1)
        held_out[:, indices] = predictions.mean(2)
    best = np.square(held_out - targets).sum((1, 2)).argmin()
    readout = Readout(mean, projection.astype(np.float32), landmarks.astype(np.float32), basis @ weights[best])
    return readout, held_out[best]
