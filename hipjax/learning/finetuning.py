"""Gradient training of a fitted model."""

import dataclasses
import functools
import numbers
import time
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from hipjax._utils.progress import make_progress_bar
from hipjax.data.images import ImageLike, check_centres
from hipjax.learning.calibration import add_calibration
from hipjax.learning.minibatches import MinibatchSampler
from hipjax.learning.parameters import get_parameters, replace_parameters
from hipjax.model.model import Model, check_density

type Loss = Callable[..., Float[Array, ""]]
type Values = dict[str, Array]

_DEFAULT_CROP_SIZE = 128


@dataclasses.dataclass(frozen=True)
class FinetuneReport:
    """The course of `finetune_model`.

    Attributes:
        loss: Each step's mean loss on its minibatch, before the update. The default loss is in nats per pixel.
        seconds: The time taken, compilation included.

    Example:
        >>> FinetuneReport(np.array([4.5, 4.25]), 1.0)
        FinetuneReport: 2 steps in 1.0 s; the mean loss was 4.5 in the first tenth and 4.25 in the last
    """

    loss: Float[np.ndarray, " steps"]
    seconds: float

    def __repr__(self) -> str:
        count = -(-len(self.loss) // 10)
        return (
            f"FinetuneReport: {len(self.loss)} steps in {self.seconds:.1f} s; the mean loss was "
            f"{self.loss[:count].mean():.5g} in the first tenth and {self.loss[-count:].mean():.5g} in the last"
        )


def _compute_default_loss(model: Model, image: Float[Array, "rows cols *channels"], centre: Float[Array, "2"]) -> Array:
    return -model.log_prob(image, centre) / (image.shape[0] * image.shape[1])


@functools.partial(jax.jit, static_argnames=("optimiser", "loss"))
def _take_step(
    optimiser: optax.GradientTransformation,
    loss: Loss,
    model: Model,
    values: Values,
    state: optax.OptState,
    batch: tuple[Array, ...],
) -> tuple[Values, optax.OptState, Float[Array, ""]]:
    """Return the next values and state, and the mean loss at `values`; NaN if the update is not finite."""

    def compute_mean_loss(values: Values) -> Array:
        losses = jax.vmap(functools.partial(loss, replace_parameters(model, values)))(*batch)
        if jnp.ndim(losses) != 1:
            raise ValueError(f"loss must return a scalar for one image, got shape {jnp.shape(losses)[1:]}")
        return losses.mean()

    mean_loss, gradient = jax.value_and_grad(compute_mean_loss)(values)
    # Line searches and schedules, as in optax.lbfgs, take the further arguments.
    updates, state = optax.with_extra_args_support(optimiser).update(
        gradient, state, values, value=mean_loss, grad=gradient, value_fn=compute_mean_loss
    )
    is_finite = jnp.array([jnp.isfinite(update).all() for update in jax.tree.leaves(updates)]).all()
    return optax.apply_updates(values, updates), state, jnp.where(is_finite, mean_loss, jnp.nan)


def _canonicalise_parameters(model: Model, names: Iterable[str]) -> Model:
    """Store the named tables as log-probabilities again, as `fit` does. The density does not change."""
    tables = {name: jax.nn.log_softmax(x) for name, x in get_parameters(model, names).items() if "/log_tables/" in name}
    return replace_parameters(model, tables)


def finetune_model(
    model: Model,
    images: Iterable[ImageLike],
    optimiser: optax.GradientTransformation,
    *,
    steps: int = 500,
    loss: Loss | None = None,
    targets: ArrayLike | None = None,
    trainable: str | Iterable[str] = "*",
    batch_size: int = 8,
    crop_size: int | None = None,
    centres: ArrayLike | None = None,
    seed: int = 0,
    progress: bool = True,
) -> tuple[Model, FinetuneReport]:
    """Train a model further with an optax optimiser. The result is always a normalised density.

    The default loss is `−ln p(image + u) / pixels`, where `u` is uniform dither of one grey step; without it, a blank
    area would drive a variance to zero. Rotations that the graph ties stay tied, and the grey units do not change.

    Args:
        model: The starting point, usually from `fit`. It may have any emission.
        images: Arrays or paths, of any sizes. Each step takes a random minibatch of one shape.
        optimiser: Any optax optimiser. It sees a dictionary of arrays, with the names of `get_parameters`.
        steps: The number of updates.
        loss: A JAX function `loss(model, image)` that returns a scalar for one image. Its mean is minimised.
        targets: An array with one entry for each image. The loss is then called as `loss(model, image, target)`.
        trainable: Patterns of the parameters to train, such as `"*/log_tables/*"`; see `get_parameters`.
        batch_size: The largest number of images in a step.
        crop_size: Train on random crops with sides of at most this. With the default loss it is 128 by default, or
            the graph's block if that is larger. A custom loss gets whole images by default.
        centres: Each image's (row, column), for a graph with zones and the default loss.
        seed: Seeds the minibatches, crops and dither.
        progress: Show a progress bar if the work takes more than a few seconds.

    Returns:
        The trained model and a `FinetuneReport`.

    Raises:
        TypeError: If `optimiser` is not an optax optimiser.
        ValueError: If an argument is invalid, an image is not on the model's grey scale, or the loss or an update
            stops being finite.

    Example:
        >>> import hipjax as hj
        >>> images = [hj.phantoms.phantom("mass", (32, 32))]
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), images, progress=False)
        >>> brighter = [images[0] + 500]
        >>> tuned, report = finetune_model(model, brighter, optax.adam(0.1), steps=20, trainable="1/emission/mean")
        >>> bool(tuned.log_prob(brighter[0]) > model.log_prob(brighter[0]))
        True
    """
    start_time, values = time.perf_counter(), get_parameters(check_density(model), trainable)
    if not isinstance(optimiser, optax.GradientTransformation):
        raise TypeError(f"optimiser must be an optax optimiser, such as optax.adam(1e-3), got {optimiser!r}")
    if loss is None and crop_size is None:
        crop_size = max(_DEFAULT_CROP_SIZE, model.graph.transform.block)
    counts = {"steps": steps, "batch_size": batch_size} | ({} if crop_size is None else {"crop_size": crop_size})
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"{name} must be an integer >= 1, got {count!r}")
    if not values:
        raise ValueError("trainable is empty; give at least one pattern, such as '*'")
    if loss is None and targets is not None:
        raise ValueError("targets needs a custom loss; the default loss takes none")
    if loss is not None and centres is not None:
        raise ValueError("centres needs the default loss; pass a custom loss its centres as targets")

    sampler, rng = MinibatchSampler(model, images, crop_size, weigh_by_area=loss is None), np.random.default_rng(seed)
    positions = (sampler.shapes - 1) / 2 if centres is None else np.asarray(check_centres(centres, len(sampler.shapes)))
    target_arrays, image_count = [] if targets is None else [np.asarray(targets)], len(sampler.shapes)
    if any(array.shape[:1] != (image_count,) for array in target_arrays):
        raise ValueError(f"targets must have one entry for each of {image_count} images, got {target_arrays[0].shape}")

    def draw_batch() -> tuple[np.ndarray, ...]:
        indices, crops, corners = sampler.draw(batch_size, rng)
        pixels = np.array(crops, float)
        if loss is None:
            pixels += float(model.units.step) * rng.uniform(-0.5, 0.5, pixels.shape)
            return pixels.astype(model.dtype), (positions[indices] - corners).astype(model.dtype)
        return pixels.astype(model.dtype), *(array[indices] for array in target_arrays)

    state, losses = optimiser.init(values), []
    with make_progress_bar(range(steps), "finetuning", "step", progress) as bar:
        for step in bar:
            values, state, mean_loss = _take_step(
                optimiser, loss or _compute_default_loss, model, values, state, draw_batch()
            )
            losses.append(float(mean_loss))
            if not np.isfinite(losses[-1]):
                raise ValueError(f"the loss or its update is not finite at step {step}; lower the learning rate")
            bar.set_postfix_str(f"loss {losses[-1]:.5g}", refresh=False)
    tuned = _canonicalise_parameters(replace_parameters(model, values), values)
    tuned = add_calibration(tuned, sampler.read_image, sampler.shapes.prod(1))
    return tuned, FinetuneReport(np.array(losses), time.perf_counter() - start_time)
