"""Number states so that each comes after the states that it mostly leads to.

A sweep in that order carries value along whole paths, and reads memory that it has just used.
"""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Integers, Offsets, frozen
from markovkit.numerics.jit import allocating_kernel, inline, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, span

BREADTH_FIRST = (0.5,)
ALONG_THE_FLOW = (0.25, 0.5, 0.7, 0.85, 0.9999)
_HUB = 50  # times the usual number of ways in


class Order(NamedTuple):
    states: Indices  # in their new order
    rank: Indices  # each state's place in it

    @classmethod
    def of(cls, states: Integers) -> "Order":
        rank = np.empty(len(states), np.int32)
        rank[states] = np.arange(len(states), dtype=np.int32)
        return cls(frozen(states, np.int32), frozen(rank, np.int32))


class Inflows(NamedTuple):
    """For each state, the pairs of other states that can lead to it, and how likely."""

    first: Offsets
    pairs: Indices
    probabilities: Floats


def inflows(pairs: Pairs) -> Inflows:
    first = np.zeros(pairs.n_states + 2, np.int64)
    _count_inflows(pairs, first)
    found = Inflows(first, np.empty(first[-1], np.int32), np.empty(first[-1]))
    _fill_inflows(pairs, found)
    return found._replace(first=first[:-1])


def flow_order(pairs: Pairs, grades: tuple[float, ...], seed: int = -1) -> Order:
    """Grow an order backwards from `seed`, taking next the state that is surest to enter it.

    States that pass the same of the rising `grades` of sureness go first come, first served.
    Without a seed, hubs go first: many cycles pass through them, and are cut there at one stroke.
    """
    return Order.of(_grow(pairs, inflows(pairs), pairs.state_of_pair(), seed, np.array(grades)))


@kernel
def _count_inflows(pairs: Pairs, first: Offsets) -> None:
    for state in range(len(pairs.first_pair) - 1):
        for pair in span(pairs.first_pair, state):
            for outcome in outcomes(pairs, pair):
                first[u32(pairs.targets[outcome] + 2)] += pairs.targets[outcome] != state
    for state in range(1, len(first)):
        first[state] += first[state - 1]


@kernel
def _fill_inflows(pairs: Pairs, found: Inflows) -> None:
    for state in range(len(pairs.first_pair) - 1):
        for pair in span(pairs.first_pair, state):
            for outcome in outcomes(pairs, pair):
                if pairs.targets[outcome] != state:
                    cursor = u32(pairs.targets[outcome] + 1)
                    place = u64(found.first[cursor])
                    found.pairs[place] = pair
                    found.probabilities[place] = pairs.probabilities[outcome]
                    found.first[cursor] += 1


@allocating_kernel
def _grow(pairs: Pairs, into: Inflows, state_of_pair: Indices, seed: int, marks: Floats) -> Indices:
    grades = len(marks) + 1
    count = len(pairs.first_pair) - 1
    leaving, entering = np.zeros(len(state_of_pair)), np.zeros(len(state_of_pair))
    for inflow in range(len(into.pairs)):
        leaving[u32(into.pairs[inflow])] += into.probabilities[inflow]
    order, grade_of = np.empty(count, np.int32), np.zeros(count, np.int32)  # 0 until it is queued
    queues = np.empty((grades + 1, count), np.int32)
    heads, tails = np.zeros(grades + 1, np.int32), np.zeros(grades + 1, np.int32)
    placed, next_unplaced, grade, done = 0, 0, 0, grades + 1
    for state in range(count if seed < 0 else 0):
        if into.first[state + 1] - into.first[state] > _HUB * (len(into.pairs) // count + 1):
            grade_of[state] = grade = grades
            queues[grade, tails[grade]] = state
            tails[grade] += 1
    while placed < count:
        while grade > 0 and heads[grade] == tails[grade]:
            grade -= 1
        if grade > 0:
            state = queues[grade, heads[grade]]
            heads[grade] += 1
            if grade_of[state] == done:
                continue
        elif placed == 0 and seed >= 0:
            state = seed
        else:
            while grade_of[next_unplaced] == done:
                next_unplaced += 1
            state = _downstream(pairs, next_unplaced, grade_of)
        order[placed], grade_of[state] = state, done
        placed += 1
        for inflow in span(into.first, state):
            pair = u32(into.pairs[inflow])
            source = u32(state_of_pair[pair])
            if grade_of[source] != done:
                entering[pair] += into.probabilities[inflow]
                earned = 1
                for mark in marks:
                    earned += entering[pair] >= mark * leaving[pair]
                if earned > grade_of[source]:
                    grade_of[source], grade = earned, max(grade, earned)
                    queues[earned, tails[earned]] = source
                    tails[earned] += 1
    return order


@inline
def _downstream(pairs: Pairs, state: int, grade_of: Indices) -> int:
    """Where the likeliest moves among unplaced states end, or close a cycle."""
    while True:
        grade_of[state] = -1
        likeliest, following = 0.0, state
        for outcome in outcomes(pairs, pairs.first_pair[state]):
            target = pairs.targets[outcome]
            if target != state and pairs.probabilities[outcome] > likeliest:
                likeliest, following = pairs.probabilities[outcome], target
        if grade_of[following] != 0:
            return state
        state = following
