"""The `Transform` extension point: a user supplies one two-channel step, and gets a packet of any image size."""

import abc
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray, get_namespace, pad_last_axes
from hipjax._utils.parts import Part
from hipjax.wavelets import bands
from hipjax.wavelets.filters import Edges

MAX_DEPTH = 10
_LOW_PASS_GAIN = math.sqrt(2)  # of an orthonormal filter bank, on a constant signal


class Split(NamedTuple):
    """The bands at one depth. All have the low-pass band's shape; one that is a sample shorter ends in zeros."""

    leaves: Float[AnyArray, "leaves *images y x"]
    branches: Float[AnyArray, "branches *images y x"]


def _compute_last_sample_gain(filters: str, length: int) -> float:
    """Return the approximate standard deviation of a band's last sample, for unit white noise of this length."""
    variance = 1.0
    for name in filters:
        variance = (1 + variance) / 2 if length % 2 == 0 else 2 * variance if name == "L" else 1.0
        length = bands.compute_band_length(name, length)
    return math.sqrt(variance)


@functools.lru_cache(256)
def _compute_leaf_factors(leaves: tuple[str, ...], axis: int, length: int) -> Float[np.ndarray, "leaves samples"]:
    """Return what each sample of these leaves is multiplied by along one axis: 0 beyond the end of a shorter one.

    An unpaired sample enters the low-pass band with the gain of a pair, so that a constant image has no details. That
    amplifies its noise, which the detail leaves undo here to stay distributed like those in the interior.
    """
    depth = leaves[0].count(".") + 1
    factors = np.zeros((len(leaves), -(-length // 2**depth)))
    for band, row in zip(leaves, factors, strict=True):
        filters = bands.get_axis_filters(band, axis)
        samples = row[: bands.compute_band_length(filters, length)]
        samples[:] = 1
        samples[-1:] /= _compute_last_sample_gain(filters, length) if "H" in band else 1
    return factors


class Transform(Part):
    """An invertible, separable multi-scale transform. Subclass it as a frozen dataclass with a `depth` field.

    A subclass gives one two-channel step along one axis, in JAX. This class applies it along both axes and down the
    tree of bands, at any image size. The step's Jacobian determinant must not depend on the signal, and its low-pass
    output should multiply a constant by √2, as an orthonormal filter bank's does. Restoration assumes more: that the
    step is linear and close to orthonormal.

    Attributes:
        depth: How many times the low-pass band is split.
        splits: The other bands that are split again, such as `"LH"` or `"LL.HL"`.
        edges: How a context sees beyond the image: `"mirror"` or `"wrap"`.
        supports_odd_lengths: If False, the last sample of an odd signal bypasses the step and joins the low-pass band.
        is_rotation_symmetric: Whether the low-pass filter is symmetric and the high-pass filter antisymmetric, which
            tied rotations need.
        accepts_numpy: Whether the step also runs on NumPy arrays, which avoids compiling for each image size.

    Example:
        >>> import dataclasses
        >>> @dataclasses.dataclass(frozen=True)
        ... class Haar(Transform):
        ...     depth: int = 2
        ...
        ...     def split_signal(self, signal):
        ...         return (signal[::2] + signal[1::2]) / 2**0.5, (signal[::2] - signal[1::2]) / 2**0.5
        ...
        ...     def merge_signal(self, low, high):
        ...         return jnp.stack([low + high, low - high], axis=1).reshape(-1, *low.shape[1:]) / 2**0.5
        ...
        ...     def compute_log_determinant(self, length):
        ...         return 0.0
        >>> Haar().leaves(2)
        ('LL.LL', 'LL.LH', 'LL.HL', 'LL.HH')
    """

    depth: int
    splits: Sequence[str] = ()
    edges: Edges | None = "mirror"
    accepts_numpy: ClassVar[bool] = False
    dependent_methods: ClassVar = {"split_signal": ("split_bands", "accepts_numpy", "is_rotation_symmetric")}

    @abc.abstractmethod
    def split_signal(self, signal: Float[Array, "n *rest"]) -> tuple[Float[Array, "l *rest"], Float[Array, "h *rest"]]:
        """Return the low-pass and high-pass halves along the first axis, of lengths `⌈n/2⌉` and `⌊n/2⌋`."""

    @abc.abstractmethod
    def merge_signal(self, low: Float[Array, "l *rest"], high: Float[Array, "h *rest"]) -> Float[Array, "n *rest"]:
        """Return the inverse of `split_signal`."""

    @abc.abstractmethod
    def compute_log_determinant(self, length: int) -> float:
        """Return `ln |det|` of `split_signal` on one signal of this length."""

    @property
    def supports_odd_lengths(self) -> bool:
        return False

    @property
    def is_rotation_symmetric(self) -> bool:
        return False

    @property
    def block(self) -> int:
        """The side, in pixels, of the square under one coarsest coefficient."""
        return 2**self.depth

    def check_depth(self) -> None:
        """Raise `ValueError` unless `depth` is in range."""
        depth = getattr(self, "depth", None)
        if not isinstance(depth, int) or not 1 <= depth <= MAX_DEPTH:
            raise ValueError(f"depth must be an integer from 1 to {MAX_DEPTH}, got {depth!r}")

    @functools.cached_property
    def _leaves_and_branches(self) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        by_depth: list[tuple[tuple[str, ...], tuple[str, ...]]] = [((), ("",))]
        splits = set(self.splits)
        for depth in range(1, self.depth + 1):
            children = [child for band in by_depth[-1][1] for child in bands.list_children(band)]
            branches = [band for band in children if depth < self.depth and ("H" not in band or band in splits)]
            by_depth.append((tuple(band for band in children if band not in branches), tuple(branches)))
        return by_depth

    def leaves(self, depth: int) -> tuple[str, ...]:
        """Return the bands at `depth` that the model describes."""
        return self._leaves_and_branches[depth][0]

    def branches(self, depth: int) -> tuple[str, ...]:
        """Return the bands at `depth` that are split again."""
        return self._leaves_and_branches[depth][1]

    def _list_bands(self, depth: int) -> list[str]:
        return [child for band in self.branches(depth - 1) for child in bands.list_children(band)]

    def _count_filtered_samples(self, length: int) -> int:
        return length if self.supports_odd_lengths and length > 1 else length - length % 2

    def _split_axis(self, values: AnyArray, axis: int) -> Float[AnyArray, "2 half *other_axes"]:
        xp = get_namespace(values)
        signal = xp.moveaxis(values, axis, 0)
        count = self._count_filtered_samples(len(signal))
        with jax.default_matmul_precision("highest"):
            low, high = self.split_signal(signal[:count]) if count else (signal[:0], signal[:0])
        if len(signal) % 2:
            low = xp.concatenate([low, _LOW_PASS_GAIN * signal[count:]])
            high = xp.concatenate([high, xp.zeros_like(signal[:1])])
        return xp.stack([low, high])

    def _merge_axis(self, halves: Float[Array, "2 half *rest"], length: int) -> Float[Array, "length *rest"]:
        count = self._count_filtered_samples(length)
        low, unpaired = halves[0, : (count + 1) // 2], halves[0, (count + 1) // 2 : (length + 1) // 2]
        with jax.default_matmul_precision("highest"):
            signal = self.merge_signal(low, halves[1, : count // 2]) if count else low
        return jnp.concatenate([signal, unpaired / _LOW_PASS_GAIN])

    def split_bands(self, parents: Float[AnyArray, "bands *images h w"]) -> Float[AnyArray, "children *images y x"]:
        """Return the LL, LH, HL and HH children of each band. Override it only to fuse the two axes for speed."""
        children = self._split_axis(self._split_axis(parents, -2), -1)  # (2, x, 2, y, bands, *images)
        children = children.transpose(4, 2, 0, *range(5, children.ndim), 3, 1)
        return children.reshape(4 * len(parents), *children.shape[3:])

    def _merge_bands(
        self, children: Float[Array, "children *images y x"], shape: Sequence[int]
    ) -> Float[Array, "bands *images h w"]:
        halves = children.reshape(-1, 2, 2, *children.shape[1:])
        halves = jnp.moveaxis(halves, (2, -1, 1, -2), (0, 1, 2, 3))
        return jnp.moveaxis(self._merge_axis(jnp.moveaxis(self._merge_axis(halves, shape[1]), 0, -1), shape[0]), 0, -2)

    def _group_branches(self, depth: int, image_shape: Sequence[int]) -> list[tuple[slice, tuple[int, ...]]]:
        """Return the branches with their shapes: as one group if the shapes are equal, and otherwise singly."""
        shapes = [bands.compute_band_shape(band, image_shape) for band in self.branches(depth)]
        if len(set(shapes)) == 1:
            return [(slice(0, len(shapes)), shapes[0])]
        return [(slice(index, index + 1), shape) for index, shape in enumerate(shapes)]

    def _scale_leaves(self, depth: int, leaves: AnyArray, image_shape: Sequence[int], exponent: int) -> AnyArray:
        if not len(leaves) or not any(length % 2**depth for length in image_shape):
            return leaves
        for axis, length in enumerate(image_shape):
            factors = _compute_leaf_factors(self.leaves(depth), axis, length)
            factors = np.power(factors, exponent, out=np.zeros(factors.shape, leaves.dtype), where=factors > 0)
            leaves = leaves * np.expand_dims(factors, (*range(1, leaves.ndim - 2), -1 - axis))
        return leaves

    def _split_depth(self, depth: int, parents: AnyArray, image_shape: Sequence[int]) -> Split:
        xp, grid = get_namespace(parents), tuple(-(-side // 2) for side in parents.shape[-2:])
        groups = [
            pad_last_axes(self.split_bands(parents[group, ..., :height, :width]), grid)
            if height and width
            else xp.zeros((4, *parents.shape[1:-2], *grid), parents.dtype)
            for group, (height, width) in self._group_branches(depth - 1, image_shape)
        ]
        children = xp.concatenate(groups) if len(groups) > 1 else groups[0]

        def select_bands(names: tuple[str, ...]) -> AnyArray:
            indices = list(map(self._list_bands(depth).index, names))
            span = range(min(indices, default=0), max(indices, default=-1) + 1)
            return children[span.start : span.stop] if len(span) == len(indices) else children[np.array(indices)]

        leaves = self._scale_leaves(depth, select_bands(self.leaves(depth)), image_shape, 1)
        return Split(leaves, select_bands(self.branches(depth)))

    def merge_depth(
        self, depth: int, split: Split, image_shape: Sequence[int]
    ) -> Float[Array, "branches *images height width"]:
        """Return the branches at `depth - 1`. Samples beyond a band's own shape are ignored."""
        names = self.leaves(depth) + self.branches(depth)
        children = jnp.concatenate([self._scale_leaves(depth, split.leaves, image_shape, -1), split.branches])
        children = children[np.array([names.index(band) for band in self._list_bands(depth)])]
        groups = self._group_branches(depth - 1, image_shape)
        merged = [self._merge_bands(children[4 * group.start : 4 * group.stop], shape) for group, shape in groups]
        return jnp.concatenate([pad_last_axes(parents, groups[0][1]) for parents in merged])

    def analyse(self, image: Float[AnyArray, "*images rows cols"], max_depth: int | None = None) -> list[Split]:
        """Return the leaves and branches at each depth, finest first: all of them, or up to `max_depth`."""
        pyramid, branches = [], (image if self.accepts_numpy else jnp.asarray(image))[None]
        for depth in range(1, (max_depth or self.depth) + 1):
            pyramid.append(self._split_depth(depth, branches, image.shape[-2:]))
            branches = pyramid[-1].branches
        return pyramid

    def synthesise(
        self, leaves: Sequence[Float[AnyArray, "leaves *images y x"]], image_shape: Sequence[int] | None = None
    ) -> Float[Array, "*images rows cols"]:
        """Return the image with these `leaves`, finest first. `image_shape` is needed only if a side is odd."""
        image_shape = image_shape or [2 * side for side in leaves[0].shape[-2:]]
        branches = leaves[-1][:0]
        for depth in range(self.depth, 0, -1):
            branches = self.merge_depth(depth, Split(leaves[depth - 1], branches), image_shape)
        return jnp.asarray(branches[0])

    def compute_depth_log_determinant(self, depth: int, image_shape: Sequence[int]) -> float:
        """Return what `depth` adds to `ln |det|` of `analyse`."""

        def compute_step_term(length: int) -> float:
            count = self._count_filtered_samples(length)
            return (self.compute_log_determinant(count) if count else 0) + (length - count) * math.log(_LOW_PASS_GAIN)

        total = 0.0
        for axis, length in enumerate(image_shape):
            for band in self.branches(depth - 1):
                shape = bands.compute_band_shape(band, image_shape)
                total += shape[1 - axis] * compute_step_term(shape[axis])
            if length % 2**depth and (leaves := self.leaves(depth)):
                factors = _compute_leaf_factors(leaves, axis, length)
                signal_counts = [bands.compute_band_shape(band, image_shape)[1 - axis] for band in leaves]
                total += np.log(np.where(factors > 0, factors, 1)).sum(1) @ signal_counts
        return float(total)
