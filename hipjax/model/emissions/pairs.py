"""Quadratic forms as weights on the features' pairwise products, and the products' weighted sums.

With tied rotations, a half turn maps each component to a twin. Where it only changes the features' signs, twins have
equal weights on the even products and opposite ones on the odd. The weights then come in those two parts, with a row
per pair of twins, which halves the work.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hipjax._utils.numerics import AnyArray, get_namespace, multiply_batched
from hipjax.model.emissions.base import EmissionShape, Rotation

_MIN_HALVED_WEIGHT_COUNT = 2**12


def _split_twins(values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the first and second twin of each pair, along axis −2. Components rotate into each other in fours."""
    *batch, _, width = values.shape
    fours = values.reshape(*batch, -1, 2, 2, width)
    return fours[..., 0, :, :].reshape(*batch, -1, width), fours[..., 1, :, :].reshape(*batch, -1, width)


def _merge_twins(first: AnyArray, second: AnyArray) -> AnyArray:
    *batch, _, width = first.shape
    halves = [half.reshape(*batch, -1, 2, width) for half in (first, second)]
    return get_namespace(first).concatenate(halves, axis=-2).reshape(*batch, -1, width)


class FeaturePairs:
    """The pairs of one layer's features, in one part or, where twins allow it, in two."""

    def __init__(self, shape: EmissionShape, half_turn: Rotation | None) -> None:
        pairs = np.array(np.triu_indices(shape.feature_count))
        self._shape, self._indices = shape, {1: [pairs]}  # by the number of parts
        is_diagonal = half_turn is not None and np.array_equal(half_turn.feature_sources, range(shape.feature_count))
        if half_turn and is_diagonal and half_turn.component_sources[0] == 2:
            self._indices[2] = [pairs[:, half_turn.feature_signs[pairs].prod(0) == sign] for sign in (1, -1)]

    def pack_weights(self, quadratic: Float[AnyArray, "m v v"], may_halve: bool) -> list[Float[AnyArray, "rows pairs"]]:
        """Return the weights of each part. They are halved only if their values are concrete and obey the tie."""

        def select_weights(pairs: np.ndarray) -> AnyArray:
            return quadratic[:, pairs[0], pairs[1]] * np.where(pairs[0] == pairs[1], 1, 2).astype(quadratic.dtype)

        weights = select_weights(*self._indices[1])
        is_large = isinstance(weights, np.ndarray) and weights.size >= _MIN_HALVED_WEIGHT_COUNT
        if may_halve and is_large and 2 in self._indices:
            (even, even_twin), (odd, odd_twin) = (_split_twins(select_weights(pairs)) for pairs in self._indices[2])
            error = np.abs(np.hstack([even - even_twin, odd + odd_twin]))
            if (error <= 1e-6 * np.abs(even).max(1, keepdims=True)).all():
                return [even, odd]
        return [weights]

    def _multiply_pairs(self, part_count: int, features: Float[Array, "k v n"]) -> list[Array]:
        # Unsigned indices need no program to wrap negative ones.
        parts = (pairs.astype(np.uint32) for pairs in self._indices[part_count])
        return [features[:, first] * features[:, second] for first, second in parts]

    def compute_forms(
        self, weights: Sequence[Float[AnyArray, "k rows pairs"]], features: Float[Array, "k v n"]
    ) -> Float[Array, "k m n"]:
        """Return `vᵀ quadratic v` for each component."""
        even, *odd = map(multiply_batched, weights, self._multiply_pairs(len(weights), features), strict=True)
        return jnp.asarray(_merge_twins(even + odd[0], even - odd[0]) if odd else even)

    def compute_sums(
        self, part_count: int, features: Float[Array, "k v n"], weights: Float[AnyArray, "k m n"]
    ) -> list[Float[AnyArray, "k pairs rows"]]:
        """Return each part's products, weighted and summed over the nodes."""
        rows = [weights] if part_count == 1 else [jnp.add(*_split_twins(weights)), jnp.subtract(*_split_twins(weights))]
        products = self._multiply_pairs(part_count, features)
        return [multiply_batched(part, row.mT) for part, row in zip(products, rows, strict=True)]

    def unpack_sums(self, sums: Sequence[Float[AnyArray, "pairs rows"]]) -> Float[np.ndarray, "m v v"]:
        """Return `compute_sums` as matrices. Twins share theirs equally, as the M-step's tie would make them."""
        matrices = np.zeros((self._shape.component_count, *[self._shape.feature_count] * 2))
        for (first, second), part, sign in zip(self._indices[len(sums)], sums, (1, -1), strict=False):
            values = part.T if len(sums) == 1 else _merge_twins(part.T, sign * part.T) / 2
            matrices[:, first, second] = matrices[:, second, first] = values
        return matrices
