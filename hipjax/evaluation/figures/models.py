"""Figures of a trained model: label maps, components and probability tables."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, ListedColormap, Normalize, PowerNorm
from matplotlib.ticker import MaxNLocator

from hipjax.data.images import ImageLike, check_image
from hipjax.evaluation.figures.base import Figure, make_panels
from hipjax.evaluation.figures.images import draw_image, record_sources
from hipjax.model.graph import Graph
from hipjax.model.layer import Layer
from hipjax.model.model import Model
from hipjax.wavelets.transform import Transform

_PATCH_INCHES, _TABLE_INCHES = 0.8, 1.9
_PRINCIPAL_AXIS_COUNT, _MAX_TICK_COUNT = 2, 8
_QUALITATIVE_COLOURS = [
    colour
    for name, step in [("tab20", slice(0, None, 2)), ("tab20", slice(1, None, 2)), ("tab20b", slice(None))]
    for colour in matplotlib.color_sequences[name][step]
]


def _make_label_colormap(size: int, is_scale: bool) -> Colormap:
    if is_scale or size > len(_QUALITATIVE_COLOURS):
        return matplotlib.colormaps["viridis" if is_scale else "nipy_spectral"].resampled(size)
    return ListedColormap(_QUALITATIVE_COLOURS[:size])


def labels(model: Model, image: ImageLike) -> Figure:
    """Show the most probable value of each label at each level, with a legend: an unsupervised segmentation.

    Each level has its own parameters, so one value need not mean the same at two levels.

    Args:
        model: A trained density.
        image: An array or a path.

    Returns:
        The figure, with one row per label and one column per level.

    Example:
        >>> import hipjax as hj
        >>> figure = hj.plots.labels(hj.pretrained("mammogram").unchecked(), hj.phantoms.phantom("mass", (32, 32)))
        >>> figure.axes[1].get_title()
        'c, 2-pixel cells'
    """
    graph, pixels = model.graph, check_image(image, channels=model.graph.channels)
    posterior = model.posterior(pixels)
    figure, axes = make_panels(max(len(graph.sizes), 1), len(posterior) + 1, margin_inches=0.8)
    draw_image(axes[0, 0], pixels)
    scale_names = {tree.emission.scale for tree in graph.trees}
    for row_axes, (name, sizes) in zip(axes, graph.sizes.items(), strict=False):
        colours = ScalarMappable(
            Normalize(-0.5, max(sizes) - 0.5), _make_label_colormap(max(sizes), name in scale_names)
        )
        for axis, marginals, depth in zip(row_axes[1:], posterior, graph.depths, strict=True):
            values = np.argmax(np.asarray(marginals[name]), -1)
            draw_image(axis, values, cmap=colours.cmap, norm=colours.norm, interpolation="nearest")
            axis.set_title(f"{name}, {2**depth}-pixel cells", fontsize=8)
        legend = figure.colorbar(colours, ax=row_axes[-1], ticks=MaxNLocator(8, integer=True, min_n_ticks=1), aspect=10)
        legend.set_label(f"value of {name}", fontsize=8)
        legend.ax.tick_params(labelsize=7)
    return record_sources(figure, [image])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _synthesise_basis(transform: Transform, depth: int) -> Float[jax.Array, "leaves rows cols"]:
    """Return the image of a unit coefficient in each leaf of one node, over its cell and half a cell around it."""
    leaf_count, cell_size = len(transform.leaves(depth)), 2**depth
    side = max(transform.block, 4 * cell_size)
    leaves = [
        jnp.zeros((len(transform.leaves(d)), leaf_count, side >> d, side >> d)) for d in range(1, transform.depth + 1)
    ]
    node = side // cell_size // 2
    leaves[depth - 1] = leaves[depth - 1].at[:, :, node, node].set(jnp.eye(leaf_count))
    window = slice(side // 2 - cell_size // 2, side // 2 + 3 * cell_size // 2)
    return transform.synthesise(leaves)[:, window, window]


def synthesise_patches(
    graph: Graph, layer: Layer, coefficients: Float[np.ndarray, "*patches g"]
) -> Float[np.ndarray, "*patches rows cols channels"]:
    """Return the pixels that these values of one node's bands contribute to an image."""
    basis = np.asarray(_synthesise_basis(graph.transform, graph.depths[layer.level]))
    leaves = np.zeros((*coefficients.shape[:-1], len(graph.leaves(layer.level))))
    leaves[..., layer.band_indices] = coefficients
    return np.einsum("...lk,lyx->...yxk", leaves.reshape(*leaves.shape[:-1], len(basis), graph.channels), basis)


def plot_components(model: Model, level: int = 0, tree: int = 0, *, max_count: int = 16) -> Figure:
    """Show the most probable components as image patches: each one's mean, and its two principal axes.

    A patch is what one node adds to the image when its context is zero. An axis is scaled to one standard deviation.
    Each patch has its own contrast about mid-grey, and its peak in grey levels is written below it.

    Args:
        model: A trained density.
        level: The level, where 0 is the finest.
        tree: The tree, for a graph with several.
        max_count: The most components to show.

    Returns:
        The figure, with one column per component in order of weight.

    Raises:
        ValueError: If the tree has no bands at that level.

    Example:
        >>> import hipjax as hj
        >>> hj.plots.plot_components(hj.pretrained("mammogram")).axes[0].get_ylabel()
        'axis 1'
    """
    components = model.get_components(level, tree)
    layer = [layer for layer in model.graph.layers if layer.tree is model.graph.trees[tree]][level]
    weights = components.weight.mean("zone") if "zone" in components.dims else components.weight
    order = np.argsort(-weights.values, kind="stable")[:max_count]
    variances, directions = np.linalg.eigh(components.covariance.values[order])
    axes_by_size = (directions * np.sqrt(variances.clip(0))[:, None]).transpose(2, 0, 1)[::-1]
    rows = {"mean": components["mean"].values[order]} if components["mean"].any() else {}
    rows |= {f"axis {index + 1}": vectors for index, vectors in enumerate(axes_by_size[:_PRINCIPAL_AXIS_COUNT])}

    figure, axes = make_panels(len(rows), len(order), panel_inches=_PATCH_INCHES, margin_inches=0.5)
    for row_axes, (name, vectors) in zip(axes, rows.items(), strict=True):
        row_axes[0].set_ylabel(name, fontsize=8)
        for axis, patch in zip(row_axes, synthesise_patches(model.graph, layer, vectors), strict=True):
            peak = np.abs(patch).max()
            shades = 0.5 + 0.5 * patch / (peak or 1)
            axis.imshow(shades if model.graph.channels == 3 else shades.mean(2), cmap="gray", vmin=0, vmax=1)
            axis.set_xlabel(f"±{peak:.3g}", fontsize=7, labelpad=1)
    for axis, index in zip(axes[0], order, strict=True):
        axis.set_title(f"{layer.emission.component or 'm'}={index}\n{weights.values[index]:.0%}", fontsize=8)
    return figure


def plot_tables(model: Model, levels: Iterable[int] | None = None) -> Figure:
    """Show each label's conditional probabilities as a heat map, averaged over child positions or zones.

    Args:
        model: A trained density.
        levels: The levels to show. By default all, finest first.

    Returns:
        The figure, with one row per label and one column per level. In a panel, each row is one combination of the
        given labels, with the last varying fastest, and sums to one.

    Raises:
        ValueError: If the graph has no labels, or a level does not exist.

    Example:
        >>> import hipjax as hj
        >>> hj.plots.plot_tables(hj.pretrained("mammogram"), [1]).axes[0].get_title()
        'c, level 1'
    """
    declarations = [label for tree in model.graph.trees for label in tree.labels]
    if not declarations:
        raise ValueError("the graph has no labels, and so no tables")
    levels = list(range(len(model.graph.depths)) if levels is None else levels)
    figure, axes = make_panels(len(declarations), len(levels), panel_inches=_TABLE_INCHES, margin_inches=0.9)
    colours = ScalarMappable(PowerNorm(0.5, 0, 1), "Blues")
    for row_axes, label in zip(axes, declarations, strict=True):
        for axis, level in zip(row_axes, levels, strict=True):
            table = model.get_table(label.name, level)
            values = table.values if label.position == "none" else table.values.mean(0)
            matrix = values.reshape(-1, values.shape[-1])
            axis.imshow(matrix, cmap=colours.cmap, norm=colours.norm, aspect="auto", interpolation="nearest")
            rows, columns = (range(0, count, -(-count // _MAX_TICK_COUNT)) for count in matrix.shape)
            axis.set_xticks(columns)
            axis.set_yticks(rows, [",".join(map(str, np.unravel_index(row, values.shape[:-1]))) for row in rows])
            axis.tick_params(labelsize=7, length=0)
            axis.set_title(f"{label.name}, level {table.attrs['level']}", fontsize=8)
            axis.set_frame_on(True)
        row_axes[0].set_ylabel(f"given {', '.join(label.given) or 'nothing'}", fontsize=8)
    figure.colorbar(colours, ax=axes, label="probability", aspect=12 * len(declarations)).ax.tick_params(labelsize=7)
    return figure
