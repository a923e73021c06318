"""Detailed balance: in a reversible chain the weights follow from ratios along any tree."""

from typing import Any

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.balance.wide import Wide, over, times, widen
from markovkit.numerics.jit import allocating_kernel
from markovkit.numerics.matrices import rows_of
from markovkit.numerics.pairs import Pairs, span

_ROUNDING = 1e-12  # the relative gap between a flow and its reverse that counts as none


def detailed_balance(moves: Any) -> Wide | None:
    """Weights at which each flow equals its reverse, if there are any. `moves` is sorted CSR."""
    back = moves.T.tocsr()
    if not (
        np.array_equal(moves.indptr, back.indptr) and np.array_equal(moves.indices, back.indices)
    ):
        return None
    weights = np.zeros(moves.shape[0], np.complex128)
    return weights if _weigh(rows_of(moves), back.data, weights) else None


@allocating_kernel
def _weigh(rows: Pairs, back: Floats, weights: Wide) -> bool:
    queue, head, tail = np.empty(len(weights), np.int32), 0, 0
    for root in range(len(weights)):
        if weights[root].real == 0:
            weights[root], queue[tail] = 1, root
            tail += 1
        while head < tail:
            state = queue[head]
            head += 1
            for entry in span(rows.first_outcome, state):
                target = rows.targets[entry]
                ratio = over(widen(rows.probabilities[entry], 0.0), widen(back[entry], 0.0))
                implied = times(weights[state], ratio)
                if weights[target].real == 0:
                    weights[target], queue[tail] = implied, target
                    tail += 1
                elif abs(over(implied, weights[target]) - 1) > _ROUNDING:
                    return False
    return True
