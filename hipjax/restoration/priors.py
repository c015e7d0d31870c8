"""Priors on a model's parameters, inside a NumPyro model."""

from collections.abc import Callable, Mapping

import numpyro
from numpyro.distributions import Distribution

from hipjax.learning.parameters import get_parameters, replace_parameters
from hipjax.model.model import Model

type Prior = Distribution | Callable[[str, tuple[int, ...]], Distribution | None]


def sample_parameters(name: str, model: Model, prior: Prior | Mapping[str, Prior]) -> Model:
    """Put priors on a model's parameters, as NumPyro's `random_flax_module` does for a network.

    Call it inside a NumPyro model, outside any plate. Each selected array becomes the sample site
    `"{name}/{parameter name}"`; see `get_parameters` for the names. The other arrays keep their values. Any real
    values give a normalised density, so a prior needs no constraint.

    Args:
        name: The prefix of the sample sites.
        model: A density, which gives the graph, the grey units and the fixed parameters.
        prior: One of the following.

            - A distribution, for every parameter. It is broadcast to each array's shape.
            - A function of a parameter's name and shape that returns a distribution, or None to keep it fixed.
            - A dictionary from patterns, such as `"*/log_tables/m"`, to either. The first match applies.

    Returns:
        The model with the sampled parameters.

    Raises:
        ValueError: If a pattern matches no parameter, or a distribution does not broadcast to its array.

    Example:
        >>> import hipjax as hj
        >>> from numpyro.distributions import Normal
        >>> images = hj.phantoms.phantom("mass", (32, 32))[None]
        >>> fitted, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), images, progress=False)
        >>> def bayesian_model(images):
        ...     model = sample_parameters("hip", fitted, {"0/emission/mean": Normal(0, 0.1)})
        ...     with numpyro.plate("images", len(images)):
        ...         numpyro.sample("image", hj.HIPDistribution(model, (32, 32)), obs=images)
        >>> list(numpyro.handlers.trace(numpyro.handlers.seed(bayesian_model, 0)).get_trace(images))
        ['hip/0/emission/mean', 'images', 'image']
    """
    selected: dict[str, tuple[Prior, tuple[int, ...]]] = {}
    for pattern, entry in (prior if isinstance(prior, Mapping) else {"*": prior}).items():
        selected = {key: (entry, value.shape) for key, value in get_parameters(model, pattern).items()} | selected
    values = {}
    for key, (entry, shape) in sorted(selected.items()):
        distribution = entry if isinstance(entry, Distribution) else entry(key, shape)
        if distribution is not None:
            values[key] = numpyro.sample(f"{name}/{key}", _broadcast_distribution(distribution, shape, key))
    return replace_parameters(model, values)


def _broadcast_distribution(distribution: Distribution, shape: tuple[int, ...], key: str) -> Distribution:
    """Return `distribution` with `shape` as its event shape."""
    message = f"the prior of {key} has shape {distribution.shape()}, which does not broadcast to {shape}"
    try:
        expanded = distribution.expand(shape[: len(shape) - distribution.event_dim]).to_event()
    except ValueError as error:
        raise ValueError(message) from error
    if expanded.event_shape != shape:
        raise ValueError(message)
    return expanded
