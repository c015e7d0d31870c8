"""Trellis-coded quantisation, whose error is about 1 dB below that of scalar rounding at the same rate.

A symbol `k` stands for `k − ¼` or for its mirror image `¼ − k`. The parities of the earlier symbols in its chain
select which, through Ungerboeck's eight-state code. One table serves both, so the decoder needs no state until all
symbols are decoded. Values are interleaved over many short chains, which are processed as one vector.
"""

import numpy as np
from jaxtyping import Float, Int, Shaped

from hipjax.codec import tables
from hipjax.codec.tables import Indices

_MAX_CHAIN_LENGTH = 64
_STATE_COUNT = 8
_FEEDBACK, _FEEDFORWARD = 0o13, 0o04
# A state's lowest bit selects the mirrored quantiser.
_NEXT_STATES = np.array(
    [[(state ^ (state & 1) * _FEEDBACK ^ odd * _FEEDFORWARD) >> 1 for odd in (0, 1)] for state in range(_STATE_COUNT)]
)
_PREVIOUS_STATES, _PARITIES = np.divmod(np.argsort(_NEXT_STATES.ravel(), kind="stable").reshape(_STATE_COUNT, 2).T, 2)


def _split_into_chains(values: Shaped[np.ndarray, "*rest n"]) -> Shaped[np.ndarray, "*rest steps chains"]:
    count = values.shape[-1]
    chain_count = max(1, -(-count // _MAX_CHAIN_LENGTH))
    padded = np.zeros((*values.shape[:-1], count + -count % chain_count), values.dtype)
    padded[..., :count] = values
    return padded.reshape(*values.shape[:-1], padded.shape[-1] // chain_count, chain_count)


def reconstruct_values(symbols: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    parities = _split_into_chains(symbols & 1)
    states = np.zeros_like(parities)
    for step in range(1, len(parities)):
        states[step] = _NEXT_STATES[states[step - 1], parities[step - 1]]
    return (symbols - 0.25) * (1 - 2 * (states.ravel()[: len(symbols)] & 1))


def select_symbols(
    values: Float[np.ndarray, " n"], widths: Indices, shapes: Indices, rate_weight: float
) -> Int[np.ndarray, " n"]:
    """Return the symbols that minimise `squared error + rate_weight · bits`, by the Viterbi algorithm."""
    targets = np.array([values, values, -values, -values]) + 0.25
    parities = np.array([0, 1, 0, 1])[:, None]
    # The bias towards zero selects the cheaper of two candidates that are about equally near.
    candidates = 2 * np.rint((targets - 0.1 * np.sign(targets) - parities) / 2).astype(np.int64) + parities
    costs = (targets - candidates) ** 2 + rate_weight * tables.get_code_lengths(candidates, widths, shapes, 1)
    branch_candidates = 2 * (_PREVIOUS_STATES & 1) + _PARITIES
    branch_costs = _split_into_chains(costs.astype(np.float32)).swapaxes(0, 1)[:, branch_candidates]
    step_count, _, _, chain_count = branch_costs.shape
    state_costs = np.full((_STATE_COUNT, chain_count), np.inf, np.float32)
    state_costs[0] = 0
    for path_costs in branch_costs:
        path_costs += state_costs[_PREVIOUS_STATES]
        state_costs = np.minimum(path_costs[0], path_costs[1])
    survivors = (branch_costs[:, 1] < branch_costs[:, 0]) * np.int8(_STATE_COUNT)
    survivors += np.arange(_STATE_COUNT, dtype=np.int8)[:, None]
    states, chain_indices = state_costs.argmin(0), np.arange(chain_count)
    path = np.zeros((step_count, chain_count), np.intp)
    for step in reversed(range(step_count)):
        path[step] = survivors[step][states, chain_indices]
        states = _PREVIOUS_STATES.take(path[step])
    return candidates[branch_candidates.take(path.ravel()[: len(values)]), np.arange(len(values))]
