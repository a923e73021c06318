"""The upper bound: beliefs with known ceilings, and the sawtooth between them.

The best value is convex. So a belief that is a share of a point, plus a rest, is worth at most that
share of the point's ceiling plus what the rest would be worth if its state were revealed.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.beliefs.columns import empty_columns, locate
from markovkit.numerics.beliefs.dynamics import dot, total
from markovkit.numerics.jit import i64, inline, kernel, u32
from markovkit.numerics.pairs import span

POINTS, CLOCK = range(2)
NONE = -1

# Points that have the same likeliest state form a list, from the latest lowered to the earliest.
_LINK = np.dtype(
    [("older", "i4"), ("newer", "i4"), ("time", "i8"), ("depth", "f8"), ("slope", "f8")]
)


class Points(NamedTuple):
    """The first points are the corners, one for each state."""

    counts: Offsets
    first: Offsets
    states: Indices  # the likeliest first
    weights: Floats
    ceilings: Floats
    latest: Indices
    links: Any
    dense: Floats  # zero between calls
    columns: Floats  # where states are few: each point in full, and then its ceiling

    @classmethod
    def corners(cls, ceilings: Floats, room: int, entries: int, is_small: bool) -> "Points":
        n = len(ceilings)
        points = cls(
            np.array([n, 0], np.int64),
            np.empty(n + room + 1, np.int64),
            np.empty(n + entries, np.int32),
            np.empty(n + entries),
            np.empty(n + room),
            np.full(n, NONE, np.int32),
            np.zeros(n + room, _LINK),
            np.zeros(n),
            empty_columns((n + room) * is_small, n + 1),
        )
        points.first[: n + 1], points.states[:n] = np.arange(n + 1), np.arange(n)
        points.weights[:n], points.ceilings[:n] = 1.0, ceilings
        for corner in range(n * is_small):
            _copy_to_column(points, corner)
        return points

    def trimmed(self) -> "Points":
        """A copy without room for more."""
        count = self.counts[POINTS]
        entries = self.first[count]
        return self._replace(
            first=self.first[: count + 1].copy(),
            states=self.states[:entries].copy(),
            weights=self.weights[:entries].copy(),
            ceilings=self.ceilings[:count].copy(),
            links=self.links[:count].copy(),
            columns=self.columns[: count // self.columns.shape[2] + 1].copy(),
        )


@inline
def belief_of(points: Points, point: Any) -> tuple[Indices, Floats]:
    begin, end = points.first[point], points.first[point + 1]
    return points.states[begin:end], points.weights[begin:end]


@kernel
def add_point(points: Points, states: Indices, weights: Floats) -> int:
    """Store a belief, scaled to sum to one. Its ceiling is that of the corners."""
    point, mass = points.counts[POINTS], total(weights)
    begin = end = points.first[point]
    for entry in range(len(states)):
        state, weight = states[entry], weights[entry] / mass
        if weight > 0:
            place = end
            if end > begin and weight > points.weights[begin]:
                points.states[end], points.weights[end] = (
                    points.states[begin],
                    points.weights[begin],
                )
                place = begin
            points.states[place], points.weights[place] = state, weight
            end += 1
    points.first[point + 1] = end
    points.counts[POINTS] += 1
    held, chances = belief_of(points, point)
    points.ceilings[point] = dot(held, chances, points.ceilings)
    _copy_to_column(points, point)
    return int(point)


@kernel
def lower_ceiling(points: Points, point: int, ceiling: float) -> None:
    if not ceiling < points.ceilings[point]:
        return
    points.ceilings[point] = ceiling
    _copy_to_column(points, point)
    if point < len(points.latest):
        return
    links, link, state = points.links, points.links[point], points.states[points.first[point]]
    if points.latest[state] != point:
        if link.time:
            links[link.newer].older = link.older
            if link.older != NONE:
                links[link.older].newer = link.newer
        link.older = points.latest[state]
        if link.older != NONE:
            links[link.older].newer = point
        points.latest[state] = point
    points.counts[CLOCK] += 1
    link.time = points.counts[CLOCK]
    _measure_depth(points, point)


@kernel
def sawtooth(
    points: Points, states: Indices, weights: Floats, since: int, known: tuple[int, int]
) -> tuple[float, int, float, int]:
    """A ceiling for a belief, by the `known` points and those lowered after time `since`.

    Also gives the point that was used, its share, and the work that it took.
    """
    dense, links = points.dense, points.links
    for entry in range(len(states)):
        dense[u32(states[entry])] = weights[entry]
    best, best_share, drop, work = NONE, 0.0, 0.0, 0
    for point in known:
        if point != NONE:
            depth = _measure_depth(points, point)
            share = _share(points, point, drop / depth) if depth > 0 else 0.0
            if share * depth > drop:
                best, best_share, drop = point, share, share * depth
    for entry in range(len(states)):
        point, weight = i64(points.latest[u32(states[entry])]), weights[entry]
        while point != NONE and links[u32(point)].time > since:
            link = links[u32(point)]
            if weight * link.slope > drop:
                share = _share(points, point, drop / link.depth)
                # The corners may have come down since the depth was measured.
                if share > 0 and share * _measure_depth(points, point) > drop:
                    best, best_share, drop = point, share, share * link.depth
            point = i64(link.older)
            work += 8
    for state in states:
        dense[u32(state)] = 0.0
    return dot(states, weights, points.ceilings) - drop, best, best_share, work


@kernel
def _copy_to_column(points: Points, point: int) -> None:
    if len(points.columns):
        block, place = locate(points.columns, point)
        points.columns[block, :, place] = 0.0
        for entry in span(points.first, point):
            points.columns[block, points.states[entry], place] = points.weights[entry]
        points.columns[block, -1, place] = points.ceilings[point]


@inline
def _share(points: Points, point: Any, least: float) -> float:
    """How much of a point fits inside the dense belief, or zero if that is below `least`."""
    share = np.inf
    for entry in span(points.first, point):
        if points.dense[u32(points.states[entry])] <= least * points.weights[entry]:
            return 0.0
    for entry in span(points.first, point):
        share = min(share, points.dense[u32(points.states[entry])] / points.weights[entry])
    return share


@inline
def _measure_depth(points: Points, point: Any) -> float:
    """How far a point's ceiling is below that of the corners."""
    states, weights = belief_of(points, point)
    depth: float = dot(states, weights, points.ceilings) - points.ceilings[point]
    points.links[point].depth, points.links[point].slope = depth, depth / weights[0]
    return depth
