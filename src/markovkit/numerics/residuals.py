"""Undiscounted residuals, taken on differences of values so that long stays do not swamp them."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, span

_TINY = 1e-296  # any slack times this still covers underflow


class Slack(NamedTuple):
    """Each reward is moved by `sign * (error + share * size)`.

    A pair's size is its reward, plus the mean change of value, plus `flat * (|value| + floor)` for
    each move. Rounding is a far smaller share of that, so values that solve the moved equations to
    within half the slack are true bounds.
    """

    sign: float
    share: float
    flat: float
    floor: float
    error: float


@kernel
def improve(
    begin: int,
    end: int,
    pairs: Pairs,
    rewards: Floats,
    high: Floats,
    low: Floats,
    slack: Slack,
    choices: Indices,
    residuals: Floats,
) -> tuple[int, float]:
    """Switch to pairs that gain more than half their slack, given the values `high + low`.

    Returns how many switched, and the worst residual in units of half its slack.
    """
    switches, worst = 0, 0.0
    for state in range(u64(begin), u64(end)):
        held = u64(choices[state])
        best, room = _advantage(pairs, rewards, high, low, slack, state, held)
        worst = max(worst, abs(best) / room) if room < np.inf else np.inf
        for pair in span(pairs.first_pair, state):
            if pair != held:
                gain, room = _advantage(pairs, rewards, high, low, slack, state, pair)
                if gain > room:
                    worst = max(worst, gain / room)
                    if gain > best:
                        best, choices[state] = gain, pair
        switches += u64(choices[state]) != held
        residuals[state] = best
    return switches, worst


@inline
def _advantage(
    pairs: Pairs, rewards: Floats, high: Floats, low: Floats, slack: Slack, state: int, pair: int
) -> tuple[float, float]:
    own, own_low = high[state], low[state]
    total, size, leaving = rewards[pair], abs(rewards[pair]) + _TINY, 0.0
    if not len(outcomes(pairs, pair)):  # a terminal state, whose reward is its value
        total, size, leaving = (total - own) - own_low, abs(total - own) + _TINY, 1.0
    for outcome in outcomes(pairs, pair):
        target, probability = u32(pairs.targets[outcome]), pairs.probabilities[outcome]
        change = (high[target] - own) + (low[target] - own_low)
        total += probability * change
        size += probability * abs(change)
        leaving += probability * (target != state)
    size += slack.flat * leaving * (abs(own) + slack.floor)
    return total + slack.sign * (slack.error + slack.share * size), 0.5 * slack.share * size
