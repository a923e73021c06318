"""The lower bound: the value, in every state, of each of a set of plans.

A plan is an action and, for each observation, the plan to go on with. Acting by the best vector at
each belief earns at least that vector's value, provided that the set holds every plan that one of
its plans goes on with. So the search consults a short list, but stores the rest while needed.
"""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets
from markovkit.numerics.beliefs.columns import WIDTH, best_column, empty_columns, locate
from markovkit.numerics.beliefs.dynamics import Dynamics
from markovkit.numerics.jit import i64, inline, kernel, subroutine, u32
from markovkit.numerics.pairs import span

STORED, LISTED = range(2)
_MOST_COMPARISONS = 2_000_000


class Plans(NamedTuple):
    counts: Offsets
    vectors: Floats  # [plan, state]
    actions: Indices
    sequels: Indices  # [plan, observation]; never a later plan
    shortlist: Indices  # rising
    columns: Floats  # the listed vectors
    sums: Floats
    ahead: Floats

    @classmethod
    def repeating(cls, blind: Floats, n_observations: int, memory: int) -> "Plans":
        """With a plan for each action that repeats it for ever, and room for more."""
        n_actions, n_states = blind.shape
        room = max(memory // (16 * n_states + 4 * n_observations + 8), 2 * n_actions)
        plans = cls(
            np.array([n_actions, 0], np.int64),
            np.empty((room, n_states)),
            np.empty(room, np.int32),
            np.empty((room, n_observations), np.int32),
            np.empty(room, np.int32),
            empty_columns(room, n_states),
            np.empty(WIDTH),
            np.empty(n_states),
        )
        each = np.arange(n_actions, dtype=np.int32)
        plans.vectors[each], plans.actions[each], plans.sequels[each] = blind, each, each[:, None]
        relist(plans, each)
        return plans

    def needed_by(self, chosen: Indices) -> Indices:
        """These plans and all that they go on with, in order."""
        is_needed = np.zeros(self.counts[STORED], np.bool_)
        is_needed[chosen] = True
        _mark_sequels(self.sequels, is_needed)
        return np.flatnonzero(is_needed).astype(np.int32)

    def keep(self, kept: Indices) -> Indices:
        """Drop the other plans, and give each plan's new number, or -1. Relist afterwards."""
        number = np.full(self.counts[STORED], -1, np.int32)
        number[kept] = np.arange(len(kept))
        _move_up(self.vectors, kept)
        self.actions[: len(kept)] = self.actions[kept]
        self.sequels[: len(kept)] = number[self.sequels[kept]]
        self.counts[STORED] = len(kept)
        return number


def undominated(vectors: Floats, chosen: Indices) -> Indices:
    """Leave out vectors that another matches or beats in every state, as far as is quickly seen.

    The best value stays the same at every belief, and so does what the policy is sure to earn.
    """
    rivals = chosen[::-1][: _MOST_COMPARISONS // len(chosen)].copy()
    is_dominated = np.zeros(chosen[-1] + 1, np.bool_)
    _mark_dominated(vectors, chosen, rivals, is_dominated)
    return chosen[~is_dominated[chosen]]


@inline
def best_plan(
    plans: Plans, states: Indices, weights: Floats, since: int, plan: int, value: float
) -> tuple[int, float]:
    """The best at a belief of `plan`, worth `value`, and those listed from place `since` on."""
    place, value = best_column(
        plans.columns, since, plans.counts[LISTED], states, weights, value, plans.sums
    )
    return (plan if place < 0 else i64(plans.shortlist[place])), value


@subroutine
def add_plan(plans: Plans, dynamics: Dynamics, action: int) -> int:
    """Value and list the plan whose sequels stand in the first free row."""
    moves, signals, plan = dynamics.moves, dynamics.signals, plans.counts[STORED]
    vectors, sequels, n_states = plans.vectors, plans.sequels[plan], len(plans.ahead)
    for state in range(n_states):
        total = 0.0
        for signal in span(signals.first, action * n_states + state):
            sequel = u32(sequels[u32(signals.items[signal])])
            total += signals.probabilities[signal] * vectors[sequel, state]
        plans.ahead[state] = total
    for state in range(n_states):
        total = 0.0
        for move in span(moves.first, action * n_states + state):
            total += moves.probabilities[move] * plans.ahead[u32(moves.items[move])]
        vectors[plan, state] = dynamics.rewards[action, state] + dynamics.discount * total
    plans.actions[plan] = action
    plans.counts[STORED] += 1
    _list(plans, plan)
    return int(plan)


@kernel
def relist(plans: Plans, chosen: Indices) -> None:
    plans.counts[LISTED] = 0
    for plan in chosen:
        _list(plans, i64(plan))


@kernel
def _mark_dominated(vectors: Floats, chosen: Indices, rivals: Indices, is_dominated: Mask) -> None:
    """Mark the chosen vectors that an unmarked rival matches or beats in every state."""
    n_states = vectors.shape[1]
    for plan in chosen:
        vector = vectors[plan]
        for rival in rivals:
            if rival == plan or is_dominated[rival]:
                continue
            other, state = vectors[rival], 0
            while state < n_states and other[state] >= vector[state]:
                state += 1
            if state == n_states:
                is_dominated[plan] = True
                break


@subroutine
def _list(plans: Plans, plan: int) -> None:
    block, place = locate(plans.columns, plans.counts[LISTED])
    for state in range(len(plans.ahead)):
        plans.columns[block, state, place] = plans.vectors[plan, state]
    plans.shortlist[plans.counts[LISTED]] = plan
    plans.counts[LISTED] += 1


@kernel
def _mark_sequels(sequels: Indices, is_needed: Mask) -> None:
    for plan in range(len(is_needed) - 1, -1, -1):
        if is_needed[plan]:
            for sequel in sequels[plan]:
                is_needed[sequel] = True


@kernel
def _move_up(vectors: Floats, kept: Indices) -> None:
    for place in range(len(kept)):
        for state in range(vectors.shape[1]):
            vectors[place, state] = vectors[kept[place], state]
