"""Propose bounds for one strong component by sweeps, with every backup widened by a slack."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.equations import TINY, Equations
from markovkit.numerics.jit import inline, kernel, rough_kernel, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, span

_STEADY = 0.5  # how well two rates of contraction must agree, in squares of their gap to 1

# What a term is the last of. Looking that up is faster on short rows than branching on it.
_ENDS_PAIR, _ENDS_STATE = 1, 2
_KEEP_SUM = np.array([1.0, 0.0, 0.0])
_HIDE_SUM = np.array([-np.inf, 0.0, 0.0])
_DROP_BEST = np.array([0.0, 0.0, -np.inf])


class Cycle(NamedTuple):
    """Room for a component as one stream of terms, without its self-loops.

    `values` has a lower and an upper bound for each state, and after them the pairs' constants.
    """

    place: Indices  # of each of the model's states in the component, plus one; 0 outside
    sources: Indices
    weights: Floats
    endings: NDArray[np.uint8]
    values: Floats
    earlier: Floats
    history: Floats  # the last sum of changes, and its ratio to the one before

    @classmethod
    def room(cls, pairs: Pairs, states: int) -> "Cycle":
        """Only what a component fills is ever touched."""
        terms = pairs.n_transitions() + pairs.n_pairs
        return cls(
            place=np.zeros(pairs.n_states, np.int32),
            sources=np.empty(terms, np.int32),
            weights=np.empty(terms),
            endings=np.empty(terms, np.uint8),
            values=np.empty(2 * (states + pairs.n_pairs)),
            earlier=np.empty(2 * states),
            history=np.empty(2),
        )


@kernel
def fold(
    equations: Equations, states: Indices, lower: Floats, upper: Floats, slack: float, cycle: Cycle
) -> int:
    """Copy a component in, start it from zeros, and return its number of terms."""
    pairs, values, constant, end = equations.pairs, cycle.values, len(states), 0
    for at in range(len(states)):
        cycle.place[u32(states[at])] = at + 1
        values[2 * at] = values[2 * at + 1] = cycle.earlier[2 * at] = cycle.earlier[2 * at + 1] = 0
    for state in states:
        for pair in span(pairs.first_pair, state):
            if not equations.allowed[pair]:
                continue
            low = high = equations.rewards[pair]
            begin, size, leaving = end, abs(low), 0.0
            for outcome in outcomes(pairs, pair):
                target, probability = u32(pairs.targets[outcome]), pairs.probabilities[outcome]
                leaving += probability * (target != state)
                if not cycle.place[target]:
                    low += probability * lower[target]
                    high += probability * upper[target]
                    size += probability * max(upper[target], -lower[target])
                elif target != state:
                    end = _add_term(cycle, end, cycle.place[target] - 1, probability)
            if leaving == 0:
                continue
            error = slack * size + 2 * equations.reward_error
            if error or end == begin:
                values[2 * constant], values[2 * constant + 1] = low - error, high + error
                end, constant = _add_term(cycle, end, constant, 1.0), constant + 1
            for term in range(u64(begin), u64(end)):
                cycle.weights[term] /= leaving
            cycle.endings[u64(end - 1)] = _ENDS_PAIR
        cycle.endings[u64(end - 1)] = _ENDS_STATE
    for state in states:
        cycle.place[u32(state)] = 0
    cycle.history[0] = cycle.history[1] = np.inf
    return end


@inline
def _add_term(cycle: Cycle, end: int, source: int, weight: float) -> int:
    cycle.sources[u64(end)], cycle.weights[u64(end)], cycle.endings[u64(end)] = source, weight, 0
    return end + 1


@kernel
def sweep(cycle: Cycle, size: int, terms: int, slack: float) -> tuple[float, bool]:
    """Returns the mean relative change, and whether every change was within the slack.

    Once the changes shrink at a steady rate, it leaps to where they would end.
    """
    values, own = cycle.values, u64(0)
    low = high = 0.0
    best_low = best_high = -np.inf
    for term in range(u64(terms)):
        source, ending = u64(2) * u32(cycle.sources[term]), cycle.endings[term]
        low += cycle.weights[term] * values[source]
        high += cycle.weights[term] * values[source + u64(1)]
        best_low = max(best_low, low + _HIDE_SUM[ending])
        best_high = max(best_high, high + _HIDE_SUM[ending])
        # No term of a state reads that state, so only the last of these writes is ever seen.
        values[own] = (best_low - 2 * TINY) - slack * abs(best_low)
        values[own + u64(1)] = (best_high + 2 * TINY) + slack * abs(best_high)
        low, high = low * _KEEP_SUM[ending], high * _KEEP_SUM[ending]
        best_low, best_high = best_low + _DROP_BEST[ending], best_high + _DROP_BEST[ending]
        own += u64(ending & _ENDS_STATE)

    total, unsettled = _changes(values, cycle.earlier, 2 * size, slack)
    rate = total / cycle.history[0]
    leaps = (
        unsettled > 0
        and 0.3 < rate < 1
        and abs(rate - cycle.history[1]) < _STEADY * (1 - rate) ** 2
    )
    cycle.history[0], cycle.history[1] = np.inf if leaps else total, rate
    for at in range(2 * size if leaps else 0):
        values[at] += (values[at] - cycle.earlier[at]) * (rate / (1 - rate))
    for at in range(2 * size):
        cycle.earlier[at] = values[at]
    return total / (2 * size), not unsettled


@rough_kernel
def _changes(values: Floats, earlier: Floats, count: int, slack: float) -> tuple[float, int]:
    total, unsettled = 0.0, 0
    for at in range(count):
        moved = abs(values[at] - earlier[at]) / (abs(values[at]) + TINY)
        total += moved if moved < 1 else 1.0
        unsettled += not moved <= slack
    return total, unsettled
