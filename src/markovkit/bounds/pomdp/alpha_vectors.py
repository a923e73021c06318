"""The lower bound: the best of a set of alpha vectors, each the value of a conditional plan.

A plan is an action and, for each observation, a child to go on with. Acting by the best vector at
each belief earns at least that vector's value, provided that the set holds the children of all its
members. So the search consults an active list, but stores the rest while they are needed.

Active vectors are also stored side by side, as [block, state, place], to try many at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.bounds.pomdp.dynamics import Beliefs, Dynamics, belief_at, dot
from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets
from markovkit.numerics.jit import i64, inline, kernel, pasted, record, u32, u64
from markovkit.numerics.pairs import row_range

WIDTH = 128
STORED, LISTED, EFFORT = range(3)
_MOST_COMPARISONS = 2_000_000
# The best vector known for a belief, of the first `seen` on the active list.
LOWER = record([("value", "f8"), ("alpha", "i4"), ("seen", "i4")])


def blank_columns(count: int, rows: int) -> Floats:
    width = max(min(WIDTH, count), 1)
    return np.zeros((-(-count // width), rows, width))


@inline
def locate(columns: Floats, column: int) -> tuple[int, int]:
    """The block of a column, and its place there."""
    return column // columns.shape[2], column % columns.shape[2]


@kernel
def best_column(
    columns: Floats,
    since: int,
    until: int,
    rows: Indices,
    weights: Floats,
    value: float,
    sums: Floats,
) -> tuple[int, float]:
    """The column in a range with the largest weighted sum, or -1 if none is above `value`."""
    best, whole = -1, len(rows) - len(rows) % 4
    while since < until:
        number, begin = locate(columns, since)
        block, end = columns[number], min(columns.shape[2], begin + until - since)
        first, last = u64(begin), u64(end)
        for place in range(first, last):
            sums[place] = 0.0
        for at in range(0, whole, 4):  # four rows a pass, to spare loads and stores
            a, b = block[u32(rows[at])], block[u32(rows[at + 1])]
            c, d = block[u32(rows[at + 2])], block[u32(rows[at + 3])]
            p, q, r, s = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            for place in range(first, last):
                sums[place] += p * a[place] + q * b[place] + r * c[place] + s * d[place]
        for at in range(whole, len(rows)):
            a, p = block[u32(rows[at])], weights[at]
            for place in range(first, last):
                sums[place] += p * a[place]
        better = 0
        for place in range(first, last):
            better += sums[place] > value
        for place in range(first, last if better else first):
            if sums[place] > value:
                best, value = since - begin + i64(place), sums[place]
        since += end - begin
    return best, value


class AlphaVectors(NamedTuple):
    counts: Offsets
    vectors: Floats  # [vector, state]
    actions: Indices
    children: Indices  # [vector, observation]; never a later vector
    active: Indices  # rising
    columns: Floats  # the listed vectors
    sums: Floats
    ahead: Floats

    @classmethod
    def repeating(cls, blind: Floats, n_observations: int, memory: int) -> "AlphaVectors":
        """With a vector for each action that repeats it for ever, and room for more."""
        n_actions, n_states = blind.shape
        room = max(memory // (16 * n_states + 4 * n_observations + 8), 2 * n_actions)
        alphas = cls(
            np.array([n_actions, 0, 0], np.int64),
            np.empty((room, n_states)),
            np.empty(room, np.int32),
            np.empty((room, n_observations), np.int32),
            np.empty(room, np.int32),
            blank_columns(room, n_states),
            np.empty(WIDTH),
            np.empty(n_states),
        )
        each = np.arange(n_actions, dtype=np.int32)
        alphas.vectors[each], alphas.actions[each], alphas.children[each] = (
            blind,
            each,
            each[:, None],
        )
        alphas.relist(each)
        return alphas

    @property
    def listed(self) -> Indices:
        return self.active[: self.counts[LISTED]]

    def relist(self, chosen: Indices) -> None:
        _, n_states, width = self.columns.shape
        for block, begin in enumerate(range(0, len(chosen), width)):
            vectors = self.vectors[chosen[begin : begin + width]]
            self.columns[block, :, : len(vectors)] = vectors.T
        self.active[: len(chosen)], self.counts[LISTED] = chosen, len(chosen)
        self.counts[EFFORT] += 8 * len(chosen) * n_states

    def needed_by(self, chosen: Indices) -> Indices:
        """These vectors and all that they go on with, in order."""
        is_needed = np.zeros(self.counts[STORED], np.bool_)
        is_needed[chosen] = True
        _mark_successors(self.children, is_needed)
        return np.flatnonzero(is_needed).astype(np.int32)

    def keep(self, kept: Indices) -> Indices:
        """Drop the other vectors, and give each vector's new number, or -1. Relist afterwards."""
        number = np.full(self.counts[STORED], -1, np.int32)
        number[kept] = np.arange(len(kept))
        _move_up(self.vectors, kept)
        self.actions[: len(kept)] = self.actions[kept]
        self.children[: len(kept)] = number[self.children[kept]]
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


@kernel
def update_lower_bounds(
    alphas: AlphaVectors, lowers: Any, beliefs: Beliefs, begin: int, end: int
) -> float:
    """Try the newly listed vectors at a range of beliefs, and give the sum of their best values."""
    counts, vectors, _, _, active, columns, sums, _ = alphas
    values, listed = 0.0, counts[LISTED]
    for row in range(begin, end):
        lower, (states, weights) = lowers[row], belief_at(beliefs, row)
        seen = i64(lower.seen)
        value = lower.value if seen else dot(states, weights, vectors[lower.alpha])
        place, value = best_column(columns, seen, listed, states, weights, value, sums)
        if place >= 0:
            lower.alpha = active[place]
        lower.value, lower.seen = value, listed
        counts[EFFORT] += len(states) * (listed - seen) // 8
        values += value
    return values


@pasted
def add_alpha(alphas: AlphaVectors, dynamics: Dynamics, action: int) -> None:
    """Value and list the vector whose children stand in the first free row."""
    counts, vectors, actions, children, active, columns, _, ahead = alphas
    rewards, transitions, emissions, _, discount, _ = dynamics
    alpha, (n_actions, n_states) = counts[STORED], rewards.shape
    block, place = locate(columns, counts[LISTED])
    for state in range(n_states):
        total = 0.0
        for emission in row_range(emissions.first, action * n_states + state):
            successor = u32(children[u32(alpha), u32(emissions.items[emission])])
            total += emissions.probabilities[emission] * vectors[successor, state]
        ahead[state] = total
    for state in range(n_states):
        total = 0.0
        for outcome in row_range(transitions.first, action * n_states + state):
            total += transitions.probabilities[outcome] * ahead[u32(transitions.items[outcome])]
        value = rewards[action, state] + discount * total
        vectors[alpha, state] = columns[block, state, place] = value
    actions[alpha], active[counts[LISTED]] = action, alpha
    counts[STORED] += 1
    counts[LISTED] += 1
    counts[EFFORT] += (
        2 * ((len(transitions.items) + len(emissions.items)) // n_actions) + 15 * n_states
    )


@kernel
def _mark_dominated(vectors: Floats, chosen: Indices, rivals: Indices, is_dominated: Mask) -> None:
    """Mark the chosen vectors that an unmarked rival matches or beats in every state."""
    n_states = vectors.shape[1]
    for alpha in chosen:
        vector = vectors[alpha]
        for rival in rivals:
            if rival == alpha or is_dominated[rival]:
                continue
            other, state = vectors[rival], 0
            while state < n_states and other[state] >= vector[state]:
                state += 1
            if state == n_states:
                is_dominated[alpha] = True
                break


@kernel
def _mark_successors(children: Indices, is_needed: Mask) -> None:
    for alpha in range(len(is_needed) - 1, -1, -1):
        if is_needed[alpha]:
            for successor in children[alpha]:
                is_needed[successor] = True


@kernel
def _move_up(vectors: Floats, kept: Indices) -> None:
    for place in range(len(kept)):
        for state in range(vectors.shape[1]):
            vectors[place, state] = vectors[kept[place], state]
