"""Maps of what is unfamiliar, from local statistics of a model's finest level.

Three statistics are compared with the training images' at the same brightness: the finest nodes' log-evidence, its
local mean, and the local mean of the log-energy at the highest frequencies. The last is there because a density stops
rising once an image is smoother than its narrowest component. A statistic is unfamiliar on either side of its median.
Everything is local, so a value does not depend on the size of the image.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray, compile_kernel, pad_last_axes
from hipjax._utils.threads import map_in_threads
from hipjax.model.engine import forest, messages, passes
from hipjax.model.engine.parameters import LayerTerms
from hipjax.model.graph import Graph
from hipjax.wavelets.transform import Split

type Statistics = Float[
    np.ndarray, "5 *pixels"
]  # the local brightness, the three statistics, and the distance to the border

DEFAULT_THRESHOLD = 2.5  # exceeded by 0.3% of the training pixels
_SMOOTHING, _BRIGHTNESS_WINDOW = 3.0, 15  # pixels
_KNOT_COUNT = 6
_BORDER_WIDTH = 7  # pixels, within which a statistic averages fewer values and so varies more
_TAIL = 0.025  # the share of the training pixels on each side of a statistic whose distance from the median is 1
_SURPRISALS = np.array([0, 0.05, 0.15, 0.3, 0.6, 1, 1.5, 2, 2.5])  # −log₁₀ of a share of the training pixels
_STRIP_PIXELS, _BLOCK_NODE_COUNT, _ROW_RUN_LENGTH = 2**18, 512, 64


class NoveltyCalibration(NamedTuple):
    """The training images' statistics, in centred units. Like the grey units, they are not trainable."""

    brightnesses: Float[AnyArray, " knots"]
    medians: Float[AnyArray, "3 knots"]  # of each statistic, at those brightnesses
    spreads: Float[AnyArray, "2 3"]  # from the median to the lower and the upper tail
    border_gains: Float[AnyArray, " border_width+1"]  # of those spreads, by the distance to the border
    quantiles: Float[AnyArray, " surprisals"]  # of the greatest distance

    @classmethod
    def make_template(cls) -> NoveltyCalibration:
        shapes = _KNOT_COUNT, (3, _KNOT_COUNT), (2, 3), _BORDER_WIDTH + 1, len(_SURPRISALS)
        return cls._make(map(np.ones, shapes))

    def _subtract_medians(self, statistics: Statistics, index: int) -> np.ndarray:
        return statistics[1 + index] - np.interp(statistics[0], self.brightnesses, self.medians[index])

    def _compute_distances(self, statistics: Statistics) -> Float[np.ndarray, "*pixels"]:
        distances: np.ndarray = np.zeros(statistics.shape[1:])
        for index, (below, above) in enumerate(self.spreads.T.tolist()):
            deviation = self._subtract_medians(statistics, index)
            deviation /= np.where(deviation < 0, -below, above)
            distances = np.maximum(distances, deviation)
        return distances / self.border_gains[statistics[4].astype(int)]

    def compute_surprisals(self, statistics: Statistics) -> Float[np.ndarray, "*pixels"]:
        """Return −log₁₀ of the share of training pixels that are as unusual, continued linearly past the last knot."""
        distances, slope = self._compute_distances(statistics), 1 / max(self.quantiles[-1] - self.quantiles[-3], 0.1)
        excess: np.ndarray = (distances - float(self.quantiles[-1])).clip(0)
        return np.interp(distances, self.quantiles, _SURPRISALS) + float(slope) * excess


def fit_calibration(statistics: Float[np.ndarray, "5 pixels"]) -> NoveltyCalibration:
    groups = np.array_split(statistics[:, np.argsort(statistics[0], kind="stable")], _KNOT_COUNT, axis=1)
    knots = np.stack([np.median(group, axis=1) for group in groups], axis=1)
    calibration = NoveltyCalibration.make_template()._replace(brightnesses=knots[0], medians=knots[1:4])
    deviations = [calibration._subtract_medians(statistics, index) for index in range(3)]
    spreads = np.abs(np.quantile(deviations, [_TAIL, 1 - _TAIL], axis=1))
    calibration = calibration._replace(spreads=spreads.clip(1e-2))  # nats; a blank set has no spread
    distances = calibration._compute_distances(statistics)
    groups = [distances[statistics[4] == depth] for depth in range(_BORDER_WIDTH + 1)]
    gains = [max(np.quantile(group if len(group) else distances, 0.9), 0.1) for group in groups]
    calibration = calibration._replace(border_gains=np.array(gains))
    quantiles = np.quantile(calibration._compute_distances(statistics), 1 - 10.0**-_SURPRISALS)
    # Tied quantiles, as of a blank background, must give the lowest of their surprisals.
    calibration = calibration._replace(quantiles=quantiles + 1e-3 * np.arange(1, len(quantiles) + 1))
    return NoveltyCalibration._make(np.asarray(values, np.float32) for values in calibration)


def _compute_best_evidence(
    graph: Graph, terms: Sequence[LayerTerms], features: Float[Array, "features k n"]
) -> Float[Array, "k n"]:
    """Return each finest node's log-evidence under the labels that explain it best."""
    nodes = forest.Nodes(features, None, jnp.ones_like(features[0]), None)
    total = jnp.zeros_like(nodes.weights)
    for layer, layer_terms in zip(graph.layers, terms, strict=True):
        if layer.level == 0 and layer.bands:
            inputs = forest.select_layer_features(graph, layer, nodes, layer_terms.context).swapaxes(0, 1)
            total += messages.compute_log_evidence(layer, layer_terms.weights, inputs, nodes.weights).max((1, 2))
    return total


def _compute_strip_evidence(
    graph: Graph, terms: Sequence[LayerTerms], split: Split, rows: range
) -> Float[np.ndarray, "images y x"]:
    region = rows, range(split.leaves.shape[-1])
    features = np.asarray(forest.compute_node_features(graph, 0, split, region))
    children = passes.split_children(features).swapaxes(1, 2)
    flat = children.reshape(len(children), graph.layers[0].sibling_count, -1)
    blocks = (flat[..., start : start + _BLOCK_NODE_COUNT] for start in range(0, flat.shape[2], _BLOCK_NODE_COUNT))
    kernel = compile_kernel(_compute_best_evidence)
    results = [kernel(graph, terms, pad_last_axes(block, (_BLOCK_NODE_COUNT,))) for block in blocks]
    evidence = np.concatenate(results, axis=1)[:, : flat.shape[2]].reshape(children.shape[1:])
    return np.asarray(passes.merge_children(np.moveaxis(evidence, 0, 1), features.shape[2:]))


def _compute_evidence_maps(
    graph: Graph, terms: Sequence[LayerTerms], images: Float[np.ndarray, "images rows cols *channels"]
) -> Float[np.ndarray, "images rows cols"]:
    """Average over four positions of the nodes. Each uses whole nodes only, so that no padding looks smooth."""
    graph = graph if graph.padding == "none" else graph.replace(padding="none")
    cell, shape = 2 ** graph.depths[0], np.array(images.shape[1:3])
    # A transform that wraps would see a false edge, and a tiny image has no whole node.
    margins = np.maximum(6 * cell * (graph.transform.edges == "wrap"), cell - shape // 2)
    padded = np.pad(images, [(0, 0), *zip(margins, margins, strict=True), *[(0, 0)] * (images.ndim - 3)], "symmetric")
    total = np.zeros(images.shape[:3], np.float32)
    for corner in np.array([[0, 0], [2, 2], [1, 3], [3, 1]]) * cell // 4:
        grid = (padded.shape[1:3] - corner) // cell
        (top, left), (bottom, right) = corner, corner + grid * cell
        pyramid = forest.analyse_images(graph, padded[:, top:bottom, left:right], graph.depths[0])
        height = 2 * max(1, _STRIP_PIXELS // (2 * len(images) * cell**2 * grid[1]))
        strips = [range(grid[0])[start : start + height] for start in range(0, grid[0], height)]
        compute_strip = functools.partial(_compute_strip_evidence, graph, terms, jax.device_get(pyramid[-1]))
        evidence = np.concatenate(list(map_in_threads(compute_strip, strips)), axis=1)
        rows, columns = (
            np.clip((np.arange(shape[i]) + margins[i] - corner[i]) // cell, 0, grid[i] - 1) for i in (0, 1)
        )
        widened = (evidence / 4).take(columns, 2)
        for start in range(0, len(rows), _ROW_RUN_LENGTH):
            total[:, start : start + _ROW_RUN_LENGTH] += widened[:, rows[start : start + _ROW_RUN_LENGTH]]
    return total


def compute_statistics(
    graph: Graph, terms: Sequence[LayerTerms], images: Float[np.ndarray, "images rows cols *channels"], step: float
) -> list[Float[np.ndarray, "images rows cols"]]:
    """Return the rows of `Statistics` of centred images, whose grey levels are `step` apart."""
    from scipy import ndimage  # slow to import, and scoring does not need it

    grey = images if images.ndim == 3 else images.mean(3)
    smooth = functools.partial(ndimage.gaussian_filter, sigma=_SMOOTHING, truncate=3, axes=(1, 2))

    def compute_log_energy() -> np.ndarray:
        # Second differences along both axes, scaled to keep the variance of white noise. In place, for a film's sake.
        values: np.ndarray = ndimage.correlate(grey, np.outer([1, -2, 1], [1, -2, 1])[None] / 6, mode="mirror")
        values *= values
        values += step**2 / 12
        return smooth(np.log(values, out=values), output=values)

    evidence = _compute_evidence_maps(graph, terms, images)
    jobs: list[Callable[[], np.ndarray]] = [
        compute_log_energy,
        functools.partial(smooth, evidence),
        functools.partial(ndimage.uniform_filter, grey, _BRIGHTNESS_WINDOW, axes=(1, 2)),
    ]
    log_energy, mean_evidence, brightness = map_in_threads(operator.call, jobs)
    rows, columns = (
        np.minimum(np.arange(side), np.arange(side)[::-1]).clip(max=_BORDER_WIDTH) for side in grey.shape[1:]
    )
    border_distance = np.broadcast_to(np.minimum.outer(rows.astype(np.int8), columns.astype(np.int8)), grey.shape)
    return [brightness, evidence, mean_evidence, log_energy, border_distance]
