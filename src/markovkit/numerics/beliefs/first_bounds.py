"""Bounds that need no search. Sweeps only tighten them, so they hold after any number.

The blind bound is the value of repeating one action. In Hauskrecht's fast informed bound each state
is revealed one step late. Both are held as [action, state].
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, zip_longest

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.beliefs.dynamics import Dynamics, Successors, branch_out, dot, successor
from markovkit.numerics.jit import inline, kernel, u32
from markovkit.numerics.pairs import span

_SETTLED = 1e-5  # the part of the values' size that is left for the search to find
_SLICE = 2_000_000  # terms to sum between pauses
_SWEEPS_PER_LEAP = 4

# Takes whether it works in place, the old and the new values, and a range of states.
Sweep = Callable[[bool, Floats, Floats, int, int], None]


def extremes(dynamics: Dynamics) -> tuple[Floats, Floats]:
    """A first blind and informed bound."""
    rewards = dynamics.rewards * dynamics.duration
    blind = np.repeat(rewards.min(axis=1, initial=0.0, keepdims=True), rewards.shape[1], axis=1)
    # Where the step is part of the state, only a whole sweep leaves values that agree.
    _sweep_seen(dynamics, True, blind, blind, 0, rewards.shape[1])
    return blind, np.full(rewards.shape, rewards.max(initial=0.0))


def tighten(dynamics: Dynamics, blind: Floats, informed: Floats) -> Iterator[None]:
    """Sweep both bounds by turns until they settle, pausing often."""
    raising = _settle(dynamics, blind, partial(_sweep_seen, dynamics), is_rising=True)
    for _ in zip_longest(raising, _lower(dynamics, informed)):
        yield


def _lower(dynamics: Dynamics, informed: Floats) -> Iterator[None]:
    """The value of seeing the state comes first, since its sweeps are far cheaper."""
    seen = informed[:1].copy()
    for _ in _settle(dynamics, seen, partial(_sweep_seen, dynamics)):
        informed[:] = seen
        yield
    informed[:] = seen
    room = Successors.room_for(dynamics), np.zeros(1, np.int32), np.ones(1)
    cost = dynamics.signals.longest() * len(informed)
    yield from _settle(dynamics, informed, partial(_sweep_informed, dynamics, *room), cost=cost)


def _settle(
    dynamics: Dynamics, values: Floats, sweep: Sweep, *, is_rising: bool = False, cost: int = 1
) -> Iterator[None]:
    """`cost` is the number of terms that a sweep sums for each move."""
    n_states = values.shape[1]
    stride = max(1, _SLICE * n_states // (cost * len(dynamics.moves.items) + 1))
    first_size = largest_magnitude(values.max(axis=0))  # for values that fade to zero
    for number in count(1):
        # A sweep in place is quicker, but only one from a copy shows how far all may leap.
        before, leaps = values.copy(), number % _SWEEPS_PER_LEAP == 0
        for end in range(n_states, 0, -stride):
            sweep(not leaps, before if leaps else values, values, max(end - stride, 0), end)
            yield
        change = values - before
        if leaps and dynamics.discount < 1:
            # What every state has gained, it will gain again at each step, less the discount.
            shared = (
                change.min(axis=1, keepdims=True).clip(0) if is_rising else min(change.max(), 0)
            )
            values += shared * (dynamics.discount / (1 - dynamics.discount))
        size = max(largest_magnitude(values.max(axis=0)), _SETTLED * first_size)
        if largest_magnitude(change) <= max(_SETTLED / dynamics.duration, 1e-14) * size:
            return


@inline
def best_of(vectors: Floats, states: Indices, weights: Floats) -> float:
    best = -np.inf
    for row in range(len(vectors)):
        best = max(best, dot(states, weights, vectors[row]))
    return best


@kernel
def _sweep_seen(
    dynamics: Dynamics, is_in_place: bool, old: Floats, new: Floats, begin: int, end: int
) -> None:
    """Back up a row for each action by that action, or a single row by the best one.

    In place, staying in a state is solved for at once.
    """
    moves, discount = dynamics.moves, dynamics.discount
    n_actions, n_states = dynamics.rewards.shape
    for row in range(len(old)):
        for state in range(end - 1, begin - 1, -1):
            best = -np.inf
            for action in range(row, n_actions if len(old) == 1 else row + 1):
                ahead = staying = 0.0
                for move in span(moves.first, action * n_states + state):
                    if is_in_place and moves.items[move] == state:
                        staying += moves.probabilities[move]
                    else:
                        ahead += moves.probabilities[move] * old[row, u32(moves.items[move])]
                earned = dynamics.rewards[action, state] + discount * ahead
                best = max(best, earned / (1 - discount * min(staying, 1.0)))
            new[row, state] = best


@kernel
def _sweep_informed(
    dynamics: Dynamics,
    after: Successors,
    corner: Indices,
    one: Floats,
    _is_in_place: bool,
    old: Floats,
    new: Floats,
    begin: int,
    end: int,
) -> None:
    for state in range(end - 1, begin - 1, -1):
        corner[0] = state
        for action in range(len(old)):
            ahead = 0.0
            for branch in range(branch_out(dynamics, corner, one, action, after)):
                states, weights = successor(after, branch)
                ahead += best_of(old, states, weights)
            new[action, state] = dynamics.rewards[action, state] + dynamics.discount * ahead
