"""The default rule: one density's label posteriors in rings about the centre, read out by kernel ridge regression."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, override

import jax
import numpy as np
from jaxtyping import Float

from hipjax._utils.container import Contents
from hipjax.classification.classes import Scores
from hipjax.classification.regions import Regions
from hipjax.classification.rules import polar, rings
from hipjax.classification.rules.base import Evidence, Rule
from hipjax.classification.rules.readout import Features, Readout, compute_moments, fit_readout
from hipjax.classification.training_data import DENSITY_TRAINING_PIXELS, TrainingData
from hipjax.model.model import Model

_AXIS_SAMPLE_COUNT = 2500  # regions that determine the readout's axes; only the coordinates of the others are kept
_BLOCK_WEIGHTS = (1.0, 0.5)  # in the kernel's distance, of the occupancy features and of the residual features
_PATH_STEP_COUNT = 24


class PosteriorParameters(NamedTuple):
    model: Model  # of polar views
    readout: Readout
    baseline: rings.RingMeans  # the mean over the training regions


def _join_features(ring_means: rings.RingMeans) -> Features:
    return ring_means[0].__array_namespace__().concatenate(rings.compute_features(ring_means), axis=-1)


@jax.jit
def _integrate_gradients(
    readout: Readout, path: rings.RingMeans, widths: Float[np.ndarray, " steps"]
) -> rings.RingMeans:
    # The features and the readout also run in NumPy, so their products cannot name a precision.
    with jax.default_matmul_precision("highest"):
        gradients = jax.jacrev(lambda points: widths @ readout(_join_features(points)))(path)
    return [layer.sum(1) for layer in gradients]


def _track_ring_means(model: Model, regions: Regions, title: str) -> Iterable[rings.RingMeans]:
    return regions.show_progress(rings.iterate_ring_means(model, regions), title)


@dataclasses.dataclass(frozen=True)
class PosteriorRule(Rule[PosteriorParameters], kind="posterior"):
    """Scores a window by the Fisher scores of each ring about its centre."""

    @override
    def fit(self, data: TrainingData) -> tuple[PosteriorParameters, Scores]:
        graph, regions = polar.remove_zones(data.graph), data.regions
        model = data.fit_density(list(polar.sample_views(graph, regions, DENSITY_TRAINING_PIXELS, data.seed)), graph)
        sampled_indices = np.sort(np.random.default_rng(data.seed).permutation(len(regions))[:_AXIS_SAMPLE_COUNT])
        sample: list[Features] = []
        layer_sums: rings.RingMeans = []
        for ring_means in _track_ring_means(model, regions[sampled_indices], "features"):
            sample.append(_join_features(ring_means).astype(np.float32))
            batch_sums = [layer.sum(0) for layer in ring_means]
            layer_sums = jax.tree.map(np.add, layer_sums, batch_sums) if layer_sums else batch_sums
        baseline = [layer / len(sampled_indices) for layer in layer_sums]
        block_variances = np.split(compute_moments(sample)[1], [rings.compute_features(baseline)[0].shape[-1]])
        feature_weights = [
            np.full(len(variances), np.sqrt(weight / max(variances.sum(), 1e-6)))
            for variances, weight in zip(block_variances, _BLOCK_WEIGHTS, strict=True)
        ]
        batches: Iterable[Features] = sample
        if len(sampled_indices) < len(regions):
            batches = map(_join_features, _track_ring_means(model, regions, "features"))
        readout, held_out = fit_readout(
            sample, np.concatenate(feature_weights), batches, data.class_indices, data.cases, data.seed
        )
        return PosteriorParameters(model, readout, baseline), held_out

    @override
    def compute_scores(self, parameters: PosteriorParameters, regions: Regions) -> Scores:
        batches = _track_ring_means(parameters.model, regions, "scoring")
        return np.concatenate([parameters.readout(_join_features(ring_means)) for ring_means in batches])

    @override
    def compute_evidence(self, parameters: PosteriorParameters, regions: Regions) -> Evidence:
        """Return the integrated gradients along the straight path from the mean training region."""
        model, readout, baseline = parameters
        # Steps are denser at the region's end of the path, where occupancies near zero make the square root steep.
        grid = (np.arange(_PATH_STEP_COUNT) + 0.5) / _PATH_STEP_COUNT
        fractions, widths = (1 - grid**2).reshape(-1, 1, 1, 1, 1), 2 * grid / _PATH_STEP_COUNT
        ring_means = next(rings.iterate_ring_means(model, regions))
        path = [start + fractions * (end - start) for start, end in zip(baseline, ring_means, strict=True)]
        with jax.enable_x64():
            gradients = jax.device_get(_integrate_gradients(readout, path, widths))
        return rings.attribute_to_pixels(model, regions[0], baseline, gradients)

    @override
    def to_contents(self, parameters: PosteriorParameters) -> Contents:
        model, readout, baseline = parameters
        arrays = readout.to_arrays() | {f"baseline/{index}": layer for index, layer in enumerate(baseline)}
        return Contents("", {"layers": len(baseline)}, arrays).add_parts({"model": model.to_contents()})

    @override
    def from_contents(self, contents: Contents) -> PosteriorParameters:
        baseline = [contents.arrays[f"baseline/{index}"] for index in range(contents.settings["layers"])]
        return PosteriorParameters(
            Model.from_contents(contents.get_part("model")), Readout.from_arrays(contents.arrays), baseline
        )
