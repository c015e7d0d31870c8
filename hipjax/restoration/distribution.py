"""A model as a NumPyro distribution."""

import copy
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import override

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.distributions.util import validate_sample

from hipjax.model.model import Model, check_density


def _get_batch_shape(model: Model) -> tuple[int, ...]:
    return jnp.shape(model.units.scale)


def _map_broadcast(function: Callable[[Model, Array], Array], model: Model, values: Array, event_dim: int) -> Array:
    """Apply `function` over the broadcast batch axes of `model` and `values`, without copying either."""
    model_shape, value_shape = _get_batch_shape(model), values.shape[: values.ndim - event_dim]
    batch_shape = jnp.broadcast_shapes(model_shape, value_shape)
    sizes = [(1,) * (len(batch_shape) - len(shape)) + shape for shape in (model_shape, value_shape)]
    for model_size, value_size in reversed(list(zip(*sizes, strict=True))):
        if (model_size, value_size) != (1, 1):
            function = jax.vmap(function, (None if model_size == 1 else 0, None if value_size == 1 else 0))

    def squeeze_batch(shape: tuple[int, ...], array: Array) -> Array:
        return jnp.squeeze(array, [axis for axis, size in enumerate(shape) if size == 1])

    model = jax.tree.map(functools.partial(squeeze_batch, model_shape), model)
    outputs = function(model, squeeze_batch(value_shape, values))
    return jnp.expand_dims(outputs, [axis for axis, size in enumerate(batch_shape) if size == 1])


@functools.partial(jax.jit, static_argnames="event_dim")
def _compute_log_prob(model: Model, images: Array, event_dim: int) -> Array:
    # Samplers start far from the data, so values must not be rejected for their grey scale.
    return _map_broadcast(lambda model, image: model.unchecked().log_prob(image), model, images, event_dim)


class HIPDistribution(Distribution):
    """A density over images of one shape, with the labels summed out, as a NumPyro distribution.

    It broadcasts, and works inside `plate`, `scan`, `vmap` and enumeration. A graph with discrete labels has no
    reparameterised sampler: `has_rsample` is then False, and no gradient flows through `sample`.

    Args:
        model: A density. Models of one graph that are stacked with `jax.tree.map` give a batch of distributions.
        shape: The images' rows and columns. The event shape is this, followed by the model's channel count if that
            is above 1; `shape` may include it.
        validate_args: As in NumPyro.

    Raises:
        ValueError: If `shape` is invalid, or only some of the model's arrays are stacked.

    Example:
        >>> import hipjax as hj
        >>> images = [hj.phantoms.phantom("mass", (32, 32))]
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), images, progress=False)
        >>> distribution = HIPDistribution(model, (8, 8))
        >>> distribution.log_prob(distribution.sample(jax.random.key(0), (3,))).shape
        (3,)
    """

    pytree_data_fields = ("model",)

    def __init__(self, model: Model, shape: Sequence[int], *, validate_args: bool | None = None) -> None:
        self.model, batch_shape = check_density(model), _get_batch_shape(model)
        channel_axes = (model.graph.channels,) * (model.graph.channels > 1)
        has_sides = len(shape) >= 2 and all(isinstance(side, numbers.Integral) and int(side) > 0 for side in shape)
        if not has_sides or tuple(shape[2:]) not in ((), channel_axes):
            expected = f" or (rows, columns, {model.graph.channels})" * bool(channel_axes)
            raise ValueError(f"shape must be (rows, columns){expected}, in positive integers, got {shape}")
        if any(jnp.shape(leaf)[: len(batch_shape)] != batch_shape for leaf in jax.tree.leaves(model)):
            raise ValueError(f"every array of a stacked model must start with its batch shape, {batch_shape}")
        super().__init__(batch_shape, (int(shape[0]), int(shape[1]), *channel_axes), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        """All real arrays of the event shape."""
        return constraints.independent(constraints.real, self.event_dim)

    @property
    @override
    def has_rsample(self) -> bool:
        """Whether the density is a single Gaussian, whose samples are differentiable in its parameters."""
        graph = self.model.graph
        has_labels = any(size > 1 for sizes in graph.sizes.values() for size in sizes)
        return not has_labels and all(layer.emission.implements("get_gaussian_form") for layer in graph.layers)

    @override
    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*batch rows cols"]:
        """Draw images of shape `sample_shape + batch_shape + event_shape`."""
        if key is None:
            raise ValueError("key is None; run the NumPyro model under numpyro.handlers.seed")
        key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
        keys = jax.random.split(key, (*sample_shape, *_get_batch_shape(self.model)))
        images = _map_broadcast(lambda model, key: model.sample(key, self.event_shape[:2]), self.model, keys, 0)
        # A score-function estimator would count the part of the gradient that does flow through the sample twice.
        return images if self.has_rsample else jax.lax.stop_gradient(images)

    @validate_sample
    def log_prob(self, value: ArrayLike, intermediates: list[Array] | None = None) -> Float[Array, " *batch"]:
        """Return the log-density in nats, over the leading axes of `value` broadcast with the batch shape."""
        if jnp.shape(value)[-self.event_dim :] != self.event_shape:
            raise ValueError(f"value has shape {jnp.shape(value)}, which does not end in {self.event_shape}")
        return _compute_log_prob(self.model, value, self.event_dim)


@promote_batch_shape.register
def _promote_batch_shape(distribution: HIPDistribution) -> HIPDistribution:
    """NumPyro's `scan` stacks a distribution's arrays, and then calls this to update its batch shape."""
    promoted = copy.copy(distribution)
    promoted._batch_shape = _get_batch_shape(distribution.model)
    return promoted
