"""Strongly connected components, each after all those that it leads to."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Indices, Mask, Offsets, frozen, group_of_each
from markovkit.numerics.jit import allocating_kernel, u32, u64
from markovkit.numerics.pairs import Pairs


class Components(NamedTuple):
    """Component c is `states[first[c]:first[c + 1]]`, with states mostly after their targets."""

    first: Offsets
    states: Indices

    @property
    def n_components(self) -> int:
        return len(self.first) - 1

    def labels(self, n_states: int) -> Indices:
        """Each state's component, or -1."""
        labels = np.full(n_states, -1, np.int32)
        labels[self.states] = group_of_each(self.first)
        return labels


def strong_components(pairs: Pairs, states: Mask, allowed: Mask) -> Components:
    """Of the graph that the allowed pairs make among these states."""
    size = np.count_nonzero(states)
    first, order = np.empty(size + 1, np.int64), np.empty(size, np.int32)
    count = _tarjan(pairs, frozen(states, np.bool_), frozen(allowed, np.bool_), first, order)
    return Components(first[: count + 1], order)


@allocating_kernel
def _tarjan(pairs: Pairs, states: Mask, allowed: Mask, first: Offsets, order: Indices) -> int:
    unseen, done, size = 0, 2**31 - 1, len(order)
    low = np.empty(len(states), np.int32)  # the earliest visit that a state is known to lead to
    for state in range(len(states)):
        low[state] = unseen if states[state] else done
    path = np.empty((size + 1, 4), np.int64)  # state, its visit, pair, outcome
    waiting = np.empty(size, np.int32)  # finished states whose component is still open
    visits = count = placed = n_waiting = first[0] = 0
    for root in range(len(states)):
        if low[root] != unseen:
            continue
        depth, state = 0, root
        low[state] = visit = visits = visits + 1
        pair, outcome, stop = pairs.first_pair[state] - 1, 0, 0
        while True:
            if outcome < stop:
                target = pairs.targets[u64(outcome)]
                if low[u32(target)] != unseen:
                    low[u32(state)] = min(low[u32(state)], low[u32(target)])
                    outcome += 1
                    continue
                path[depth, 0], path[depth, 1], path[depth, 2] = state, visit, pair
                path[depth, 3] = outcome
                depth, state = depth + 1, target
                low[u32(state)] = visit = visits = visits + 1
                pair, outcome, stop = pairs.first_pair[u32(state)] - 1, 0, 0
            elif pair + 1 < pairs.first_pair[u32(state + 1)]:
                pair += 1
                if allowed[u32(pair)]:
                    row = pairs.row_of_pair[u32(pair)]
                    outcome, stop = pairs.first_outcome[u32(row)], pairs.first_outcome[u32(row + 1)]
            else:
                waiting[u32(n_waiting)] = state
                n_waiting += 1
                if low[u32(state)] == visit:
                    begin = n_waiting - 1
                    while begin > 0 and low[u32(waiting[u32(begin - 1)])] >= visit:
                        begin -= 1
                    for at in range(begin, n_waiting):
                        order[u32(placed)] = waiting[u32(at)]
                        low[u32(waiting[u32(at)])] = done
                        placed += 1
                    n_waiting, count = begin, count + 1
                    first[u32(count)] = placed
                if depth == 0:
                    break
                depth -= 1
                state, visit, pair = path[depth, 0], path[depth, 1], path[depth, 2]
                outcome, stop = path[depth, 3], pairs.first_outcome[pairs.row_of_pair[pair] + 1]
    return count
