"""Bounds that need no search. Sweeps only tighten them, so they hold after any number."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.beliefs.dynamics import Dynamics, Successors, branch_out, dot, successor
from markovkit.numerics.jit import inline, kernel, u32
from markovkit.numerics.pairs import span

_SETTLED = 1e-7  # a change, as a part of the values' size, that the search may be left to make
_SLICE = 2_000_000  # terms to sum between pauses


def extremes(dynamics: Dynamics) -> tuple[Floats, Floats]:
    """Where the sweeps start: below repeating each action, and above every policy."""
    rewards = dynamics.rewards * dynamics.duration
    least = np.broadcast_to(rewards.min(axis=1, initial=0.0, keepdims=True), rewards.shape)
    return least.copy(), np.full(rewards.shape, rewards.max(initial=0.0))


def tighten(dynamics: Dynamics, blind: Floats, informed: Floats) -> Iterator[None]:
    """Sweep both bounds until they settle, pausing often."""
    n_actions, n_states = blind.shape
    terms = len(dynamics.moves.items) * dynamics.signals.longest() * n_actions
    stride = max(1, _SLICE * n_states // (terms + 1))
    blocks = [(max(end - stride, 0), end) for end in range(n_states, 0, -stride)]
    room = Successors.room_for(dynamics), (np.zeros(1, np.int32), np.ones(1))
    _sweep_blind(dynamics, blind, 0, n_states)  # whole, or a finite horizon's plans would be false
    sweeps: list[Any] = [(blind, _sweep_blind, ()), (informed, _sweep_informed, room)]
    while sweeps:
        values, sweep, extra = turn = sweeps.pop(0)
        change = 0.0
        for block in blocks:
            change = max(change, sweep(dynamics, values, *block, *extra))
            yield
        if change > _SETTLED * largest_magnitude(values.max(axis=0)):
            sweeps.append(turn)


@kernel
def _sweep_blind(dynamics: Dynamics, blind: Floats, begin: int, end: int) -> float:
    """Raise the values [action, state] of repeating one action. Returns the largest change."""
    moves, (n_actions, n_states), change = dynamics.moves, blind.shape, 0.0
    for action in range(n_actions):
        for state in range(end - 1, begin - 1, -1):
            ahead = 0.0
            for move in span(moves.first, action * n_states + state):
                ahead += moves.probabilities[move] * blind[action, u32(moves.items[move])]
            value = dynamics.rewards[action, state] + dynamics.discount * ahead
            change = max(change, value - blind[action, state])
            blind[action, state] = value
    return change


@kernel
def _sweep_informed(
    dynamics: Dynamics, informed: Floats, begin: int, end: int, after: Successors, corner: tuple[Indices, Floats]
) -> float:
    """Lower Hauskrecht's fast informed bound, in which each state is revealed one step late."""
    change = 0.0
    for state in range(end - 1, begin - 1, -1):
        corner[0][0] = state
        for action in range(len(informed)):
            ahead = 0.0
            for branch in range(branch_out(dynamics, corner[0], corner[1], action, after)):
                states, weights = successor(after, branch)
                ahead += best_of(informed, states, weights)
            value = dynamics.rewards[action, state] + dynamics.discount * ahead
            change = max(change, informed[action, state] - value)
            informed[action, state] = value
    return change


@inline
def best_of(vectors: Floats, states: Indices, weights: Floats) -> float:
    best = -np.inf
    for row in range(len(vectors)):
        best = max(best, dot(states, weights, vectors[row]))
    return best
