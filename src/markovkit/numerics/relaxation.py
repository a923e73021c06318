"""Gauss-Seidel sweeps that choose actions as they go, for models in which value travels far."""

from collections.abc import Callable

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Offsets, frozen, offsets_from
from markovkit.numerics.jit import kernel, u32, u64
from markovkit.numerics.ordering import Order
from markovkit.numerics.pairs import Pairs, outcomes, span

_WORK_PER_CALL = 10_000_000


class Relaxation:
    """A copy of the model, numbered outwards from where value starts, with its self-loops solved."""

    def __init__(self, pairs: Pairs, rewards: Floats, discount: float, order: Order) -> None:
        self._order = order
        entries = int(np.diff(pairs.first_outcome)[pairs.row_of_pair].sum())
        self._model = (
            offsets_from(np.diff(pairs.first_pair)[self._order.states]),
            np.zeros(pairs.n_pairs + 1, np.int64),
            np.empty(entries, np.int32),
            np.empty(entries),
            np.empty(pairs.n_pairs),
        )
        stale = _fold(pairs, frozen(rewards, np.float64), discount, self._order, *self._model)
        self.staleness = stale / pairs.n_states  # how often the most direct move goes outwards
        self._batch = max(1, _WORK_PER_CALL // (entries + pairs.n_pairs))

    def sweep(self, values: Floats, wanted: float, most: int, pulse: Callable[[], None]) -> Floats:
        """Sweep until nothing changes by more than `wanted`, or for `most` sweeps' work."""
        ordered, count = values[self._order.states], len(values)
        settled, left = 0, most * count
        while settled < count and left > 0:
            allowed = min(left, self._batch * count)
            settled, visited = _relax(*self._model, ordered, wanted, settled, allowed)
            left -= visited
            pulse()
        return ordered[self._order.rank]


@kernel
def _fold(
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    order: Order,
    first_pair: Offsets,
    first_outcome: Offsets,
    targets: Indices,
    weights: Floats,
    gains: Floats,
) -> float:
    copy, end, stale = 0, u64(0), 0.0
    for rank in range(len(order.states)):
        state, least_outward = order.states[rank], 1.0
        for pair in span(pairs.first_pair, state):
            begin, leaving, outward = end, 0.0, 0.0
            for outcome in outcomes(pairs, pair):
                target = order.rank[u32(pairs.targets[outcome])]
                if target != rank:
                    targets[end], weights[end] = target, pairs.probabilities[outcome]
                    leaving += weights[end]
                    outward += weights[end] * (target > rank)
                    end += u64(1)
            escape = 1 - discount + discount * leaving if len(outcomes(pairs, pair)) else 1.0
            for outcome in range(begin, end):
                weights[outcome] *= discount / escape
            if leaving > 0:
                least_outward = min(least_outward, outward / leaving)
            gains[copy], first_outcome[copy + 1] = rewards[pair] / escape, end
            copy += 1
        stale += least_outward * (first_outcome[first_pair[rank]] < end)
    return stale


@kernel
def _relax(
    first_pair: Offsets,
    first_outcome: Offsets,
    targets: Indices,
    weights: Floats,
    gains: Floats,
    values: Floats,
    wanted: float,
    settled: int,
    allowed: int,
) -> tuple[int, int]:
    """States settle from the source outwards, and each sweep starts a little before the rest."""
    count, visited = len(values), 0
    while settled < count and visited < allowed:
        begin, settled = max(0, settled - count // 32 - 32), count
        for state in range(begin, count):
            best = -np.inf
            for pair in span(first_pair, state):
                value = gains[pair]
                for outcome in span(first_outcome, pair):
                    value += weights[outcome] * values[u32(targets[outcome])]
                best = max(best, value)
            if settled == count and abs(best - values[state]) > wanted:
                settled = state
            values[state] = best
        visited += count - begin
    return settled, visited
