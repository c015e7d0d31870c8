"""The `Context` extension point: the features `f` that a node sees of the coarser levels."""

import abc
import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from hipjax._utils.numerics import AnyArray, get_namespace
from hipjax._utils.parts import Part, Settings
from hipjax.wavelets import bands
from hipjax.wavelets.filters import filter_bands, get_filter_bank
from hipjax.wavelets.packet import Packet
from hipjax.wavelets.transform import Transform

Feature = tuple[str, int, int]  # a band, and an offset in rows and columns
Branches = Float[AnyArray, "bands *images y x"]
Features = Float[AnyArray, "features *images y x"]

_MAX_PATCH_SIZE = 31


def _cut_patches(
    padded: Float[AnyArray, "bands *images h w"], size: int, stride: int
) -> Float[AnyArray, "size*size bands *images y x"]:
    """Return the shifted bands in raster order. JAX compiles much faster with one axis at a time."""
    if isinstance(padded, np.ndarray):
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (-2, -1))
        patches = np.moveaxis(windows[..., ::stride, ::stride, :, :], (-2, -1), (0, 1)).copy()
        return patches.reshape(size * size, *patches.shape[2:])
    height, width = (side - size + 1 for side in padded.shape[-2:])
    columns = jnp.stack([padded[..., start : start + width : stride] for start in range(size)])
    return jnp.concatenate([columns[..., start : start + height : stride, :] for start in range(size)])


def rotate_band_feature(feature: Feature) -> tuple[Feature, int]:
    """Return the sample of an image's band that becomes `feature` under `rot90`, and its sign."""
    band, row, column = feature
    source, sign = bands.rotate_band(band)
    return (source, column, -row), sign


class Context(Part):
    """The features `f` on which a node's emission is conditioned. Subclass it as a frozen dataclass.

    A context sees the level's *branches*, the bands that are split again, which are a function of coarser levels. With
    `passes`, it also sees the level's own leaves at the nodes of earlier passes; the engine zeroes all others. So the
    product of the conditionals is a density whatever the context computes. With channels, it is applied to each
    channel, and a node sees the features of all.

    Attributes:
        passes: In how many passes a level is generated: 1, 2 (a chequerboard) or 4 (one for each child position).
        trains_in_minibatches: Whether `fit` trains the whole model by stochastic gradient steps, as a network needs.
        accepts_numpy: Whether `compute_features` also runs on NumPy arrays, which avoids compiling for each size.

    Example:
        >>> @dataclasses.dataclass(frozen=True)
        ... class GradientMagnitude(Context):
        ...     def count_features(self, branch_count):
        ...         return branch_count
        ...
        ...     def get_radius(self, transform):
        ...         return 1
        ...
        ...     def compute_features(self, transform, padded):
        ...         vertical = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        ...         return abs(vertical) + abs(padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2])
        >>> GradientMagnitude().compute_features(Packet(), np.ones((1, 6, 6))).shape
        (1, 4, 4)
    """

    passes: int = 1
    accepts_numpy: ClassVar[bool] = False
    trains_in_minibatches: ClassVar[bool] = False
    dependent_methods: ClassVar = {
        "compute_features": (
            "compute_level_features",
            "compute_neighbour_features",
            "name_neighbour_features",
            "accepts_numpy",
            "rotate_feature",
            "compute_noise_covariance",
        ),
        "count_features": ("name_features",),
        "apply_parameters": ("rotate_feature", "compute_noise_covariance"),
    }

    @abc.abstractmethod
    def count_features(self, branch_count: int) -> int:
        """Return how many features `compute_features` gives for this many bands."""

    @abc.abstractmethod
    def get_radius(self, transform: Transform) -> int:
        """Return how many nodes away a feature reads."""

    @abc.abstractmethod
    def compute_features(self, transform: Transform, padded: Float[Array, "bands *images h w"]) -> Features:
        """Return the features of the nodes inside a margin of `get_radius` nodes, as a "valid" convolution does."""

    def compute_level_features(self, transform: Transform, branches: Branches) -> Features:
        """Return the features of a whole level. Override it only to avoid the padding, for speed."""
        widths = [(0, 0)] * (branches.ndim - 2) + [(self.get_radius(transform),) * 2] * 2
        padded = get_namespace(branches).pad(branches, widths, "wrap" if transform.edges == "wrap" else "symmetric")
        return self.compute_features(transform, padded)

    def name_features(self, branches: Sequence[str]) -> list[Feature]:
        """Optional. Return a distinct (name, row offset, column offset) for each feature."""
        return [(f"f{index}", 0, 0) for index in range(self.count_features(len(branches)))]

    def compute_neighbour_features(self, transform: Transform, padded: Float[Array, "leaves *images h w"]) -> Features:
        """Optional. Return the features of the known leaves, at every second row and column inside the margin."""
        return self.compute_features(transform, padded)[..., ::2, ::2]

    def name_neighbour_features(self, leaves: Sequence[str]) -> list[Feature]:
        """Optional. Return a distinct name for each result of `compute_neighbour_features`."""
        return [(f"neighbour {name}", row, column) for name, row, column in self.name_features(leaves)]

    def initialise_parameters(self, features: Sequence[Feature], rng: np.random.Generator) -> PyTree:
        """Optional. Return the starting arrays of `apply_parameters` for a layer with these features."""
        return None

    def apply_parameters(self, parameters: PyTree, features: Float[Array, " features"]) -> Float[Array, " f"]:
        """Optional. Return one node's `f` from the output of `compute_features`, for example through a network."""
        return features

    def rotate_feature(self, feature: Feature) -> tuple[Feature, int]:
        """Optional. Return the feature that becomes `feature` when the image is turned by `rot90`, and its sign."""
        self.raise_missing_method("rotate_feature", "tying rotations")

    def compute_noise_covariance(self, features: Sequence[Feature]) -> Float[np.ndarray, "f f"]:
        """Optional. Return the features' covariance in unit white noise. Defining it declares that they are linear."""
        self.raise_missing_method("compute_noise_covariance", "restoration")


@dataclasses.dataclass(frozen=True)
class Undecimated(Context, kind="Undecimated"):
    """The paper's context: the four filter outputs of each branch, before subsampling. It needs a `Packet`.

    A filter of even length is centred between samples. Each node takes the corner that points away from its siblings,
    the one choice that rotates with the image.

    Example:
        >>> Undecimated().count_features(3)
        12
    """

    accepts_numpy = True

    @staticmethod
    def _get_wavelet(transform: Transform) -> str:
        if not isinstance(transform, Packet):
            raise ValueError(f"the Undecimated context needs a Packet, got {type(transform).__name__}")
        return transform.wavelet

    def count_features(self, branch_count: int) -> int:
        return len(bands.STEPS) * branch_count

    def name_features(self, branches: Sequence[str]) -> list[Feature]:
        return [(child, 0, 0) for band in branches for child in bands.list_children(band)]

    def get_radius(self, transform: Transform) -> int:
        # It is even, because a node's corner depends on its parity.
        return get_filter_bank(self._get_wavelet(transform)).shape[1] // 4 * 2 + 2

    def _filter_at_corners(self, transform: Transform, branches: Branches, margin: int) -> Features:
        corners = filter_bands(branches, self._get_wavelet(transform), transform.edges, at_corners=True)
        rows, columns = (slice(1 + margin, 1 + side - margin) for side in branches.shape[-2:])
        return corners.repeat(2, axis=-1)[..., columns].repeat(2, axis=-2)[..., rows, :]

    def compute_features(self, transform: Transform, padded: Float[Array, "bands *images h w"]) -> Features:
        return self._filter_at_corners(transform, padded, self.get_radius(transform))

    def compute_level_features(self, transform: Transform, branches: Branches) -> Features:
        return self._filter_at_corners(transform, branches, 0)

    def rotate_feature(self, feature: Feature) -> tuple[Feature, int]:
        return rotate_band_feature(feature)

    def compute_noise_covariance(self, features: Sequence[Feature]) -> Float[np.ndarray, "f f"]:
        return np.eye(len(features))


@dataclasses.dataclass(frozen=True)
class Patch(Context, kind="Patch"):
    """A square patch of each branch about the node.

    It is held as the centre and the neighbours' differences from it. That spans the same regressions as the plain
    patch, whose moments are too ill-conditioned to sum in float32.

    Args:
        size: The patch's side, which is odd.
        centre: False keeps only the differences, so that brightness has no effect.
        passes: With 2 or 4, the patch also holds the level's own leaves, which are zero where they are not yet known.

    Example:
        >>> Patch(3, centre=False).count_features(2)
        16
    """

    size: int = 3
    centre: bool = True
    passes: int = 1
    accepts_numpy = True

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or not 1 <= self.size <= _MAX_PATCH_SIZE or self.size % 2 == 0:
            raise ValueError(f"a patch's size must be an odd integer from 1 to {_MAX_PATCH_SIZE}, got {self.size!r}")
        if self.size == 1 and not self.centre:
            raise ValueError("a patch of size 1 without its centre is empty; use context=None")

    def get_settings(self) -> Settings:
        stored = {"size": self.size, "centre": self.centre} | ({"passes": self.passes} if self.passes > 1 else {})
        return stored | self.get_subclass_settings(Patch)

    def list_offsets(self) -> list[tuple[int, int]]:
        """Return the (row, column) offsets of the patch, in the features' order."""
        span = range(-(self.size // 2), self.size // 2 + 1)
        return [offset for offset in itertools.product(span, span) if self.centre or any(offset)]

    def count_features(self, branch_count: int) -> int:
        return len(self.list_offsets()) * branch_count

    def name_features(self, branches: Sequence[str]) -> list[Feature]:
        return [(band, row, column) for row, column in self.list_offsets() for band in branches]

    def get_radius(self, transform: Transform) -> int:
        return self.size // 2

    def compute_features(self, transform: Transform, padded: Float[Array, "bands *images h w"]) -> Features:
        xp, patches, middle = get_namespace(padded), _cut_patches(padded, self.size, 1), self.size**2 // 2
        centre = patches[middle : middle + 1]
        features = xp.concatenate([patches[:middle] - centre, centre[: self.centre], patches[middle + 1 :] - centre])
        return features.reshape(-1, *features.shape[2:])

    def _list_neighbour_offsets(self) -> list[tuple[int, int]]:
        """Return the offsets that can lie in another pass."""
        offsets = self.list_offsets()
        return [(y, x) for y, x in offsets if ((y + x) % 2 if self.passes == 2 else y % 2 or x % 2)]

    def name_neighbour_features(self, leaves: Sequence[str]) -> list[Feature]:
        return [(band, row, column) for row, column in self._list_neighbour_offsets() for band in leaves]

    def compute_neighbour_features(self, transform: Transform, padded: Float[Array, "leaves *images h w"]) -> Features:
        indices = [self.size**2 // 2 + row * self.size + column for row, column in self._list_neighbour_offsets()]
        features = _cut_patches(padded, self.size, 2)[np.array(indices, int)]
        return features.reshape(len(indices) * len(padded), *features.shape[2:])

    def rotate_feature(self, feature: Feature) -> tuple[Feature, int]:
        return rotate_band_feature(feature)

    def compute_noise_covariance(self, features: Sequence[Feature]) -> Float[np.ndarray, "f f"]:
        # A difference is its own sample less the centre's.
        signs = np.array([-1.0 if row or column else 1.0 for _, row, column in features])
        names = np.array([band for band, _, _ in features])
        return np.outer(signs, signs) * (names[:, None] == names) + np.diag(signs < 0)
