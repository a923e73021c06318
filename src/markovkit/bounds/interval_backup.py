"""The undiscounted backup of a lower and an upper bound, rounded outwards.

If Tu <= u then v* <= u, and if l <= Tl then l <= v*: the check of optimistic value iteration
(Hartmanns and Kaminski 2020). Ours solves out self-loops, and allows for underflow.
"""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask, frozen
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, underflow
from markovkit.numerics.jit import i64, inline, kernel, prefetch, u32
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of
from markovkit.numerics.rows import row_rounding

TINY = 1e-306
RARE = 1e-290  # a smaller chance may be a product that underflowed, and so be far too large
_HUGE = 1e300  # a sum that overflows is only known to be beyond this


class IntervalBellman(NamedTuple):
    """What is maximised. Every endless way of using the allowed pairs must lose without limit."""

    pairs: Pairs
    allowed: Mask
    rewards: Floats
    reward_error: float
    rounding: float
    underflow: float

    @classmethod
    def of(cls, pairs: Pairs, allowed: Mask, rewards: DoubleDouble) -> "IntervalBellman":
        numbers = frozen(allowed, np.bool_), frozen(rewards.high, np.float64)
        longest = pairs.longest_row()
        rounding, lost = 2 * row_rounding(longest) + 4 * ROUNDOFF, (longest + 2) * underflow()
        return cls(pairs, *numbers, rewards.cancellation_error(), rounding, max(lost, TINY))

    def may_cancel(self) -> bool:
        """With rewards of both signs, values may be far smaller than the sums that make them."""
        used = self.rewards[self.allowed]
        return bool(used.min(initial=0) < 0 < used.max(initial=0))


@kernel
def are_inductive(
    bellman: IntervalBellman, states: Indices, lower: Floats, upper: Floats, choices: Indices
) -> bool:
    """Bounds are true if a backup raises no upper and lowers no lower one. Also sets `choices`."""
    for at, state in enumerate(states):
        prefetch_states(bellman, states, at)
        low, high, choices[state] = interval_backup(bellman, u32(state), lower, upper)
        # The backup's own error is only known for bounds that are in order.
        is_held = -np.inf < lower[state] <= low and high <= upper[state] < np.inf
        if not (is_held and lower[state] <= upper[state]):
            return False
    return True


@inline
def prefetch_states(bellman: IntervalBellman, states: Indices, at: int) -> None:
    """Start loading what the states soon to come will need, a link of the chain at a time."""
    pairs = bellman.pairs
    if at + 24 < len(states):
        prefetch(pairs.first_pair, states[u32(at + 24)])
        pair = pairs.first_pair[u32(states[u32(at + 16)])]
        prefetch(pairs.row_of_pair, pair)
        prefetch(pairs.first_outcome, pair)  # right unless rows are shared
        prefetch(bellman.rewards, pair)
        prefetch(bellman.allowed, pair)
        prefetch(pairs.first_outcome, pair + 3)
        prefetch(bellman.rewards, pair + 2)
        row = pairs.row_of_pair[u32(pairs.first_pair[u32(states[u32(at + 8)])])]
        prefetch(pairs.targets, pairs.first_outcome[u32(row)])
        prefetch(pairs.probabilities, pairs.first_outcome[u32(row)])
        prefetch(pairs.probabilities, pairs.first_outcome[u32(row)] + 3)


@inline
def interval_backup(
    bellman: IntervalBellman, state: int, lower: Floats, upper: Floats
) -> tuple[float, float, int]:
    """The best lower and upper bound, and the pair that earns the lower."""
    pairs = bellman.pairs
    best_low, best_high, choice = -np.inf, -np.inf, -1
    for pair in row_range(pairs.first_pair, state):
        if not bellman.allowed[pair]:
            continue
        low = high = bellman.rewards[pair]
        # 1 - p[i, i] cancels when leaving is rare; the other entries sum to the same and do not.
        size, leaving, largest = abs(low), 0.0, abs(low)
        for outcome in outcomes(pairs, pair):
            target, probability = u32(target_of(pairs, pair, outcome)), pairs.probabilities[outcome]
            if target != state:
                magnitude = max(upper[target], -lower[target])
                low += probability * lower[target]
                high += probability * upper[target]
                size += max(probability, RARE) * magnitude
                leaving += probability
                largest = max(largest, magnitude)
        if leaving == 0:
            continue
        error = bellman.rounding * size + bellman.reward_error
        error += bellman.underflow if largest else 0.0
        low, high = min((low - error) / leaving, _HUGE), max((high + error) / leaving, -_HUGE)
        if leaving < RARE:
            low, high = low if low >= 0 else -np.inf, high if high <= 0 else np.inf
        best_high = max(best_high, high)
        if low > best_low or choice < 0:
            best_low, choice = low, i64(pair)
    return best_low, best_high, choice
