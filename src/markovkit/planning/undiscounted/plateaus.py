"""Plateaus: states among which a policy moves for free, with hardly any change of value.

It may linger on one for so long that raising each reward by the least slack raises the values
without limit. Merging each plateau into one state cuts that short, and can only raise the optimum.
"""

import numpy as np

from markovkit.bounds.quotient import Lumped, lump
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.graph.scc import strong_components
from markovkit.numerics.jit import kernel, u32
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of


def merge_plateaus(
    pairs: Pairs, is_free: Mask, is_harmless: Mask, values: Floats, steps: Floats
) -> Lumped | None:
    """None if there are none. A level move changes the value by at most its state's step."""
    is_level = is_free.copy()
    _keep_level(pairs, values, steps, is_level)
    components = strong_components(pairs, np.ones(pairs.n_states, np.bool_), is_level)
    is_plateau = np.diff(components.first) > 1
    if not is_plateau.any():
        return None
    numbers = np.where(is_plateau, np.cumsum(is_plateau) - 1, -1).astype(np.int32)
    first = lump(pairs, numbers[components.labels(pairs.n_states)], is_harmless)
    # Free moves across a plateau may close a loop, which would tie with its best way out.
    loops = Graph(first.pairs).end_components(is_free[first.chosen])
    if not loops.n_components:
        return first
    second = lump(first.pairs, loops.labels, is_harmless[first.chosen])
    return Lumped(second.pairs, first.chosen[second.chosen], second.place[first.place])


@kernel
def _keep_level(pairs: Pairs, values: Floats, steps: Floats, is_level: Mask) -> None:
    for state in range(len(values)):
        for pair in row_range(pairs.first_pair, state):
            for outcome in outcomes(pairs, pair):
                change = values[u32(target_of(pairs, pair, outcome))] - values[state]
                is_level[pair] &= abs(change) <= steps[state]
