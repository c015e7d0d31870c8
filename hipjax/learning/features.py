"""Fixed-length descriptions of an image under a density. All are per node or per pixel, so sizes are comparable."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.progress import make_progress_bar
from hipjax.data.images import ImageLike, load_images
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.model import Centre, Model
from hipjax.model.scoring import score_levels
from hipjax.model.storage import export_arrays

Features = Float[np.ndarray, "images features"]
type Centres = Float[np.ndarray, "images 2"] | None


class FeatureSet(NamedTuple):
    list_names: Callable[[Model], list[str]]
    compute: Callable[[Model, Sequence[ImageLike], Centres, bool], Features]  # the last argument is `progress`


def _map_images(
    function: Callable[[Model, np.ndarray, Centre], np.ndarray],
) -> Callable[[Model, Sequence[ImageLike], Centres, bool], Features]:
    def compute(model: Model, images: Sequence[ImageLike], centres: Centres, progress: bool) -> Features:
        arrays = load_images(images, model.units.detach().check, model.graph.channels)
        rows = [
            function(model, image, None if centres is None else centres[index])
            for index, image in enumerate(make_progress_bar(arrays, "features", "image", progress, like=images))
        ]
        return np.array(rows, float)

    return compute


def _list_labels(model: Model) -> list[tuple[str, int, int]]:
    """Return the name, level and size of each label that has more than one value."""
    sizes = model.graph.sizes
    return [(name, level, size) for name in sizes for level, size in enumerate(sizes[name]) if size > 1]


def _list_occupancy_names(model: Model) -> list[str]:
    return [f"occupancy_{name}{k}_level{level}" for name, level, size in _list_labels(model) for k in range(size)]


def _compute_occupancies(model: Model, image: np.ndarray, centre: Centre) -> Float[np.ndarray, " features"]:
    """Return each label value's posterior probability (Eq. 27), averaged over the nodes of a level."""
    posterior = model.posterior(image, centre)
    means = [np.mean(np.asarray(posterior[level][name]), (0, 1), float) for name, level, _ in _list_labels(model)]
    return np.concatenate([np.zeros(0), *means])


def _list_level_names(model: Model) -> list[str]:
    return [f"log_prob_level{level}" for level in range(len(model.graph.depths))]


def _compute_level_log_probs(model: Model, images: Sequence[ImageLike], centres: Centres, progress: bool) -> Features:
    log_probs, pixel_counts = score_levels(model, images, centres, by_level=True, progress=progress)
    return log_probs / pixel_counts[:, None]


def _name_parameters(model: Model, parameters: Sequence[LayerParameters]) -> dict[str, np.ndarray]:
    arrays = export_arrays(model.graph, parameters, model.units)
    return {key: np.asarray(array) for key, array in arrays.items() if not key.startswith("units/")}


def _list_fisher_names(model: Model) -> list[str]:
    return [
        "_".join(["fisher", *f"layer{key}".split("/"), *map(str, index)])
        for key, array in _name_parameters(model, model.parameters).items()
        for index in np.ndindex(array.shape)
    ]


@jax.jit
def _compute_gradients(model: Model, image: Array, centre: Centre) -> tuple[LayerParameters, ...]:
    return jax.grad(lambda x: dataclasses.replace(model, parameters=x).log_prob(image, centre))(model.parameters)


def _compute_fisher_scores(model: Model, image: np.ndarray, centre: Centre) -> Float[np.ndarray, " features"]:
    """Return `∂ ln p(image) / ∂θ` per pixel, for every entry of `model.parameters`."""
    # Centring on the host keeps the precision of 64-bit images. The change of units does not affect the gradient.
    units = model.units.detach()
    centred_units = units._replace(offset=np.zeros_like(units.offset), scale=np.ones_like(units.scale))
    gradients = _compute_gradients(
        dataclasses.replace(model, units=centred_units), units.centre(image, model.dtype), centre
    )
    flattened = np.concatenate([array.ravel() for array in _name_parameters(model, gradients).values()])
    return flattened / (image.shape[0] * image.shape[1])


FEATURE_SETS = {
    "occupancies": FeatureSet(_list_occupancy_names, _map_images(_compute_occupancies)),
    "levels": FeatureSet(_list_level_names, _compute_level_log_probs),
    "fisher": FeatureSet(_list_fisher_names, _map_images(_compute_fisher_scores)),
}
