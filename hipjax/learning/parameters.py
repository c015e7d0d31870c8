"""A model's trainable arrays by name, for optimisers and priors."""

import dataclasses
import fnmatch
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from hipjax.model import symmetry
from hipjax.model.emissions.base import Rotation
from hipjax.model.emissions.gaussian_form import GaussianForm
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.layer import Layer
from hipjax.model.model import Model, check_density


def _format_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def get_parameters(model: Model, patterns: str | Iterable[str] = "*") -> dict[str, Array]:
    """Return a model's trainable arrays by name.

    A name is a path into `model.parameters`, such as `"0/emission/mean"` or `"2/log_tables/m"`. Its number is an index
    into `model.graph.layers`, which for a graph of one tree is the level, finest first. Empty arrays are omitted.

    Args:
        model: A density.
        patterns: Shell-style patterns of the names to return, such as `"*/log_tables/*"`.

    Returns:
        A dictionary from names to arrays.

    Raises:
        ValueError: If a pattern matches no name.

    Example:
        >>> import hipjax as hj
        >>> images = [hj.phantoms.phantom("mass", (32, 32))]
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), images, progress=False)
        >>> {name: array.shape for name, array in get_parameters(model, "*/mean").items()}
        {'0/emission/mean': (1, 3), '1/emission/mean': (1, 4)}
    """
    leaves = jax.tree.leaves_with_path(check_density(model).parameters)
    arrays = {_format_name(path): leaf for path, leaf in leaves if np.size(leaf)}
    selected: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (names := fnmatch.filter(arrays, pattern)):
            raise ValueError(f"the pattern {pattern!r} matches no parameter; the names are {', '.join(arrays)}")
        selected.update(names)
    return {name: array for name, array in arrays.items() if name in selected}


def _rotate_form(_: Layer, rotation: Rotation, form: GaussianForm) -> GaussianForm:
    """Apply a quarter turn. `whitening` has four blocks of rows, which shift by one, so averaging stacks them."""
    band_count, components = form.mean.shape[1], rotation.component_sources
    bands, context = np.split(rotation.feature_sources, [band_count])
    band_signs, context_signs = np.split(rotation.feature_signs.astype(form.mean.dtype), [band_count])
    return GaussianForm(
        jnp.roll(form.whitening[components][:, :, bands] * band_signs, band_count, axis=1),
        form.regression[np.ix_(components, bands, context - band_count)] * np.outer(band_signs, context_signs),
        form.mean[np.ix_(components, bands)] * band_signs,
        form.log_scales,
    )


def _triangularise(factor: Float[Array, "m rows g"]) -> Float[Array, "m g g"]:
    """Return the lower triangular `W` with `Wᵀ W = factorᵀ factor`, without forming that ill-conditioned product."""
    lower = jnp.linalg.qr(factor[:, :, ::-1])[1][:, ::-1, ::-1]
    return lower * jnp.sign(lower.diagonal(axis1=1, axis2=2))[:, :, None]


def _tie_emissions(model: Model, updated: tuple[LayerParameters, ...], names: Iterable[str]) -> list[GaussianForm]:
    """Average the precision matrices, and the changes to the other arrays, over the four turns."""
    layers, changes = model.graph.layers, []
    for layer, old, new in zip(layers, model.parameters, updated, strict=True):
        if not isinstance(old.emission, GaussianForm):
            raise ValueError(
                f"rotations can stay tied only for an emission whose parameters are a GaussianForm, not for "
                f"{type(layer.emission).__name__}; change only '*/log_tables/*', or use a graph with rotations='none'"
            )
        whitening = layer.emission.get_gaussian_form(new.emission).whitening
        stacked = jnp.pad(whitening, [(0, 0), (0, 3 * len(layer.bands)), (0, 0)])
        changes.append(jax.tree.map(jnp.subtract, new.emission, old.emission)._replace(whitening=stacked))
    forms, averages = [], symmetry.average_rotations(layers, changes, _rotate_form)
    for index, (layer, old, change) in enumerate(zip(layers, model.parameters, averages, strict=True)):
        assert layer.rotation
        has_changed = any(f"{source}/emission/whitening" in names for source in (index, layer.rotation.source_layer))
        whitening = _triangularise(2 * change.whitening) if has_changed else old.emission.whitening
        forms.append(GaussianForm(whitening, *map(jnp.add, old.emission[1:], change[1:], strict=True)))
    return forms


def _tie_rotations(
    model: Model, updated: tuple[LayerParameters, ...], names: Iterable[str]
) -> tuple[LayerParameters, ...]:
    """Project `updated` on the parameters that obey the graph's ties, as those of `model` do."""
    if any("/emission" in name for name in names):
        forms = _tie_emissions(model, updated, names)
        updated = tuple(layer._replace(emission=form) for layer, form in zip(updated, forms, strict=True))
    if model.graph.rotations == "all":
        old_tables, new_tables = ([layer.log_tables for layer in layers] for layers in (model.parameters, updated))
        changes = symmetry.tie_tables(model.graph.layers, jax.tree.map(jnp.subtract, new_tables, old_tables))
        tables = jax.tree.map(jnp.add, old_tables, changes)
        updated = tuple(layer._replace(log_tables=table) for layer, table in zip(updated, tables, strict=True))
    return updated


def replace_parameters(model: Model, values: Mapping[str, ArrayLike]) -> Model:
    """Return the model with some trainable arrays replaced. It works under `jit`, `vmap` and `grad`.

    Any real values give a normalised density. If the graph ties rotations, the values are averaged over the four
    turns, so that the result is tied too.

    Args:
        model: A density.
        values: Arrays by the names of `get_parameters`.

    Returns:
        A model of the same graph and grey units.

    Raises:
        ValueError: If a name is unknown or a shape differs, or if the graph ties an emission that is not Gaussian.

    Example:
        >>> import hipjax as hj
        >>> images = [hj.phantoms.phantom("mass", (32, 32))]
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), images, progress=False)
        >>> replace_parameters(model, {"0/emission/mean": np.zeros((1, 3))}).parameters[0].emission.mean.tolist()
        [[0.0, 0.0, 0.0]]
    """
    shapes = {name: jnp.shape(array) for name, array in get_parameters(model).items()}
    for name, value in values.items():
        if name not in shapes:
            raise ValueError(f"the model has no parameter {name!r}; the names are {', '.join(shapes)}")
        if jnp.shape(value) != shapes[name]:
            raise ValueError(f"the parameter {name} has shape {shapes[name]}, got {jnp.shape(value)}")

    def replace_leaf(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        return jnp.asarray(values[name], model.dtype) if (name := _format_name(path)) in values else leaf

    parameters = jax.tree.map_with_path(replace_leaf, model.parameters)
    if model.graph.rotations != "none":
        parameters = _tie_rotations(model, parameters, values.keys())
    return dataclasses.replace(model, parameters=parameters)
