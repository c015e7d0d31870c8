"""The interface between the engine and an emission: evidence and statistics for blocks of nodes."""

import abc

import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from hipjax._utils.numerics import AnyArray


class EvidenceKernel(abc.ABC):
    """Evaluates one layer's emission on blocks of nodes. A hand-tuned one comes from `Emission.create_kernel`.

    A block has `k` groups of `n` nodes, and each group has its own copy of the prepared `weights`. A node's weight is
    0 if it is padding, and otherwise 1 (or, with `Graph.padding`, a fraction).
    """

    @abc.abstractmethod
    def prepare_weights(
        self, parameters: PyTree, floor: Float[AnyArray, " v"] | None, present: Bool[AnyArray, " g"] | None
    ) -> PyTree:
        """Return the arrays that `compute_log_evidence` needs, in JAX or in NumPy as `parameters` are.

        Args:
            parameters: The emission's parameters.
            floor: In training, the variances of the noise to assume on `[g; f]`.
            present: The bands that the nodes have, or None for all.
        """

    @abc.abstractmethod
    def compute_log_evidence(
        self, weights: PyTree, features: Float[Array, "k v n"], node_weights: Float[Array, "k n"]
    ) -> tuple[Float[Array, "k z m n"], PyTree]:
        """Return `node_weights · ln E`, and any intermediate results that `compute_sums` reuses."""

    @abc.abstractmethod
    def compute_sums(
        self,
        weights: PyTree,
        features: Float[Array, "k v n"],
        node_weights: Float[Array, "k n"],
        intermediates: PyTree,
        posterior: Float[Array, "k z m n"],
    ) -> PyTree:
        """Return sums over each group's nodes, weighted by `node_weights · posterior`, with `k` as first axis."""

    def convert_sums(
        self, sums: PyTree, parameters: PyTree, floor: Float[np.ndarray, " v"], present: Bool[np.ndarray, " g"] | None
    ) -> PyTree:
        """Return the emission's statistics, from the float64 total of the sums of all groups with these bands."""
        return sums
