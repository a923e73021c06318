"""Attractors: what can happen and what must, whatever the probabilities are.

`can_reach` and `cannot_avoid` are the complements of Prob0A and Prob0E; `surely_reach` is Prob1E.
"""

from functools import cached_property

import numpy as np

from markovkit.numerics.arrays import Indices, Mask, frozen
from markovkit.numerics.graph.end_components import EndComponents, remove_leaving_pairs
from markovkit.numerics.graph.predecessors import Predecessors, predecessors_of
from markovkit.numerics.graph.scc import strong_components
from markovkit.numerics.jit import allocating_kernel, kernel, prefetch, u32
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of

_NONE = np.empty(0, np.int32)


class Graph:
    """Each question takes a mask of the pairs that may be used, none of them a terminal state's."""

    def __init__(self, pairs: Pairs) -> None:
        self.pairs, self.owner = pairs, pairs.state_of_pair()

    @cached_property
    def _into(self) -> Predecessors:
        return predecessors_of(self.pairs, weighted=False)

    def pairs_of(self, states: Mask) -> Mask:
        of_pair = np.empty(len(self.owner), np.bool_)
        _spread_to_pairs(self.owner, frozen(states, np.bool_), of_pair)
        return of_pair

    def owners_of(self, pairs: Mask) -> Mask:
        states = np.zeros(self.pairs.n_states, np.bool_)
        _mark_owners(self.owner, pairs, states)
        return states

    def choose(self, pairs: Mask, choices: Indices) -> None:
        """Let each state that has one of these pairs take the first."""
        _choose_first(self.owner, pairs, choices)

    def can_reach(self, targets: Mask, allowed: Mask, choices: Indices = _NONE) -> Mask:
        """Where some policy may reach the targets. `choices` is given one that nears them."""
        reached = targets.copy()
        _attract(self._into, self.owner, allowed.copy(), reached, False, _NONE, choices)
        return reached

    def can_leave(self, states: Mask, allowed: Mask) -> Mask:
        """Those of the states from which some policy may leave them."""
        leaving, inside = np.zeros(len(states), np.bool_), np.zeros(len(allowed), np.bool_)
        _mark_leavers(self.pairs, states, allowed, inside, leaving)
        _attract(self._into, self.owner, inside, leaving, False, _NONE, _NONE)
        return leaving

    def cannot_avoid(
        self, targets: Mask, allowed: Mask, mecs: EndComponents | None = None
    ) -> tuple[Mask, Mask]:
        """Where every policy may reach the targets, and the pairs that keep clear of those states.

        With `mecs`, staying in one for ever does not count as avoiding them.
        """
        reached, labels = targets.copy(), _NONE if mecs is None else mecs.labels
        clear = allowed.copy() if mecs is None else allowed & ~mecs.inner
        _attract(self._into, self.owner, clear, reached, True, labels, _NONE)
        if mecs is not None:
            clear |= mecs.inner & allowed & ~self.pairs_of(reached)
        return reached, clear

    def surely_reach(self, targets: Mask, allowed: Mask, mecs: EndComponents) -> tuple[Mask, Mask]:
        """Where some policy reaches the targets with probability 1, and the pairs that stay there.

        `mecs` are those of the allowed pairs, each wholly among the targets or wholly outside.
        """
        onward = allowed & ~self.pairs_of(targets)
        hopeless = ~self.can_reach(targets, onward)
        if not hopeless.any():
            return ~hopeless, allowed
        at_risk, safe = self.cannot_avoid(hopeless, onward, mecs if mecs.n_components else None)
        if (allowed & ~onward).any():  # the targets' own pairs may be safe too
            safe = self.cannot_avoid(at_risk, allowed)[1]
        return ~at_risk, safe

    def end_components(self, allowed: Mask) -> EndComponents:
        """Cut the pairs that leave their strong component, until none does."""
        leaving, inner = self.cannot_avoid(~self.owners_of(allowed), allowed)
        budget = 4
        while not leaving.all():
            components = strong_components(self.pairs, ~leaving, inner)
            labels = components.labels(len(leaving))
            if not remove_leaving_pairs(self.pairs, self._into, self.owner, labels, inner, budget):
                return EndComponents(labels, inner, components.n_components)
            leaving, inner = self.cannot_avoid(~self.owners_of(inner), inner)
            budget = min(2 * budget, 4 + int(len(inner) ** 0.5))
        return EndComponents(np.full(len(leaving), -1, np.int32), inner, 0)


@kernel
def _mark_leavers(pairs: Pairs, states: Mask, allowed: Mask, inside: Mask, leaving: Mask) -> None:
    for state in range(len(states)):
        if states[state]:
            for pair in row_range(pairs.first_pair, state):
                inside[pair] = allowed[pair]
                for outcome in outcomes(pairs, pair):
                    leaving[state] |= allowed[pair] & (
                        not states[u32(target_of(pairs, pair, outcome))]
                    )


@kernel
def _spread_to_pairs(owner: Indices, states: Mask, of_pair: Mask) -> None:
    for pair in range(len(owner)):
        of_pair[pair] = states[u32(owner[pair])]


@kernel
def _mark_owners(owner: Indices, pairs: Mask, states: Mask) -> None:
    for pair in range(len(pairs)):
        states[u32(owner[pair])] |= pairs[pair]


@kernel
def _choose_first(owner: Indices, pairs: Mask, choices: Indices) -> None:
    for pair in range(len(pairs) - 1, -1, -1):
        if pairs[u32(pair)]:
            choices[u32(owner[u32(pair)])] = pair


@allocating_kernel
def _attract(
    into: Predecessors,
    owner: Indices,
    clear: Mask,
    reached: Mask,
    needs_all: bool,
    labels: Indices,
    choices: Indices,
) -> None:
    """Add each state that has a pair, or has only pairs, that can enter `reached`.

    States with the same label pool their pairs. Each pair that can enter is taken out of `clear`.
    """
    count = len(reached)
    pool = np.arange(count if len(labels) else 0).astype(np.int32)  # the state that keeps its count
    next_member = np.full(len(pool), -1, np.int32)
    first_member = np.full(len(pool), -1, np.int32)
    for state in range(len(pool)):
        if labels[state] >= 0:
            if first_member[labels[state]] < 0:
                first_member[labels[state]] = state
            else:
                pool[state] = keeper = first_member[labels[state]]
                next_member[state], next_member[keeper] = next_member[keeper], state
    left = np.zeros(count if needs_all else 0, np.int32)
    for pair in range(len(clear) if needs_all else 0):
        state = owner[pair]
        left[u32(pool[u32(state)] if len(pool) else state)] += clear[pair]
    queue, head, tail = np.empty(count + 1, np.int32), 0, 0
    for state in range(count):
        if reached[state]:
            queue[u32(tail)] = state
            tail += 1
    while head < tail:
        if head + 8 < tail:
            prefetch(into.first, queue[u32(head + 8)])
            prefetch(into.pairs, into.first[u32(queue[u32(head + 4)])])
        for inflow in row_range(into.first, queue[u32(head)]):
            pair = u32(into.pairs[inflow])
            if not clear[pair]:
                continue
            clear[pair], state = False, owner[pair]
            if needs_all:
                state = pool[state] if len(pool) else state
                left[u32(state)] -= 1
                if left[u32(state)]:
                    continue
            while state >= 0 and not reached[u32(state)]:
                reached[u32(state)], queue[u32(tail)] = True, state
                tail += 1
                if len(choices):
                    choices[state] = pair
                state = next_member[state] if len(pool) else -1
        head += 1
