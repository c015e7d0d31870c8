"""Sum-product messages in integer arithmetic: the posterior of the next nodes' labels given all that is coded.

Nodes are ordered as in the engine: by child position, then by their parent's order.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt16

from hipjax.codec.fixed_point import MAX_WEIGHT, quantise_weights
from hipjax.codec.stages import Stage

type Weights = Float[np.ndarray, "values nodes"]
type Selection = Int[np.ndarray, " nodes"] | slice


def _split_by_child(
    values: Shaped[np.ndarray, "values nodes"], sibling_count: int
) -> Shaped[np.ndarray, "siblings values parents"]:
    return values.reshape(len(values), sibling_count, -1).swapaxes(0, 1)


class LabelPosteriors:
    """One tree of labels over a tile. Evidence arrives from the roots downwards, one child position at a time."""

    def __init__(self, stages: Sequence[Stage], root_count: int) -> None:
        self._pending_stages = list(stages)
        self._coded_levels: list[tuple[Stage, UInt16[np.ndarray, "states nodes"]]] = []
        self._parent_count = root_count
        self._start_level()

    def _start_level(self) -> None:
        self._stage = self._pending_stages.pop()
        sibling_count, a, b, _, parent_state_count = self._stage.table.shape
        self._table = self._stage.table.sum(3).reshape(sibling_count, a * b, parent_state_count)
        self._evidence: UInt16[np.ndarray, "states nodes"] | None = None
        self._sibling_messages: Weights | None = None  # the product of the coded siblings' messages to each parent

    def _get_evidence(self) -> UInt16[np.ndarray, "states nodes"]:
        sibling_count, state_count, _ = self._table.shape
        if self._evidence is None:
            return np.ones((state_count, sibling_count * self._parent_count), np.uint16)
        return self._evidence

    def _get_sibling_messages(self) -> Weights:
        if self._sibling_messages is None:
            return np.ones((self._table.shape[2], self._parent_count))
        return self._sibling_messages

    @property
    def has_finer_level(self) -> bool:
        return bool(self._pending_stages)

    def advance_level(self) -> None:
        """Move to the next finer level."""
        self._coded_levels.append((self._stage, self._get_evidence()))
        self._parent_count *= len(self._table)
        self._start_level()

    def _compute_parent_posterior(self) -> Weights:
        """Run the upward pass through the coded levels, then the downward pass."""
        upward, saved = self._get_sibling_messages(), []
        for stage, evidence in reversed(self._coded_levels):
            siblings, a, b, c, parent_state_count = stage.table.shape
            emitted = _split_by_child(evidence, siblings).astype(float, order="C").reshape(siblings, a, b, 1, -1)
            subtree = _split_by_child(upward, siblings).reshape(siblings, 1, b, c, -1)
            table = stage.table.reshape(siblings, -1, parent_state_count)
            messages = table.mT @ (emitted * subtree).reshape(siblings, a * b * c, -1)
            upward = quantise_weights(functools.reduce(np.multiply, messages))
            saved.append((table, emitted, subtree, messages))
        posterior = upward
        for table, emitted, subtree, messages in reversed(saved):
            joint = (table @ quantise_weights(posterior / messages)).reshape(*emitted.shape[:3], *subtree.shape[3:])
            joint *= emitted
            marginal = functools.reduce(np.add, joint.swapaxes(0, 1)) * subtree[:, 0]
            siblings, parent_count = len(marginal), marginal.shape[-1]
            posterior = marginal.reshape(siblings, -1, parent_count).swapaxes(0, 1).reshape(-1, siblings * parent_count)
        return quantise_weights(posterior)

    def predict_states(self, child: int, parents: Selection) -> Weights:
        """Return the weights of the emission states at this `child` of `parents`. They sum to about `MAX_WEIGHT`."""
        weights = self._table[child] @ self._compute_parent_posterior()[:, parents]
        weights *= MAX_WEIGHT / weights.sum(0)
        return np.ceil(weights, out=weights)

    def add_evidence(self, child: int, parents: Selection, evidence: Weights) -> None:
        """Record each state's likelihood, from 1 to `MAX_WEIGHT`, at the nodes just coded."""
        self._sibling_messages = messages = self._get_sibling_messages()
        messages[:, parents] = quantise_weights(messages[:, parents] * (self._table[child].T @ evidence))
        if self.has_finer_level:
            self._evidence = self._get_evidence()
            _split_by_child(self._evidence, len(self._table))[child][:, parents] = evidence
