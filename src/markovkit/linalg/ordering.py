"""Downwind ordering: each state comes after the states that it mostly leads to.

A sweep in that order carries value along whole paths, and reads memory that it has just used.
"""

import numpy as np

from markovkit.numerics.arrays import (
    IDENTITY,
    Floats,
    Indices,
    Integers,
    Offsets,
    Permutation,
    frozen,
    row_indices,
    spread_sample,
)
from markovkit.numerics.graph.predecessors import Predecessors, predecessors_of
from markovkit.numerics.jit import allocating_kernel, inline, kernel, prefetch, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of

BREADTH_FIRST = (0.5,)
DOWNWIND = (0.25, 0.5, 0.7, 0.85, 0.9999)
_ANY_MOVE = (2.0,)  # which no state passes
_LIKELY = 0.1
_SAMPLE, _THIN = 200, 60  # states; in a level
_HUB = 50  # times the usual number of ways in


def downwind_order(
    pairs: Pairs, grades: tuple[float, ...], seeds: Integers | None = None
) -> Permutation:
    """Grow an order backwards from `seeds`, taking next the state that is surest to enter it.

    States that pass the same of the rising `grades` of sureness go first come, first served.
    Without seeds, hubs go first: many cycles pass through them, and are cut there at one stroke.
    """
    into = predecessors_of(pairs, weighted=True)
    if seeds is None:
        seeds = np.flatnonzero(np.diff(into.first) > _HUB * (len(into.pairs) // pairs.n_states + 1))
    owner = pairs.state_of_pair()
    return Permutation.of(_grow(pairs, into, owner, frozen(seeds, np.int32), np.array(grades)))


def is_scattered(pairs: Pairs) -> bool:
    """Whether the numbering tells little of where moves lead.

    Most then go far, both from their state and from where the same action leads in the next state.
    """
    states = spread_sample(pairs.n_states - 1, _SAMPLE)
    rows, nexts = (
        pairs.take(first + np.arange(len(states)) % (end - first))
        for first, end in (pairs.first_pair[[at, at + 1]] for at in (states, states + 1))
    )
    sources, far = row_indices(rows.first_outcome), pairs.n_states // 20
    jumps = np.abs(rows.targets - states[sources])
    beside = np.arange(len(sources)) + (nexts.first_outcome - rows.first_outcome)[sources]
    apart = np.abs(rows.targets - np.append(nexts.targets, 0).take(beside, mode="clip"))
    apart = apart * np.diff(rows.first_outcome)[sources]  # long, sorted rows are alike by chance
    return bool(3 * np.count_nonzero(np.minimum(jumps, apart) > far) > np.count_nonzero(jumps))


def level_order(pairs: Pairs) -> Permutation:
    """The states as a breadth-first search meets them, which puts neighbours near each other."""
    starts = np.arange(pairs.n_states, dtype=np.int32)
    return Permutation.of(_search(pairs, starts, 0.0, pairs.n_states)[0])


def band_order(pairs: Pairs, choices: Indices) -> Permutation | None:
    """An order in which these pairs' moves are short, or None if there seems to be none.

    Users often number along a band. Else a long, thin model is taken level by level from one end
    (Cuthill and McKee 1969), which a first search finds.
    """
    if not is_scattered(pairs):
        return IDENTITY
    if not is_thin(pairs, _THIN):
        return None
    rows = pairs.take(choices)
    return downwind_order(rows, _ANY_MOVE, downwind_order(rows, _ANY_MOVE).states[-1:])


def likely_moves(pairs: Pairs) -> Pairs:
    """Each pair's likelier moves to other states. They set the order, at a part of the cost."""
    entries = pairs.n_transitions()
    rows = (
        np.zeros(pairs.n_pairs + 1, np.int64),
        np.empty(entries + 1, np.int32),
        np.empty(entries + 1),
    )
    _likely_moves(pairs, *rows)
    return Pairs.of(*rows, first_pair=pairs.first_pair)


@kernel
def _likely_moves(pairs: Pairs, first: Offsets, targets: Indices, probabilities: Floats) -> None:
    end = u64(0)
    for state in range(len(pairs.first_pair) - 1):
        for pair in row_range(pairs.first_pair, state):
            likeliest = 0.0
            for outcome in outcomes(pairs, pair):
                likeliest = max(
                    likeliest,
                    pairs.probabilities[outcome] * (target_of(pairs, pair, outcome) != state),
                )
            for outcome in outcomes(pairs, pair):
                target, probability = target_of(pairs, pair, outcome), pairs.probabilities[outcome]
                targets[end], probabilities[end] = target, probability
                end += u64((target != state) & (3 * probability >= likeliest))
            first[pair + u64(1)] = end


def is_thin(pairs: Pairs, width: int) -> bool:
    """Whether a breadth-first search meets at most so many states in a level, on average."""
    return pairs.n_states // 10 <= width * depth_of(pairs)


def depth_of(pairs: Pairs) -> int:
    """How many likely moves it takes to reach a tenth of the states, or all that can be reached.

    Value needs several times as many sweeps to cross the model. A few starts are tried, since one
    may be shut in.
    """
    count = pairs.n_states
    starts = (np.array([0.382, 0.618, 0.236, 0.854]) * count).astype(np.int32)
    return _search(pairs, starts, _LIKELY, count // 10)[1]


@allocating_kernel
def _search(pairs: Pairs, starts: Indices, least: float, enough: int) -> tuple[Indices, int]:
    """By moves of at `least` this chance, until `enough` states are met. Also gives the depth."""
    count = len(pairs.first_pair) - 1
    is_seen, queue = np.zeros(count, np.bool_), np.empty(count, np.int32)
    head = tail = deepest = 0
    for start in starts:
        if not is_seen[start]:
            queue[tail], is_seen[start], tail = start, True, tail + 1
        level, level_end = 0, tail
        while head < tail < enough:
            _prefetch_queued(pairs, queue, head, tail - 1)
            for pair in row_range(pairs.first_pair, queue[head]):
                for outcome in outcomes(pairs, pair):
                    target = u32(target_of(pairs, pair, outcome))
                    if not is_seen[target] and (not least or pairs.probabilities[outcome] >= least):
                        queue[tail], is_seen[target], tail = target, True, tail + 1
            head += 1
            if head == level_end:
                level, level_end = level + 1, tail
        deepest = max(deepest, level)
    return queue[:tail], deepest


@inline
def _prefetch_queued(pairs: Pairs, queue: Indices, head: int, last: int) -> None:
    """A row is three loads away from its state, so each is started a few states before the next."""
    prefetch(pairs.first_pair, queue[min(head + 16, last)])
    prefetch(pairs.row_of_pair, pairs.first_pair[u32(queue[min(head + 12, last)])])
    prefetch(pairs.first_outcome, pairs.row_of_pair[pairs.first_pair[queue[min(head + 8, last)]]])
    prefetch(pairs.targets, outcomes(pairs, pairs.first_pair[queue[min(head + 4, last)]]).start)


def proper_policy(pairs: Pairs, order: Permutation) -> Indices:
    """For each state, the pair that is surest to move to an earlier one when it moves."""
    choices = np.empty(pairs.n_states, np.int32)
    _most_direct(pairs, order.rank, choices)
    return choices


@kernel
def _most_direct(pairs: Pairs, rank: Indices, choices: Indices) -> None:
    for state in range(len(choices)):
        surest = -1.0
        for pair in row_range(pairs.first_pair, state):
            earlier = later = 0.0
            for outcome in outcomes(pairs, pair):
                target_rank = rank[u32(target_of(pairs, pair, outcome))]
                earlier += pairs.probabilities[outcome] * (target_rank < rank[state])
                later += pairs.probabilities[outcome] * (target_rank > rank[state])
            # Among pairs that never stray, the one that waits least.
            sureness = earlier / (earlier + later) * (1 + 1e-3 * earlier) if earlier else 0.0
            if sureness > surest:
                surest, choices[state] = sureness, pair


@allocating_kernel
def _grow(
    pairs: Pairs, into: Predecessors, state_of_pair: Indices, seeds: Indices, marks: Floats
) -> Indices:
    grades = len(marks) + 1
    count = len(pairs.first_pair) - 1
    leaving, entering = np.zeros(len(state_of_pair)), np.zeros(len(state_of_pair))
    for inflow in range(len(into.pairs)):
        leaving[u32(into.pairs[inflow])] += into.probabilities[inflow]
    order, grade_of = np.empty(count, np.int32), np.zeros(count, np.int32)  # 0 until it is queued
    queues = np.empty((grades + 1, count), np.int32)
    heads, tails = np.zeros(grades + 1, np.int32), np.zeros(grades + 1, np.int32)
    placed, next_unplaced, grade, done = 0, 0, 0, grades + 1
    for state in seeds:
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
        else:
            while grade_of[next_unplaced] == done:
                next_unplaced += 1
            state = _downstream(pairs, next_unplaced, grade_of)
        order[placed], grade_of[state] = state, done
        placed += 1
        for inflow in row_range(into.first, state):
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
        pair = pairs.first_pair[state]
        for outcome in outcomes(pairs, pair):
            target = target_of(pairs, pair, outcome)
            if target != state and pairs.probabilities[outcome] > likeliest:
                likeliest, following = pairs.probabilities[outcome], target
        if grade_of[following] != 0:
            return state
        state = following
