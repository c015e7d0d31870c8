"""Regularisation that follows the data's own scale: each layer's summary, and the penalty that EM adds."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hipjax._utils.numerics import AnyArray, get_namespace
from hipjax.model.emissions.base import DataSummary
from hipjax.model.engine.parameters import LayerParameters, normalise_table
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer

PSEUDO_COUNT = 0.1  # per table cell
# The low-pass band has a large mean. Its variances stay above this fraction of the pooled one, which bounds the
# cancellation in float32.
_LOW_PASS_FLOOR = 1e-4


def summarise_layer(
    layer: Layer, sums: Float[np.ndarray, "v+1 v+1"], band_counts: Float[np.ndarray, " g"], step: float
) -> DataSummary:
    """Return a layer's summary, in centred units.

    Args:
        layer: The layer.
        sums: `Σ u uᵀ` over all nodes, with `u = [g; f; 1]` and zero for an absent band.
        band_counts: How many of those nodes have each band.
        step: The gap between grey levels.
    """
    count, size, band_count = sums[-1, -1], len(sums) - 1, len(layer.bands)
    rescaling = np.ones(size + 1)
    rescaling[:band_count] = np.sqrt(count / np.where(band_counts > 0, band_counts, count))
    moments = sums * np.outer(rescaling, rescaling) / count
    # A band that no image has, as in signals of one row, gets the others' variance.
    unseen, seen = np.flatnonzero(band_counts == 0), np.flatnonzero(band_counts > 0)
    moments[unseen, unseen] = np.median(moments[seen, seen]) if len(seen) else 1.0
    variances = np.maximum(np.diag(moments) - moments[-1] ** 2, 0)[:-1]
    rounding_variance = step**2 / 12
    # With few nodes the pooled covariance is singular, or so poorly known that its diagonal is safer.
    shrinkage, mean_products = size / (size + count), np.outer(moments[-1], moments[-1])
    moments = mean_products + (1 - shrinkage) * (moments - mean_products)
    moments[:-1, :-1] += np.diag(shrinkage * variances + 1e-5 * np.diag(moments)[:-1] + rounding_variance)
    floor = np.zeros(size)
    for index, band in enumerate(layer.bands):
        floor[index] = rounding_variance + _LOW_PASS_FLOOR * variances[index] * ("H" not in band)
    band_std = np.sqrt(variances[:band_count] + floor[:band_count])
    return DataSummary(moments, floor, moments[-1, :band_count], band_std)


def compute_log_prior(
    graph: Graph, parameters: Sequence[LayerParameters], summaries: Sequence[DataSummary]
) -> Float[AnyArray, ""]:
    """Return the penalty that training adds to the log-likelihood. It can be traced and differentiated."""
    xp, terms = get_namespace(parameters), []
    for layer, values, summary in zip(graph.layers, parameters, summaries, strict=True):
        terms.append(layer.emission.compute_log_prior(layer.shape, values.emission, summary))
        for table in map(normalise_table, values.log_tables.values()):
            terms.append(PSEUDO_COUNT * xp.log(table + xp.finfo(table.dtype).tiny).sum())
    return xp.sum(xp.stack(terms))
