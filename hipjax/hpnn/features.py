"""Filters and pyramids. Images have the axes (region, row, column, channel) throughout."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax.wavelets.filters import extend_indices

Images = Float[Array, "n rows cols channels"]
Taps = Float[np.ndarray, " taps"]

_BLUR = np.array([1, 3, 3, 1]) / 8
_GAUSSIAN, _DERIVATIVE = np.array([1, 2, 1]) / 4, np.array([-1, 0, 1]) / 2
_SAMPLE_SPACING = 0.67  # of the steerable filters' argument, per pixel (Freeman and Adelson, 1991)


def pad_axis(images: Images, axis: int, before: int, after: int, periodic: bool) -> Images:
    """Extend one axis periodically or by mirroring."""
    length = images.shape[axis]
    indices = (
        extend_indices(np.arange(*span), length, "wrap" if periodic else "mirror")
        for span in ((-before, 0), (length, length + after))
    )
    head, tail = (jnp.take(images, index, axis, mode="clip") for index in indices)
    return jnp.concatenate([head, images, tail], axis)


def correlate_separable(
    images: Images, vertical_taps: Taps, horizontal_taps: Taps, polar: bool = False, stride: int = 1
) -> Images:
    """Filter every channel. Edges are mirrored, except that the columns of a `polar` image are periodic."""
    for axis, taps, periodic in ((1, vertical_taps, False), (2, horizontal_taps, polar)):
        length = images.shape[axis]
        padded = pad_axis(images, axis, (len(taps) - 1) // 2, len(taps) // 2, periodic)
        terms = [
            float(tap) * jax.lax.slice_in_dim(padded, k, k + length, stride, axis) for k, tap in enumerate(taps) if tap
        ]
        images = sum(terms[1:], terms[0])
    return images


def reduce_images(images: Images, polar: bool = False) -> Images:
    """Blur and subsample by two."""
    return correlate_separable(images, _BLUR, _BLUR, polar, 2)


def pool_images(images: Images, shape: tuple[int, ...]) -> Images:
    """Average over blocks, down to `shape` (rows, columns)."""
    count, row_count, _, channel_count = images.shape
    return images.reshape(count, shape[0], row_count // shape[0], shape[1], -1, channel_count).mean((2, 4))


def upsample_images(images: Images, shape: tuple[int, ...]) -> Images:
    """Repeat each pixel over a 2 x 2 block, and crop to `shape` (rows, columns)."""
    return jnp.repeat(jnp.repeat(images, 2, 1), 2, 2)[:, : shape[0], : shape[1]]


def build_gaussian_pyramid(images: Images, level_count: int, polar: bool) -> list[Images]:
    pyramid = [images]
    for _ in range(level_count - 1):
        pyramid.append(reduce_images(pyramid[-1], polar))
    return pyramid


def build_integrated_pyramid(levels: list[Images]) -> list[Images]:
    """Return the integrated feature pyramid: each level also has all finer levels' features, reduced to its size."""
    pyramid = levels[:1]
    for features in levels[1:]:
        pyramid.append(jnp.concatenate([features, reduce_images(pyramid[-1])], -1))
    return pyramid


def compute_offsets(shape: tuple[int, ...]) -> Float[np.ndarray, "2 rows cols 1"]:
    """Return each pixel's offset from the image centre, as a fraction of half the side."""
    axes = [(np.arange(side) + 0.5) * 2 / side - 1 for side in shape]
    return np.array(np.meshgrid(*axes, indexing="ij"), np.float32)[..., None]


def compute_radial_gradients(images: Images, polar: bool) -> Images:
    """Return the gradient's radial and tangential components about the centre: a `polar` image's own axes."""
    vertical = correlate_separable(images, _DERIVATIVE, _GAUSSIAN, polar)
    horizontal = correlate_separable(images, _GAUSSIAN, _DERIVATIVE, polar)
    if polar:
        return jnp.concatenate([vertical, horizontal], -1)
    angle = np.arctan2(*compute_offsets(images.shape[1:3]))
    sin, cos = np.sin(angle), np.cos(angle)
    return jnp.concatenate([sin * vertical + cos * horizontal, cos * vertical - sin * horizontal], -1)


def compute_steerable_basis(images: Images) -> Images:
    """Return the three G2 and four H2 basis responses of one-channel images."""
    x = np.arange(-4, 5) * _SAMPLE_SPACING
    gaussian = np.exp(-(x**2))
    first, second, third = x * gaussian, 0.9213 * (2 * x**2 - 1) * gaussian, 0.978 * (x**3 - 2.254 * x) * gaussian
    second -= second.sum() / gaussian.sum() * gaussian  # sampling leaves a small DC response
    mixed = 0.978 * (x**2 - 2.254 / 3) * gaussian
    g2_taps = [(gaussian, second), (first, 1.8426 * first), (second, gaussian)]
    h2_taps = [(gaussian, third), (first, mixed), (mixed, first), (third, gaussian)]
    return jnp.concatenate([correlate_separable(images, *taps) for taps in g2_taps + h2_taps], -1)


def steer_basis(basis: Images, angle: Float[Array, "#n #rows #cols"] | float) -> tuple[Array, Array]:
    """Return the G2 and H2 responses in the direction `angle`, measured from the column axis to the row axis."""
    c, s, b = jnp.cos(angle), jnp.sin(angle), jnp.moveaxis(basis, -1, 0)
    even = c**2 * b[0] + 2 * c * s * b[1] + s**2 * b[2]
    return even, c**3 * b[3] + 3 * c**2 * s * b[4] + 3 * c * s**2 * b[5] + s**3 * b[6]


def compute_steered_features(images: Images) -> tuple[Images, Images]:
    """Return the energies at `θmax`, `θmax − 90°` and `θmax − 45°`, and the signed G2 responses at the first two."""
    basis = compute_steerable_basis(images)
    # The energy has harmonics up to 6θ, so five angles give its 2θ term exactly; that term's phase is θmax.
    angles = np.arange(5) * np.pi / 5
    energies = [sum(x**2 for x in steer_basis(basis, float(angle))) for angle in angles]
    sin, cos = (sum(float(w) * e for w, e in zip(wave(2 * angles), energies, strict=True)) for wave in (np.sin, np.cos))
    dominant_angle = jax.lax.stop_gradient(jnp.arctan2(sin, cos) / 2)
    pairs = [steer_basis(basis, dominant_angle - offset) for offset in (0, np.pi / 2, np.pi / 4)]
    return jnp.stack([even**2 + odd**2 for even, odd in pairs], -1), jnp.stack([even for even, _ in pairs[:2]], -1)
