"""Bound undiscounted values component by component, in one compiled loop.

Most components are single states, and need one backup of the bounds after them. A larger one is
swept until it settles, with every backup widened by a little slack. If a backup without slack then
raises no upper bound and lowers no lower bound, they are true.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask, frozen
from markovkit.numerics.components import Components
from markovkit.numerics.jit import i64, inline, kernel, u32
from markovkit.numerics.pairs import Pairs, outcomes, span
from markovkit.numerics.precise import ROUNDOFF, Precise
from markovkit.numerics.stochastic import row_rounding

LARGEST_SWEPT_IN_PLACE = 4096  # states; more are worth copying side by side first

_WORK_PER_CALL = 2_000_000  # backups
_BATCH = 8  # sweeps
_TINY = 1e-306  # covers underflow


class Equations(NamedTuple):
    """What is maximised. Every endless way of using the allowed pairs must lose without limit."""

    pairs: Pairs
    allowed: Mask
    rewards: Floats
    reward_error: float
    rounding: float

    @classmethod
    def of(cls, pairs: Pairs, allowed: Mask, rewards: Precise) -> "Equations":
        numbers = frozen(allowed, np.bool_), frozen(rewards.high, np.float64)
        rounding = 2 * row_rounding(pairs.longest_row()) + 4 * ROUNDOFF
        return cls(pairs, *numbers, rewards.cancellation_error(), rounding)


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
    """Go on from `component`. Return the first that is not done, and whether it is beyond this."""
    work = 0
    while component < len(components.first) - 1 and work < _WORK_PER_CALL:
        begin, end = components.first[component], components.first[component + 1]
        work += end - begin
        if end - begin == 1:
            state = u32(components.states[begin])
            lower[state], upper[state], choices[state], _ = _backup(
                equations, state, lower, upper, equations.rounding
            )
        else:
            states, change, left = components.states[begin:end], np.inf, most_sweeps
            while change:
                if left <= 0 or end - begin > LARGEST_SWEPT_IN_PLACE:
                    return component, True
                earlier, change = change, _sweep(equations, states, slack, lower, upper, choices)
                left = _sweeps_left(left, earlier, change, slack)
                work += _BATCH * (end - begin)
        component += 1
    return component, False


def sweep_component(
    equations: Equations,
    states: Indices,
    slack: float,
    left: int,
    is_patient: bool,
    pulse: Callable[[], None],
    known: tuple[Floats, Floats, Indices],
) -> bool:
    """What `settle` does for one component, with a look at the clock between batches."""
    change = np.inf
    while change and left > 0:
        pulse()
        earlier, change = change, _sweep(equations, states, slack, *known)
        left = left - _BATCH if is_patient else _sweeps_left(left, earlier, change, slack)
    return not change


@kernel
def _sweeps_left(left: int, earlier: float, change: float, slack: float) -> int:
    """None, if at the rate of the last batch they would not be enough."""
    return 0 if change * (change / earlier) ** (left / _BATCH) > slack else left - _BATCH


@kernel
def _sweep(
    equations: Equations,
    states: Indices,
    slack: float,
    lower: Floats,
    upper: Floats,
    choices: Indices,
) -> float:
    """A batch of sweeps. Returns the last one's largest relative change, or 0 once it is proved."""
    change = 0.0
    for _sweep_number in range(_BATCH):
        change = _TINY
        for state in states:
            low, high, _, size = _backup(equations, u32(state), lower, upper, slack)
            moved = abs(low - lower[u32(state)]) + abs(high - upper[u32(state)])
            if moved > change * size:
                change = moved / (size + _TINY)
            lower[u32(state)], upper[u32(state)] = low, high
        if change <= slack and _is_proved(equations, states, lower, upper, choices):
            return 0.0
    return change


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
