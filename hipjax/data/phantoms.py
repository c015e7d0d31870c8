"""Synthetic mammogram-like images, for demos and tests. They are not real tissue."""

import numpy as np
from jaxtyping import Float, UInt16
from scipy import ndimage

from hipjax._utils.paths import add_error_context
from hipjax.data.dataset import Dataset
from hipjax.data.limits import check_size

Shape = tuple[int, int]
Field = Float[np.ndarray, "rows cols"]
KINDS = ("normal", "mass", "spiculated", "specks", "vessel")

_MEAN_LEVEL, _CONTRAST, _NOISE_SIGMA, _MAX_LEVEL = 2000.0, 120.0, 8.0, 4095
_CORRELATION_PIXELS = 48


def tissue(rng: np.random.Generator, shape: Shape, exponent: float = 3.0) -> Field:
    """Stationary Gaussian texture of unit variance whose power falls as `frequency ** −exponent`."""
    # Cut from a larger field, so that it does not wrap and its statistics do not depend on the size.
    rows, cols = (side + 2 * _CORRELATION_PIXELS for side in shape)
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.fftfreq(cols))
    gain = (frequency**2 + _CORRELATION_PIXELS**-2.0) ** (-exponent / 4)
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(rows, cols))) * gain[:, : cols // 2 + 1], (rows, cols))
    return field[: shape[0], : shape[1]] / np.sqrt(np.mean(gain**2))


def _compute_polar_coordinates(shape: Shape) -> tuple[Field, Field]:
    rows, cols = np.ix_(*(np.arange(side) - (side - 1) / 2 for side in shape))
    return np.hypot(rows, cols), np.arctan2(rows, cols)


def mass(rng: np.random.Generator, shape: Shape, spicules: int = 0) -> Field:
    """A lobed, sharp-edged density at the centre, with `spicules` thin lines radiating from it."""
    distance, angle = _compute_polar_coordinates(shape)
    lobes = sum(0.07 * rng.normal() * np.cos(k * angle + rng.uniform(0, 7)) for k in (2, 3, 4))
    radius = min(shape) * rng.uniform(0.12, 0.22) * np.exp(lobes)
    density = np.clip(1 - (distance / radius) ** 2, 0, None) ** 0.4
    for direction in rng.uniform(0, 2 * np.pi, spicules):
        parallel, normal = distance * np.cos(angle - direction), distance * np.sin(angle - direction)
        density += 0.3 * (parallel > 0) * np.exp(-(normal**2) - (parallel / radius / 1.3 - 1) ** 2)
    return density


def specks(rng: np.random.Generator, shape: Shape, on_vessel: bool = False) -> Field:
    """A row of bright specks, like calcifications. With `on_vessel`, a broad vessel runs beneath them."""
    distance, angle = _compute_polar_coordinates(shape)
    direction = rng.uniform(0, np.pi)
    steps = (np.arange(-2, 3) + rng.uniform(-0.3, 0.3, 5)) * min(shape) / 8
    points = np.outer([np.sin(direction), np.cos(direction)], steps) + rng.normal(size=(2, 5))
    points = np.clip(np.round(points + np.array(shape)[:, None] / 2), 0, np.array(shape)[:, None] - 1)
    impulses = np.zeros(shape)
    impulses[tuple(points.astype(int))] = rng.uniform(5, 8, 5)
    vessel = np.exp(-((distance * np.sin(angle - direction) / 5) ** 2) / 2)
    return ndimage.gaussian_filter(impulses, 0.8) + 2 * on_vessel * vessel


def phantom(
    kind: str = "normal", shape: Shape = (128, 128), seed: int | np.random.Generator = 0
) -> UInt16[np.ndarray, "rows cols"]:
    """Make one synthetic 12-bit region of power-law texture.

    Args:
        kind: "normal", "mass", "spiculated", "specks", or "vessel" for specks on a vessel.
        shape: The numbers of rows and columns.
        seed: A seed or a NumPy generator.

    Returns:
        The image, with any finding at its centre.

    Raises:
        ValueError: If `kind` is unknown, or `shape` is not positive or is over the size limit.

    Example:
        >>> phantom("mass", (32, 48)).shape
        (32, 48)
    """
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"shape must be two positive integers, got {shape!r}")
    with add_error_context(f"shape {shape} with its margin of texture"):
        check_size(*(side + 2 * _CORRELATION_PIXELS for side in shape))
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, got {kind!r}")
    rng = np.random.default_rng(seed)
    image = tissue(rng, shape)
    if kind in ("mass", "spiculated"):
        image += rng.uniform(1.0, 2.5) * mass(rng, shape, 12 * (kind == "spiculated"))
    elif kind != "normal":
        image += 1.5 * specks(rng, shape, on_vessel=kind == "vessel")
    return np.clip(
        np.round(_MEAN_LEVEL + _CONTRAST * image + rng.normal(0, _NOISE_SIGMA, shape)), 0, _MAX_LEVEL
    ).astype(np.uint16)


def dataset(
    per_class: int = 40, shape: Shape = (64, 64), kinds: tuple[str, ...] = ("mass", "normal"), seed: int = 0
) -> Dataset:
    """Make a synthetic data set whose labels are the kinds of `phantom`.

    Args:
        per_class: The number of regions of each kind.
        shape: The regions' numbers of rows and columns.
        kinds: The classes.
        seed: The random seed.

    Returns:
        The regions, with the kinds interleaved. One region of each kind shares a synthetic patient identifier.

    Raises:
        ValueError: If `phantom` rejects a kind or the shape.

    Example:
        >>> dataset(3, (16, 16))
        Dataset: 6 images (3 mass, 3 normal), 3 patients
    """
    rng = np.random.default_rng(seed)
    labels = np.tile(kinds, per_class)
    groups = np.repeat([f"synthetic-{index:03d}" for index in range(per_class)], len(kinds))
    return Dataset([phantom(kind, shape, rng) for kind in labels], labels, groups)
