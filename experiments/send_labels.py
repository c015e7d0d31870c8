"""The paper's codec as a computed code length: send likely labels, then each node along its Gaussian's eigenvectors.

The length is slightly optimistic: the context is taken before quantisation, and there is no header.
"""

import numpy as np
from scipy import special

from hipjax.model.engine.forest import compute_branch_features
from hipjax.model.engine.geometry import compute_grid_shape


def select_labels(model, image):
    """Return each label's most probable value in turn, from the roots down, given those already selected."""
    graph = model.graph
    keys = [(name, level) for level in reversed(range(len(graph.depths))) for name in graph.sizes]
    labels = {(name, level): np.full(compute_grid_shape(graph, level, image.shape), -1) for name, level in keys}
    for name, level in keys:
        labels[name, level] = np.asarray(model.posterior(image, clamp=labels)[level][name]).argmax(-1)
    return labels


def count_label_bits(model, labels):
    total = 0.0
    for layer, parameters in zip(model.graph.layers, model.parameters, strict=True):
        for label in layer.tree.labels:
            values, stride = labels[label.name, layer.level], 1 + (layer.sibling_count == 4)
            y, x = np.indices(values.shape)
            parents = [labels.get((name[:-1], layer.level + 1), 0 * values) for name in label.given]
            conditions = [parent[y // stride, x // stride] for parent in parents]
            log_table = np.asarray(parameters.log_tables[label.name])
            total -= log_table[y % stride * stride + x % stride, *conditions, values].sum() / np.log(2)
    return total


def compute_code(model, image, labels, step):
    """Return the length in bits and the decoded image, for a graph of `for_codec`."""
    graph, scale = model.graph, float(model.units.scale)
    pyramid, bit_count, decoded = graph.transform.analyse(image / scale), count_label_bits(model, labels), []
    for level, (leaves, branches) in enumerate(pyramid):
        whitening, regression, _, log_scales = (np.asarray(x, float) for x in model.parameters[level].emission)
        m, z, context = labels["m", level], labels["z", level], compute_branch_features(graph, level, branches[:, None])
        precisions, axes = np.linalg.eigh(whitening.mT @ whitening)
        mean = np.einsum("yxgf,fyx->gyx", regression[m][..., : len(context)], context)
        symbols = np.rint(np.einsum("yxge,gyx->yxe", axes[m], leaves[-3:] - mean) * scale / step)
        width = step / scale * np.sqrt(precisions[m]) / np.exp(log_scales[z])[..., None]
        upper, lower = (special.ndtr((edge - np.abs(symbols)) * width) for edge in (0.5, -0.5))
        bit_count -= np.log2(np.maximum(upper - lower, 2.0**-24)).sum()
        details = mean + np.einsum("yxge,yxe->gyx", axes[m], symbols) * step / scale
        decoded.append(np.concatenate([leaves[:-3], details]))
    return bit_count + 8 * leaves[0].size, np.asarray(graph.transform.synthesise(decoded, image.shape)) * scale
