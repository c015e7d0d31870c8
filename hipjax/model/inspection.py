"""A model's parameters as labelled arrays in image units. `Model` has a method for each public function here."""

import functools
import numbers
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int, PyTree

from hipjax.model.engine.geometry import compute_level_shares
from hipjax.model.engine.parameters import LayerParameters, normalise_table
from hipjax.model.graph import Graph
from hipjax.model.labels import parent
from hipjax.model.layer import Layer
from hipjax.model.units import Units

_SAMPLE_COUNT = 4096
_MAX_CONTRACTION_SIZE = 2**26


def _find_layer_index(graph: Graph, level: int, tree: int) -> int:
    """Return the index in `graph.layers` of one tree's level. Negative arguments count from the end."""
    level_count = len(graph.depths)
    for name, value, count in [("level", level, level_count), ("tree", tree, len(graph.trees))]:
        if not isinstance(value, numbers.Integral) or not -count <= value < count:
            raise ValueError(f"{name} must be an integer from 0 to {count - 1}, got {value!r}")
    return tree % len(graph.trees) * level_count + level % level_count


def _get_probabilities(parameters: LayerParameters, label: str) -> Float[np.ndarray, "positions *given size"]:
    return np.asarray(normalise_table(np.asarray(parameters.log_tables[label], float)))


def get_table(graph: Graph, parameters: Sequence[LayerParameters], label: str, level: int) -> xr.DataArray:
    """Return the conditional probabilities of `label` at `level`. See `Model.get_table`."""
    declarations = {x.name: (index, x) for index, tree in enumerate(graph.trees) for x in tree.labels}
    if label not in declarations:
        raise ValueError(f"the graph has no label {label!r}; its labels are {list(declarations)}")
    tree_index, declaration = declarations[label]
    layer_index = _find_layer_index(graph, level, tree_index)
    values = _get_probabilities(parameters[layer_index], label)

    def make_axis_name(name: str) -> str:
        return make_axis_name(name + "_") if name in declarations else name

    axes = [name if name in declarations else make_axis_name(f"parent_{name[:-1]}") for name in declaration.given]
    if declaration.position == "none":
        values = values[0]
    else:
        axes.insert(0, make_axis_name(declaration.position))
    coordinates = {name: np.arange(size) for name, size in zip([*axes, label], values.shape, strict=True)}
    return xr.DataArray(values, coordinates, name=str(declaration), attrs={"level": graph.layers[layer_index].level})


def _compute_label_weights(
    graph: Graph, parameters: Sequence[LayerParameters], layer_index: int
) -> Float[np.ndarray, "zones scales components"]:
    """Return the prior `P(z, m)` at a layer, by propagating the labels' joint distribution down from the root."""
    target = graph.layers[layer_index]
    names = [label.name for label in target.tree.labels]
    # Integer subscripts for einsum. A space cannot occur in a label's name.
    axes = {name: index for index, name in enumerate([" zone", " child", *names, *map(parent, names)])}
    joint = np.ones((target.zone_count, *[1] * len(names)))
    for index in reversed(range(layer_index, layer_index - target.level + len(graph.depths))):
        layer = graph.layers[index]
        operands = [joint, [axes[name] for name in (" zone", *map(parent, names))]]
        operands += [np.full(layer.sibling_count, 1 / layer.sibling_count), [axes[" child"]]]
        for label in layer.tree.labels:
            # A table without positions has one, which broadcasts over the children.
            position = " zone" if label.position == "zone" else " child"
            operands += [_get_probabilities(parameters[index], label.name)]
            operands += [[axes[name] for name in (position, *label.given, label.name)]]
        output = [axes[name] for name in (" zone", *names)]
        joint = np.einsum(*operands, output, optimize=("greedy", _MAX_CONTRACTION_SIZE))  # type: ignore[call-overload]
    weights = np.einsum(joint, output, [axes[name] for name in (" zone", *target.emission.label_names)])
    return weights.reshape(-1, target.scale_count, target.component_count)


@functools.partial(jax.jit, static_argnums=0)
def _draw_bands(layer: Layer, parameters: PyTree, scale: Int[jax.Array, ""]) -> Float[jax.Array, "m samples g"]:
    keys, context = jax.random.split(jax.random.key(0), _SAMPLE_COUNT), jnp.zeros(len(layer.context))

    def draw_component(component: Int[jax.Array, ""]) -> Float[jax.Array, "samples g"]:
        return jax.vmap(lambda key: layer.emission.sample(parameters, key, context, scale, component))(keys)

    return jax.lax.map(draw_component, np.arange(layer.component_count))


def get_components(
    graph: Graph, parameters: Sequence[LayerParameters], units: Units, level: int, tree: int
) -> xr.Dataset:
    """Return the weights and moments of one layer's components. See `Model.get_components`."""
    layer_index = _find_layer_index(graph, level, tree)
    layer, emission_parameters = graph.layers[layer_index], parameters[layer_index].emission
    if not layer.bands:
        raise ValueError(f"tree {tree} has no bands at level {level}, and so no components")
    weights, unit = _compute_label_weights(graph, parameters, layer_index), float(units.scale)
    result = xr.Dataset(
        {"weight": (("zone", "component"), weights.sum(1)), "scale_weight": (("zone", "scale"), weights.sum(2))},
        {"band": list(layer.bands), "other_band": list(layer.bands)},
        {
            "level": layer.level,
            "cell_size": 2 ** graph.depths[layer.level],
            "offset": np.asarray(units.offset).tolist(),
        },
    )
    result = result.assign_coords({name: np.arange(result.sizes[name]) for name in ("zone", "scale", "component")})
    if layer.emission.implements("get_gaussian_form"):
        form = jax.tree.map(lambda x: np.asarray(x, float), layer.emission.get_gaussian_form(emission_parameters))
        mean, covariance, factors = form.mean, form.compute_covariance(), np.exp(form.log_scales)
        result["regression"] = ("component", "band", "feature"), form.regression
        result.coords["feature"] = [f"{band}[{row},{column}]" for band, row, column in layer.context]
        result["scale_factor"] = "scale", factors
        deviations = factors[:, None, None] * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        result["standard_deviation"] = ("scale", "component", "band"), unit * deviations
    else:
        result.attrs["sampled_scale"] = scale = int(weights.sum((0, 2)).argmax())
        samples = np.asarray(_draw_bands(layer, emission_parameters, scale), float)
        mean = samples.mean(1)
        deviations = samples - mean[:, None]
        covariance = deviations.mT @ deviations / (_SAMPLE_COUNT - 1)
    result["mean"] = ("component", "band"), unit * mean
    result["covariance"] = ("component", "band", "other_band"), unit**2 * covariance
    return result if graph.zones else result.squeeze("zone", drop=True)


def summarise_levels(graph: Graph, parameter_counts: Int[np.ndarray, " levels"]) -> pd.DataFrame:
    """Return one row per level. See `Model.summarise_levels`."""
    levels = pd.RangeIndex(len(graph.depths), name="level")
    columns = {
        "cell_size": 2 ** np.array(graph.depths),
        "bands": [len(graph.leaves(level)) for level in levels],
        "share": compute_level_shares(graph),
        **{f"size_of_{name}": sizes for name, sizes in graph.sizes.items()},
        "parameters": parameter_counts,
    }
    return pd.DataFrame(columns, levels)
