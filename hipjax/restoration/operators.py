"""Restoration from any linear observation, real or complex."""

import math
import os
from collections.abc import Callable
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Inexact

from hipjax.data.arrays import convert_to_array
from hipjax.data.files import read_image
from hipjax.data.images import ImageLike, check_image
from hipjax.model.model import Model
from hipjax.model.units import Units
from hipjax.restoration.arguments import check_grey_model, check_sigma
from hipjax.restoration.estimation import (
    Pixels,
    Restoration,
    SolverKeywords,
    SolverOptions,
    solve_observation,
    summarise_solutions,
)
from hipjax.restoration.solver import Observation
from hipjax.restoration.tiling import compute_centre

type Operator = Callable[[Float[Array, "rows cols"]], Inexact[Array, "..."]]

_MAX_PIXELS = 2**22
_TOLERANCE = 1e-3  # relative; it admits a GPU's reduced-precision convolutions


def _convert_observed(observed: ImageLike) -> Inexact[np.ndarray, "..."]:
    if isinstance(observed, str | os.PathLike):
        observed = read_image(observed)
    if np.iscomplexobj(observed):
        return _convert_observed(np.real(observed)) + 1j * _convert_observed(np.imag(observed))
    values = convert_to_array(observed, "observed")
    if not values.size or not np.isfinite(values).all():
        raise ValueError(f"observed, of shape {values.shape}, is empty or has NaN or infinite values")
    return values


def _is_negligible(error: np.ndarray, reference: np.ndarray) -> bool:
    return bool(np.linalg.norm(np.ravel(error)) <= _TOLERANCE * np.linalg.norm(np.ravel(reference)))


def _check_linearity(operator: Operator, probe: Float[Array, "rows cols"], units: Units) -> None:
    """Test superposition at the scale of the solver's centred units, at that of the grey levels, and far beyond."""

    def evaluate(image: Array) -> Inexact[np.ndarray, "..."]:
        return np.asarray(operator(image), complex)

    if evaluate(jnp.zeros_like(probe)).any():
        raise ValueError(
            "operator must be linear, but operator(zeros) is not zero; "
            "if it is affine, subtract that offset from both operator and observed"
        )
    image, other = probe * float(units.scale) + float(units.offset), jnp.flip(probe**2) - 1
    for first, weight in ((probe, 0.7), (image, float(units.scale)), (image, 1e3 * float(jnp.abs(image).max()))):
        terms = np.array([-2.5 * evaluate(first), weight * evaluate(other)])
        if not _is_negligible(evaluate(-2.5 * first + weight * other) - terms.sum(0), terms):
            raise ValueError("operator must be linear, but operator(a·x + b·y) != a·operator(x) + b·operator(y)")
    # The solver takes the adjoint from the derivative, which `stop_gradient` would falsify.
    output, apply_adjoint = jax.vjp(operator, probe)
    energy = np.linalg.norm(np.asarray(output, complex).ravel()) ** 2
    if not math.isclose(np.vdot(np.asarray(apply_adjoint(output.conj())[0], float), probe), energy, rel_tol=1e-2):
        raise ValueError("operator must be linear, but it differs from its derivative; remove any stop_gradient")


def _stack_real_and_imaginary(operator: Operator, image: Float[Array, "rows cols"]) -> Float[Array, "2 ..."]:
    output = operator(image)
    return jnp.stack([output.real, output.imag])


def _convert_to_real(
    operator: Operator, observed: Inexact[np.ndarray, "..."], probe: Float[Array, "rows cols"]
) -> tuple[Operator, Float[np.ndarray, "..."]]:
    """Return an equivalent problem over the reals, with the operator as a pytree."""
    output = np.asarray(operator(probe))
    if output.shape != observed.shape:
        raise ValueError(f"operator returns shape {output.shape}, but observed has shape {observed.shape}")
    if not np.iscomplexobj(output):
        if not _is_negligible(observed.imag, observed):
            raise ValueError("observed is complex, but operator returns real values; make both real or both complex")
        return Partial(operator), observed.real
    if not np.iscomplexobj(observed) and not _is_negligible(output.imag, output):
        raise ValueError("operator returns complex values, but observed is real; make both real or both complex")
    return Partial(_stack_real_and_imaginary, Partial(operator)), np.stack([observed.real, observed.imag])


def _back_project(operator: Operator, values: Float[np.ndarray, "..."], template: Float[Array, "rows cols"]) -> Pixels:
    """Return the multiple of `Aᵀ values` that fits `values` best."""
    direction = jax.vjp(operator, template)[1](jnp.asarray(values, template.dtype))[0]
    norm = np.linalg.norm(np.asarray(operator(direction), float).ravel())
    return np.asarray(direction, float) * (np.linalg.norm(np.asarray(direction, float)) / (norm or 1)) ** 2


def _check_shape(shape: tuple[int, ...], block: int) -> None:
    if len(shape) != 2:
        raise ValueError(f"observed has shape {shape}, not that of an image; pass start= with the image's shape")
    if math.prod(shape) > _MAX_PIXELS or math.prod(max(side, block) for side in shape) > 2 * _MAX_PIXELS:
        raise ValueError(
            f"an image of shape {shape} is over restore's limit of {_MAX_PIXELS:,} pixels, "
            f"in which a side counts as at least {block // 2}"
        )


def restore(
    model: Model,
    observed: ImageLike,
    operator: Operator,
    sigma: float,
    *,
    start: ImageLike | None = None,
    **options: Unpack[SolverKeywords],
) -> Pixels | Restoration:
    """Return the most probable grey image behind `observed = operator(image) + noise`.

    The image is solved whole, and may have up to four million pixels.

    Args:
        model: A density of grey images.
        observed: A real or complex array of any shape, or an image file.
        operator: A linear JAX function of the image, such as a blur or a masked Fourier transform.
        sigma: The standard deviation of the white Gaussian noise; for complex values, that of each of the two parts.
        start: An initial estimate, which also gives the image's shape. The default is `observed` or, if that is
            complex, its back-projection.
        **options: See `inpaint`. Here `steps` is 4 and `iterations` is 25 by default.

    Returns:
        An array of floats in grey levels or, with `samples` or `uncertainty`, a `Restoration`.

    Raises:
        TypeError: If JAX cannot trace `operator`.
        ValueError: If `operator` is not linear (an affine one is not), its output does not match `observed` in shape or
            in being complex, the image is too large, or the model has several channels or no Gaussian form.

    Example:
        >>> import hipjax as hj
        >>> clean = hj.phantoms.phantom("mass", (32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=2)), [clean], progress=False)
        >>> restored = restore(model, np.fft.fft2(clean), jnp.fft.fft2, sigma=1.0)
        >>> bool(np.abs(restored - clean).max() < 0.5)
        True
    """
    check_grey_model(model, "restore")
    options = {"steps": 4, "iterations": 25} | options
    settings, units, sigma = SolverOptions(**options), model.units.detach(), check_sigma(sigma)
    if not sigma:
        raise ValueError("sigma must be positive, got 0")
    values = _convert_observed(observed)
    initial = None if start is None else check_image(start, "start")
    shape = values.shape if initial is None else initial.shape
    _check_shape(shape, model.graph.transform.block)
    settings.check_output_size(shape)

    probe = jnp.asarray(np.random.default_rng(0).normal(size=shape), model.dtype)
    try:
        jax.eval_shape(operator, probe)
    except jax.errors.JAXTypeError as error:
        raise TypeError("operator must be traceable by JAX; write it with jax.numpy or jax.scipy") from error
    _check_linearity(operator, probe, units)
    real_operator, real_values = _convert_to_real(operator, values, probe)
    centred_values = (real_values - np.asarray(real_operator(jnp.ones_like(probe)), float) * units.offset) / units.scale

    if initial is None and real_values.shape != shape:
        initial = _back_project(real_operator, centred_values, probe) * units.scale + units.offset
    elif initial is None:
        initial = real_values
    units.check(initial, "start" if start is not None else "the initial estimate from observed")
    precision = np.asarray((float(units.scale) / sigma) ** 2, model.dtype)
    observation = Observation(real_operator, centred_values.astype(model.dtype), precision, Partial(jnp.asarray))
    centred_start = units.centre(initial, model.dtype)
    return summarise_solutions(solve_observation(model, observation, centred_start, compute_centre(shape), settings))
