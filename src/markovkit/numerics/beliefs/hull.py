"""The lowest mixture of points that makes up a belief, by the simplex method.

It is far tighter than the sawtooth, which mixes in one point only, but affordable for few states
alone. The simplex only proposes: what counts is checked to fit inside the belief.
"""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.beliefs.columns import WIDTH, best_column, locate
from markovkit.numerics.beliefs.dynamics import dot
from markovkit.numerics.beliefs.points import NONE, POINTS, Points, belief_of
from markovkit.numerics.jit import i64, inline, kernel, pasted

_RULED_OUT = -1e295  # the price of a state that the belief does not hold
_SMALLEST_PIVOT = 1e-9
_NOISE = 1e-13


class Simplex(NamedTuple):
    """Room for the work. A row for each state of the belief, and a point in the basis for each."""

    inverse: Floats
    direction: Floats
    prices: Floats  # by state, and then -1 for a column's ceiling
    rows: Indices
    sums: Floats
    earlier: Indices

    @classmethod
    def room_for(cls, n: int) -> "Simplex":
        rows = np.arange(n + 1, dtype=np.int32)
        vectors = np.empty(n), np.full(n + 1, -1.0)
        return cls(np.empty((n, n)), *vectors, rows, np.empty(WIDTH), np.empty(n, np.int32))


@kernel
def lowest_mixture(
    points: Points, room: Simplex, states: Indices, weights: Floats, mixed: Indices, shares: Floats
) -> tuple[float, int]:
    """A ceiling for a belief, and the work that it took.

    The points `mixed` last time are tried first. They and their `shares` are brought up to date.
    """
    m, work = len(states), 0
    for row in range(len(mixed)):
        room.earlier[row], mixed[row], shares[row] = mixed[row], NONE, 0.0
        room.prices[row] = _RULED_OUT
    for row in range(m):
        mixed[row], shares[row] = states[row], weights[row]
        room.prices[states[row]] = points.ceilings[states[row]]
        for other in range(m):
            room.inverse[row, other] = row == other
    for _ in range(4 * m):
        noise = 0.0
        for state in states:
            noise += _NOISE * abs(room.prices[state])
        point, gain = NONE, noise
        for known in room.earlier:
            if known != NONE and _gain(points, room, known) > gain:
                point, gain = i64(known), _gain(points, room, known)
        if point == NONE:
            count = points.counts[POINTS]
            point, gain = best_column(
                points.columns, i64(0), count, room.rows, room.prices, noise, room.sums
            )
            work += count * len(mixed) // 6
        work += 40 + 2 * m * m
        if point == NONE or not _pivot(points, room, states, mixed, shares, point, gain):
            break
    return _checked_ceiling(points, states, weights, mixed[:m], shares), work


@inline
def _gain(points: Points, room: Simplex, point: int) -> float:
    states, weights = belief_of(points, point)
    return float(dot(states, weights, room.prices) - points.ceilings[point])


@pasted
def _pivot(
    points: Points,
    room: Simplex,
    states: Indices,
    mixed: Indices,
    shares: Floats,
    point: int,
    gain: float,
) -> bool:
    """Mix in as much of a point as fits, in the place of one that this uses up."""
    m, inverse, direction = len(states), room.inverse, room.direction
    block, place = locate(points.columns, point)
    leaving, amount = NONE, np.inf
    for row in range(m):
        total = 0.0
        for other in range(m):
            total += inverse[row, other] * points.columns[block, states[other], place]
        direction[row] = total
        if total > _SMALLEST_PIVOT and shares[row] < amount * total:
            leaving, amount = row, shares[row] / total
    if leaving == NONE:
        return False
    for other in range(m):
        inverse[leaving, other] /= direction[leaving]
        room.prices[states[other]] -= gain * inverse[leaving, other]
    for row in range(m):
        if row != leaving:
            shares[row] = max(shares[row] - amount * direction[row], 0.0)
            for other in range(m):
                inverse[row, other] -= direction[row] * inverse[leaving, other]
    mixed[leaving], shares[leaving] = point, amount
    return True


@pasted
def _checked_ceiling(
    points: Points, states: Indices, weights: Floats, mixed: Indices, shares: Floats
) -> float:
    """That of the corners, less what the points save once scaled down to fit."""
    used, drop, fit = points.dense, 0.0, 1.0
    for row in range(len(mixed)):
        if shares[row] > 0 and mixed[row] >= len(used):
            held, chances = belief_of(points, mixed[row])
            drop += shares[row] * (
                dot(held, chances, points.ceilings) - points.ceilings[mixed[row]]
            )
            for entry in range(len(held)):
                used[held[entry]] += shares[row] * chances[entry]
    for row in range(len(states)):
        if used[states[row]] > weights[row]:
            fit = min(fit, weights[row] / used[states[row]])
        used[states[row]] = 0.0
    for state in range(len(used)):
        if used[state] > 0:
            fit = used[state] = 0.0
    saving = fit * drop
    return dot(states, weights, points.ceilings) - (saving if 0 < saving < np.inf else 0.0)
