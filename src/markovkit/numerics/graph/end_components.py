"""Maximal end components (MECs): sets of states that a policy can tour and never leave."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Indices, Mask
from markovkit.numerics.graph.predecessors import Predecessors
from markovkit.numerics.jit import allocating_kernel, inline, kernel, u32
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of


class EndComponents(NamedTuple):
    """Maximal end components: sets of states that a policy can tour for ever, and never leave."""

    labels: Indices  # each state's component, or -1
    inner: Mask  # the pairs that stay in their state's component
    n_components: int

    def holding(self, states: Mask | Indices) -> Mask:
        """The states of every component that holds one of these states."""
        is_held = np.zeros(self.n_components + 1, np.bool_)
        is_held[self.labels[states]] = True
        is_held[-1] = False
        return is_held[self.labels]

    def among(self, states: Mask, pairs: Mask) -> "EndComponents":
        """The components that these states and their pairs make up."""
        kept = states & (self.labels >= 0)
        old, labels = self.labels[kept], np.full(len(states), -1, np.int32)
        is_used = np.bincount(old, minlength=self.n_components) > 0
        labels[kept] = (np.cumsum(is_used) - 1)[old]
        return EndComponents(labels, self.inner & pairs, int(is_used.sum()))

    def representatives(self) -> Indices:
        """One state of each component."""
        representatives = np.empty(self.n_components + 1, np.int32)
        representatives[self.labels] = np.arange(len(self.labels), dtype=np.int32)
        return representatives[:-1]


@allocating_kernel
def remove_leaving_pairs(
    pairs: Pairs, into: Predecessors, owner: Indices, labels: Indices, inner: Mask, budget: int
) -> bool:
    """Cut the pairs that leave their component, and say whether there were any.

    A state that loses a pair may now be shut in with a few others, and no MEC uses a way in to
    those. Cutting such ways at once saves a round for every rung of a ladder.
    """
    losers, n_losers = np.empty(len(labels) + 1, np.int32), 0
    is_listed = np.zeros(len(labels), np.bool_)
    for pair in range(len(inner)):
        if inner[pair] and leaves(pairs, pair, labels, labels[owner[pair]]):
            inner[pair], losers[n_losers] = False, owner[pair]
            n_losers += not is_listed[owner[pair]]
            is_listed[owner[pair]] = True
    were_any, search = n_losers > 0, 0
    found, found_by = np.empty(budget + 2, np.int32), np.zeros(len(labels), np.int32)
    while n_losers:
        n_losers, search = n_losers - 1, search + 1
        is_listed[losers[n_losers]] = False
        for at in range(_shut_in(pairs, inner, losers[n_losers], budget, found, found_by, search)):
            for inflow in row_range(into.first, found[at]):
                pair = into.pairs[inflow]
                if inner[pair] and found_by[owner[pair]] != search:
                    inner[pair], losers[n_losers] = False, owner[pair]
                    n_losers += not is_listed[owner[pair]]
                    is_listed[owner[pair]] = True
    return were_any


@inline
def leaves(pairs: Pairs, pair: int, labels: Indices, label: int) -> bool:
    is_left = False
    for outcome in outcomes(pairs, pair):
        is_left |= labels[u32(target_of(pairs, pair, outcome))] != label
    return is_left


@kernel
def _shut_in(
    pairs: Pairs,
    inner: Mask,
    start: int,
    budget: int,
    found: Indices,
    found_by: Indices,
    search: int,
) -> int:
    """How many states `start` can lead to, listed in `found`; 0 if `budget` steps cannot tell."""
    found[0], found_by[start], head, tail = start, search, 0, 1
    while head < tail:
        for pair in row_range(pairs.first_pair, found[head]):
            if inner[pair]:
                for outcome in outcomes(pairs, pair):
                    target, budget = target_of(pairs, pair, outcome), budget - 1
                    if budget < 0:
                        return 0
                    if found_by[target] != search:
                        found[tail], found_by[target] = target, search
                        tail += 1
        head += 1
    return tail
