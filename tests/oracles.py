"""Independent computations of a model's density: PyWavelets, SciPy and explicit enumeration, in float64."""

import itertools
from typing import NamedTuple

import numpy as np
import pywt
from scipy import special, stats

import hipjax as hj
from hipjax.wavelets.filters import get_filter_bank


def make_wavelet(name):
    if name != "sajda":
        return pywt.Wavelet(name)
    low, high = get_filter_bank(name)
    return pywt.Wavelet(name, [low[::-1], high[::-1], low, high])


def filter_rows(transform, band, shift):
    """One step down the rows, by PyWavelets. A mirror is the wrap of the reflected, doubled band."""
    length = len(band)
    if not shift and (length < 2 or (length % 2 and transform.edges == "wrap")):
        low, high = filter_rows(transform, band[:-1], 0) if length > 1 else (band[:0], band[:0])
        return np.concatenate([low, np.sqrt(2) * band[-1:]]), high
    if not band.size:
        return band[: (length + 1) // 2], band[: length // 2]
    period = np.concatenate([band, band[::-1] if transform.edges == "mirror" else band])
    low, high = pywt.dwt(np.roll(period, shift, 0), make_wavelet(transform.wavelet), "periodization", axis=0)
    indices = np.arange((length + 1 + shift) // 2) % len(low)
    return low[indices], high[indices if shift else indices[: length // 2]]


def split_band(transform, band, shift=0):
    return {
        first + second: child.T
        for first, half in zip("LH", filter_rows(transform, band, shift), strict=True)
        for second, child in zip("LH", filter_rows(transform, half.T, shift), strict=True)
    }


def compute_edge_gain(filters, length):
    """The gain of a detail leaf's last sample, as docs/model.md defines it."""
    variance = 1
    for name in filters:
        variance = {"L": 2 * variance, "H": 1}[name] if length % 2 else (1 + variance) / 2
        length = (length + 1) // 2 if name == "L" else length // 2
    return np.sqrt(variance)


def compute_bands(transform, image):
    """Every band of a grey image, each in its own shape."""
    bands = {"": image}
    for depth in range(transform.depth):
        for name in transform.branches(depth):
            bands |= {f"{name}.{step}".lstrip("."): x for step, x in split_band(transform, bands[name]).items()}
        for name in (name for name in transform.leaves(depth + 1) if "H" in name):
            bands[name][-1:] /= compute_edge_gain(name[::3], image.shape[0])
            bands[name][:, -1:] /= compute_edge_gain(name[1::3], image.shape[1])
    return bands


def compute_log_jacobian(model, shape):
    """`ln |det|` of the dense matrix that takes an image's pixels to its leaves."""
    transform, size = model.graph.transform, shape[0] * shape[1]
    log_determinant = 0.0
    if shape[0] % transform.block or shape[1] % transform.block:
        leaves = [name for depth in range(1, transform.depth + 1) for name in transform.leaves(depth)]
        responses = [compute_bands(transform, impulse) for impulse in np.eye(size).reshape(size, *shape[:2])]
        log_determinant = np.linalg.slogdet([np.concatenate([x[name].ravel() for name in leaves]) for x in responses])[
            1
        ]
    return model.graph.channels * (log_determinant - size * np.log(float(model.units.scale)))


def compute_context_value(graph, bands, grid_shape, feature, y, x):
    name, row, column = feature
    steps, separator, channel = name.partition(":")

    def get_grid(band):
        return np.pad(band, [(0, side - size) for side, size in zip(grid_shape, band.shape, strict=True)])

    if isinstance(graph.context, hj.Undecimated):
        parent, _, step = steps.rpartition(".")
        children = split_band(graph.transform, get_grid(bands[parent + separator + channel]), shift=1)
        return children[step][(y + 1) // 2, (x + 1) // 2]
    if steps == "first node":
        return graph.transform.block * (y == x == 0)
    if steps in graph.transform.leaves(graph.transform.depth):  # an earlier node of the top level
        source = max(y + row, 0), min(max(x + column, 0), grid_shape[1] - 1)
        source = source if source < (y, x) else (y, x - 1) if x else (y - 1, x)
        return get_grid(bands[name])[source] if y or x else 0.0
    if steps in graph.transform.leaves(steps.count(".") + 1):  # a neighbour at the same level
        order = {2: [0, 1, 1, 0], 4: [0, 2, 3, 1]}[graph.context.passes]
        is_earlier = order[(y + row) % 2 * 2 + (x + column) % 2] < order[y % 2 * 2 + x % 2]
        return np.pad(get_grid(bands[name]), 2)[y + 2 + row, x + 2 + column] * is_earlier
    padded = np.pad(get_grid(bands[name]), 2, "symmetric" if graph.transform.edges == "mirror" else "wrap")
    return padded[y + 2 + row, x + 2 + column] - (padded[y + 2, x + 2] if row or column else 0)


def get_grid_shape(graph, layer, shape):
    return tuple(-(-side // 2 ** graph.depths[layer.level]) for side in shape[:2])


def compute_evidence(model, image):
    """For each layer, `ln E[y, x, m, z]` in centred units, over the bands that reach each node."""
    graph, centred = model.graph, (image - np.asarray(model.units.offset, float)) / float(model.units.scale)
    planes = {"": centred} if graph.channels == 1 else {f":{c}": centred[..., c] for c in range(graph.channels)}
    bands = {
        name + key: x for key, plane in planes.items() for name, x in compute_bands(graph.transform, plane).items()
    }
    tables = []
    for layer, parameters in zip(graph.layers, model.parameters, strict=True):
        form = getattr(parameters.emission, "form", parameters.emission)
        whitening, regression, mean, log_scales = (np.asarray(x, float) for x in form)
        grid_shape = get_grid_shape(graph, layer, image.shape)
        tables.append(np.zeros((*grid_shape, layer.component_count, layer.scale_count)))
        for y, x in np.ndindex(grid_shape):
            present = [i for i, name in enumerate(layer.bands) if y < len(bands[name]) and x < bands[name].shape[1]]
            g = [bands[layer.bands[index]][y, x] for index in present]
            f = np.array([compute_context_value(graph, bands, grid_shape, feature, y, x) for feature in layer.context])
            for m, z in np.ndindex(tables[-1].shape[2:]) if present else ():
                sigma, covariance = np.exp(log_scales[z]), np.linalg.inv(whitening[m].T @ whitening[m])
                moments = (
                    (regression[m] @ f + sigma * mean[m])[present],
                    sigma**2 * covariance[np.ix_(present, present)],
                )
                if form is parameters.emission:
                    tables[-1][y, x, m, z] = stats.multivariate_normal.logpdf(g, *moments)
                else:
                    degrees = np.exp(float(parameters.emission.log_degrees[m]))
                    tables[-1][y, x, m, z] = stats.multivariate_t.logpdf(g, *moments, degrees)
    return tables


def compute_positions(graph, layer, label, shape):
    """Each node's position class, as a grid."""
    cell = 2 ** graph.depths[layer.level]
    y, x = np.indices(get_grid_shape(graph, layer, shape))
    if label.position == "zone":
        distance = np.hypot((y + 0.5) * cell - shape[0] / 2, (x + 0.5) * cell - shape[1] / 2)
        return np.searchsorted(graph.zones.radii, distance, "right")
    return (y % 2 * 2 + x % 2) * (label.position == "child" and layer.sibling_count == 4)


class Enumeration(NamedTuple):
    log_prob: float
    marginals: dict  # (label, level, y, x) -> probabilities
    counts: dict  # (layer index, label) -> expected counts


def enumerate_labels(model, image, from_level=0, clamp=None):
    """Sum the joint over every assignment of all labels, ignoring the bands below `from_level`."""
    graph, log_evidence = model.graph, compute_evidence(model, image)
    log_prob, marginals, counts = compute_log_jacobian(model, image.shape), {}, {}
    for tree in graph.trees:
        layers = [(index, layer) for index, layer in enumerate(graph.layers) if layer.tree is tree]
        nodes = [(i, layer, y, x) for i, layer in layers for y, x in np.ndindex(log_evidence[i].shape[:2])]
        sizes = {(n.name, layer.level, y, x): layer.sizes[n.name] for _, layer, y, x in nodes for n in tree.labels}
        states = np.array(list(itertools.product(*map(range, sizes.values()))), int).T
        values = dict(zip(sizes, states, strict=True))
        joint, cells = np.zeros(states.shape[1]), []
        for index, layer, y, x in nodes:
            stride = 2 if layer.sibling_count == 4 else 1
            parent = layer.level + 1, y // stride, x // stride
            known = {n.name: values[n.name, layer.level, y, x] for n in tree.labels}
            known |= {n.name + "'": values.get((n.name, *parent), 0) for n in tree.labels}
            for label in tree.labels:
                position = compute_positions(graph, layer, label, image.shape)[y, x]
                cell = (position, *(known[name] for name in (*label.given, label.name)))
                joint += np.asarray(model.parameters[index].log_tables[label.name], float)[cell]
                cells.append(((index, label.name), layer.table_shape(label), cell))
            if layer.level >= from_level:
                component, scale = (known.get(name, 0) for name in (tree.emission.component, tree.emission.scale))
                joint += log_evidence[index][y, x, component, scale]
            else:
                log_prob += len(layer.bands) * np.log(float(model.units.scale))
        for key, value in (clamp or {}).items():
            joint[values.get(key, np.full(len(joint), value)) != value] = -np.inf
        log_prob += special.logsumexp(joint)
        posterior = special.softmax(joint)
        marginals |= {key: np.bincount(values[key], posterior, size) for key, size in sizes.items()}
        for key, shape, cell in cells:
            np.add.at(counts.setdefault(key, np.zeros(shape)), cell, posterior)
    return Enumeration(log_prob, marginals, counts)
