"""Residuals of the undiscounted equations, with every reward lowered or raised a little.

They are taken on differences of values, so that long stays do not swamp them.
"""

from typing import NamedTuple

import numpy as np

from markovkit.bounds.interval_backup import RARE, IntervalBellman
from markovkit.bounds.tolerance import Bounds
from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.double_double import inline_two_sum
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of
from markovkit.numerics.threads import parallel_map


class Perturbation(NamedTuple):
    """Each reward is moved by `sign * (error + 2 * underflow + share * size)`.

    A pair's size is its reward, plus the mean change of value, plus `flat * (|value| + floor)` for
    each move. Rounding is a far smaller share of that, so values that solve the moved equations to
    within half the slack are true bounds.
    """

    sign: float
    share: float
    flat: float
    floor: float
    error: float
    underflow: float


def perturbed_bounds(
    bellman: IntervalBellman, exits: Floats, below: Floats, choices: Indices, above: Floats | None
) -> Bounds | None:
    """From values at which `improve_policy` found no residual above half the perturbation.

    `below` is that for lowered rewards, and `above` for raised ones. The exits are the last states.
    Larger residuals do no harm to `below` if none is negative.
    """
    if above is not None:
        upper = np.nextafter(above, np.inf)
    elif bellman.reward_error or (bellman.rewards > 0).any():
        return None
    else:  # nothing is gained on the way to an exit
        upper = np.append(np.full(len(below) - len(exits), exits.max()), exits)
    return Bounds.between(np.nextafter(below, -np.inf), upper, choices)


def is_lower_bound(
    pairs: Pairs,
    rewards: Floats,
    values: Floats,
    lowered: Perturbation,
    choices: Indices,
    threads: int | None,
) -> bool:
    """Whether `choices`, once improved, earn each value even with the lowered rewards."""
    residuals, is_exit = np.empty(len(values)), pairs.terminal()
    terms = pairs, rewards, values, np.zeros(len(values)), lowered, choices, residuals
    parallel_map(improve_policy, pairs.blocks(threads), *terms)
    return bool(residuals.min() >= 0 and (values[is_exit] <= rewards[choices[is_exit]]).all())


@kernel
def improve_policy(
    begin: int,
    end: int,
    pairs: Pairs,
    rewards: Floats,
    high: Floats,
    low: Floats,
    slack: Perturbation,
    choices: Indices,
    residuals: Floats,
) -> tuple[int, float]:
    """Switch to pairs that gain more than half their slack, given the values `high + low`.

    Returns how many switched, and the worst residual in units of half its slack.
    """
    switches, worst = 0, 0.0
    for state in range(u64(begin), u64(end)):
        held = choices[state]
        residuals[state], ratio, _ = _choose(pairs, rewards, high, low, slack, choices, state)
        switches, worst = switches + (choices[state] != held), max(worst, ratio)
    return switches, worst


@kernel
def residual_sweep(
    pairs: Pairs, rewards: Floats, high: Floats, low: Floats, slack: Perturbation, choices: Indices
) -> int:
    """Like `improve_policy`, but each state at once takes the value that clears its residual."""
    switches = 0
    for state in range(u64(len(high))):
        held = choices[state]
        residual, _, leaving = _choose(pairs, rewards, high, low, slack, choices, state)
        switches += choices[state] != held
        step = low[state] + residual / leaving if leaving else low[state]
        high[state], low[state] = inline_two_sum(high[state], step)
    return switches


@kernel
def add_step(high: Floats, low: Floats, step: Floats) -> tuple[float, float]:
    """Add to the first `len(step)` values. Returns the largest magnitude of all, and their mean."""
    largest = total = 0.0
    for state in range(len(high)):
        if state < len(step):
            high[state], low[state] = inline_two_sum(high[state], low[state] + step[state])
        largest, total = max(largest, abs(high[state])), total + high[state]
    return largest + 0 * total, total / len(high)  # `max` drops NaN, and the sum does not


@inline
def _choose(
    pairs: Pairs,
    rewards: Floats,
    high: Floats,
    low: Floats,
    slack: Perturbation,
    choices: Indices,
    state: int,
) -> tuple[float, float, float]:
    """The chosen pair's residual, the state's worst in half slacks, and the chance of moving."""
    held = u64(choices[state])
    best, room, moving = _advantage(pairs, rewards, high, low, slack, state, held)
    worst = abs(best) / room if room < np.inf else np.inf
    if worst < 0.25:  # clearing this too would only swamp the far smaller residuals of other states
        best = 0.0
    for pair in row_range(pairs.first_pair, state):
        if pair != held:
            gain, room, leaving = _advantage(pairs, rewards, high, low, slack, state, pair)
            if gain > room:
                worst = max(worst, gain / room)
                if gain > best:
                    best, moving, choices[state] = gain, leaving, pair
    return best, worst, moving


@inline
def _advantage(
    pairs: Pairs,
    rewards: Floats,
    high: Floats,
    low: Floats,
    slack: Perturbation,
    state: int,
    pair: int,
) -> tuple[float, float, float]:
    own, own_low = high[state], low[state]
    total, size, leaving = rewards[pair], abs(rewards[pair]), 0.0
    if not len(outcomes(pairs, pair)):  # a terminal state, whose value is given
        return 0.0, 1.0, 0.0
    for outcome in outcomes(pairs, pair):
        target, probability = u32(target_of(pairs, pair, outcome)), pairs.probabilities[outcome]
        change = (high[target] - own) + (low[target] - own_low)
        total += probability * change
        size += max(probability, RARE) * abs(change)
        leaving += probability * (target != state)
    size += slack.flat * leaving * (abs(own) + slack.floor)
    room = 0.5 * slack.share * size + slack.underflow
    return total + slack.sign * (slack.error + 2 * room), room, leaving
