"""Bound undiscounted values component by component, in one compiled loop.

Most components are single states, and need one backup of the bounds after them. A larger one is
swept until it settles, with every backup widened by a little slack. If a backup without slack then
raises no upper bound and lowers no lower bound, they are true.
"""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask
from markovkit.numerics.components import Components
from markovkit.numerics.jit import i64, inline, kernel, u32
from markovkit.numerics.pairs import Pairs, outcomes, span

_WORK_PER_CALL = 2_000_000  # backups
_SWEEPS_BETWEEN_FORECASTS = 8
_TINY = 1e-306  # covers underflow


class Equations(NamedTuple):
    """What is maximised. Every endless way of using the allowed pairs must lose without limit."""

    pairs: Pairs
    allowed: Mask
    rewards: Floats
    reward_error: float
    rounding: float


@kernel
def settle(
    equations: Equations,
    components: Components,
    component: int,
    slack: float,
    most_sweeps: int,
    lower: Floats,
    upper: Floats,
    choices: Indices,
) -> tuple[int, bool]:
    """Go on from `component`. Return the first that is not done, and whether it proved too slow.

    The sweeps of a component start from what `lower` and `upper` hold, so they can be resumed.
    """
    work = 0
    while component < len(components.first) - 1 and work < _WORK_PER_CALL:
        begin, end = components.first[component], components.first[component + 1]
        if end - begin == 1:
            state = u32(components.states[begin])
            lower[state], upper[state], choices[state], _ = _backup(
                equations, state, lower, upper, equations.rounding
            )
            work += 1
        else:
            states = components.states[begin:end]
            sweeps = _settle_cycle(equations, states, slack, most_sweeps, lower, upper, choices)
            if not sweeps:
                return component, True
            work += sweeps * len(states)
        component += 1
    return component, False


@kernel
def _settle_cycle(
    equations: Equations,
    states: Indices,
    slack: float,
    most_sweeps: int,
    lower: Floats,
    upper: Floats,
    choices: Indices,
) -> int:
    """The number of sweeps that it took, or 0 if they would be too many."""
    earlier = np.inf
    for sweep in range(1, most_sweeps + 1):
        change = 0.0  # relative to the size of the terms
        for state in states:
            low, high, _, size = _backup(equations, u32(state), lower, upper, slack)
            change = max(
                change, (abs(low - lower[state]) + abs(high - upper[state])) / (size + _TINY)
            )
            lower[state], upper[state] = low, high
        if change <= slack / 2 and _is_proved(equations, states, lower, upper, choices):
            return sweep
        if sweep % _SWEEPS_BETWEEN_FORECASTS == 0:
            left = (most_sweeps - sweep) / _SWEEPS_BETWEEN_FORECASTS
            if change * (change / earlier) ** left > slack:
                break
            earlier = change
    return 0


@kernel
def _is_proved(
    equations: Equations, states: Indices, lower: Floats, upper: Floats, choices: Indices
) -> bool:
    for state in states:
        low, high, choices[state], _ = _backup(
            equations, u32(state), lower, upper, equations.rounding
        )
        if not (-np.inf < lower[state] <= low and high <= upper[state] < np.inf):
            return False
    return True


@inline
def _backup(
    equations: Equations, state: int, lower: Floats, upper: Floats, margin: float
) -> tuple[float, float, int, float]:
    """The best lower and upper bound, the pair that earns the lower, and the size of its terms."""
    pairs = equations.pairs
    best_low, best_high, choice, chosen_size = -np.inf, -np.inf, -1, 0.0
    for pair in span(pairs.first_pair, state):
        if not equations.allowed[pair]:
            continue
        low = high = equations.rewards[pair]
        # 1 - p[i, i] cancels when leaving is rare; the other entries sum to the same and do not.
        size, leaving, largest = abs(low), 0.0, abs(low)
        for outcome in outcomes(pairs, pair):
            target, probability = u32(pairs.targets[outcome]), pairs.probabilities[outcome]
            if target != state:
                magnitude = max(upper[target], -lower[target])
                low += probability * lower[target]
                high += probability * upper[target]
                size += probability * magnitude
                leaving += probability
                largest = max(largest, magnitude)
        if leaving == 0:
            continue
        error = margin * size + equations.reward_error + (_TINY if largest else 0.0)
        visits = 1 / leaving
        low, best_high = (low - error) * visits, max(best_high, (high + error) * visits)
        if low > best_low or choice < 0:
            best_low, choice, chosen_size = low, i64(pair), size * visits
    return best_low, best_high, choice, chosen_size
