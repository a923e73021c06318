"""Gauss-Seidel sweeps of one component's lower and upper values, each pushed outwards by a slack.

Aitken extrapolation speeds them up once successive changes are parallel.
"""

from typing import NamedTuple

import numpy as np

from markovkit.bounds.interval_backup import TINY, IntervalBellman, prefetch_states
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.jit import kernel, subroutine, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of

_ALIGNED = 0.3  # extrapolate if the sine of their angle is below this times (1 - their ratio)


class Subproblem(NamedTuple):
    """A workspace for a copy of one component, with its exits and self-loops solved out.

    The arrays from `constants` on hold a lower and an upper bound in turn.
    """

    place: Indices  # of each of the model's states in the component, plus one; 0 outside
    first_pair: Offsets
    first_outcome: Offsets
    targets: Indices
    swept: Indices  # the places of those that `bypass` has left, and at the far end their number
    weights: Floats
    constants: Floats
    values: Floats
    changes: Floats
    earlier_changes: Floats

    @classmethod
    def room(cls, pairs: Pairs, states: int) -> "Subproblem":
        """Only what a component fills is ever touched."""
        entries = pairs.n_transitions()
        return cls(
            place=np.zeros(pairs.n_states, np.int32),
            first_pair=np.empty(states + 1, np.int64),
            first_outcome=np.empty(pairs.n_pairs + 1, np.int64),
            targets=np.empty(entries, np.int32),
            swept=np.empty(states + 1, np.int32),
            weights=np.empty(entries),
            constants=np.empty(2 * pairs.n_pairs),
            values=np.empty(2 * states),
            changes=np.empty(2 * states),
            earlier_changes=np.empty(2 * states),
        )


NO_SUBPROBLEM = Subproblem(  # for a model whose components are all single states
    np.empty(0, np.int32),
    np.empty(0, np.int64),
    np.empty(0, np.int64),
    *np.empty((2, 0), np.int32),
    *np.empty((5, 0)),
)


@kernel
def extract_scc(
    bellman: IntervalBellman,
    states: Indices,
    lower: Floats,
    upper: Floats,
    slack: float,
    scc: Subproblem,
) -> int:
    """Copy a component in, and return the work of one sweep.

    With choices it starts from the worst exit. Sweeps from above would have to wear down every way
    of putting off the end, while those from below go at the pace of the best policy.
    """
    pairs, end, worst = bellman.pairs, u64(0), 0.0
    for at in range(len(states)):
        scc.place[u32(states[at])] = at + 1
    copy = scc.first_pair[0] = scc.first_outcome[0] = 0
    for at in range(len(states)):
        prefetch_states(bellman, states, at)
        state = u32(states[at])
        for pair in row_range(pairs.first_pair, state):
            if not bellman.allowed[pair]:
                continue
            low = high = bellman.rewards[pair]
            begin, size, leaving = end, abs(low), 0.0
            for outcome in outcomes(pairs, pair):
                target, probability = (
                    u32(target_of(pairs, pair, outcome)),
                    pairs.probabilities[outcome],
                )
                leaving += probability * (target != state)
                if not scc.place[target]:
                    low += probability * lower[target]
                    high += probability * upper[target]
                    size += probability * max(upper[target], -lower[target])
                    worst = min(worst, lower[target])
                elif target != state:
                    scc.targets[end], scc.weights[end] = scc.place[target] - 1, probability
                    end += u64(1)
            if leaving > 0:
                error = slack * size + 2 * (bellman.reward_error + bellman.underflow)
                for outcome in range(begin, end):
                    scc.weights[outcome] /= leaving
                scc.constants[2 * copy] = (low - error) / leaving
                scc.constants[2 * copy + 1] = (high + error) / leaving
                copy += 1
                scc.first_outcome[copy] = end
        scc.first_pair[at + 1] = copy
    for state in states:
        scc.place[u32(state)] = 0
    for at in range(2 * len(states)):
        scc.values[at], scc.earlier_changes[at] = worst if copy > len(states) else 0.0, 0.0
    return int(copy + scc.first_outcome[copy])


@subroutine
def bypass(scc: Subproblem, size: int, may_skip: bool) -> None:
    """Leave out of the sweeps each state with one way on that only later states lead to."""
    is_skipped, count = scc.changes, 0  # borrowed: 1 if so, -1 if an earlier state leads to it
    for state in range(size):
        is_skipped[state] = 0.0
    for state in range(size):
        for pair in row_range(scc.first_pair, state):
            for outcome in row_range(scc.first_outcome, pair):
                target, weight = u32(scc.targets[outcome]), scc.weights[outcome]
                if is_skipped[target] > 0:
                    via = u32(scc.first_pair[target])
                    onward = u64(scc.first_outcome[via])
                    for side in range(u64(2)):
                        earned = scc.constants[u64(2) * via + side]
                        scc.constants[u64(2) * pair + side] += weight * earned
                    scc.targets[outcome] = scc.targets[onward]
                    scc.weights[outcome] = weight * scc.weights[onward]
                else:
                    is_skipped[target] = -1.0
        first, last = scc.first_pair[state], scc.first_pair[state + 1]
        ways = scc.first_outcome[u32(last)] - scc.first_outcome[u32(first)]
        if may_skip and last - first == 1 and ways == 1 and not is_skipped[state]:
            is_skipped[state] = 1.0
        else:
            scc.swept[u32(count)], count = state, count + 1
    scc.swept[-1] = count
    for at in range(2 * size):
        scc.changes[at] = 0.0


@kernel
def interval_sweep(scc: Subproblem, slack: float) -> None:
    values, changes, constants = scc.values, scc.changes, scc.constants
    one, two = u64(1), u64(2)
    for at in range(u64(scc.swept[-1])):
        state = u64(u32(scc.swept[at]))
        own, best_low, best_high = two * state, -np.inf, -np.inf
        # Taken from the old values, the slack does not keep the next state waiting.
        below, above = slack * abs(values[own]), slack * abs(values[own + one])
        for pair in row_range(scc.first_pair, state):
            low, high = constants[two * pair] - below, constants[two * pair + one] + above
            for outcome in row_range(scc.first_outcome, pair):
                target = two * u32(scc.targets[outcome])
                low += scc.weights[outcome] * values[target]
                high += scc.weights[outcome] * values[target + one]
            best_low, best_high = max(best_low, low), max(best_high, high)
        changes[own], changes[own + one] = best_low - values[own], best_high - values[own + one]
        values[own], values[own + one] = best_low, best_high


@kernel
def check_and_extrapolate(scc: Subproblem, size: int, slack: float) -> tuple[float, bool]:
    """The last sweep's mean relative change, and whether every change was within the slack.

    When a change is a smaller copy of the last, it adds the rest of their geometric series.
    """
    values, changes = scc.values, scc.changes
    mean, unsettled, rate, squared_sine = _compare(scc, 2 * size, slack)
    if unsettled and 0.1 < rate < 1 and squared_sine < (_ALIGNED * (1 - rate)) ** 2:
        for at in range(2 * size):
            values[at] += changes[at] * (rate / (1 - rate))
            scc.earlier_changes[at] = 0.0
    return mean * size / scc.swept[-1], not unsettled


@kernel
def _compare(scc: Subproblem, count: int, slack: float) -> tuple[float, int, float, float]:
    """Relative to the values: the mean change, how many pass the slack, and its ratio and angle."""
    total, unsettled, now, before, overlap = 0.0, 0, 0.0, 0.0, 0.0
    for at in range(count):
        unit = 1 / (abs(scc.values[at]) + TINY)
        change, earlier = scc.changes[at] * unit, scc.earlier_changes[at] * unit
        total += abs(change) if abs(change) < 1 else 1.0
        unsettled += not abs(change) <= slack
        now, before, overlap = now + change**2, before + earlier**2, overlap + change * earlier
        scc.earlier_changes[at] = scc.changes[at]
    return total / count, unsettled, overlap / before, 1 - (overlap / before) * (overlap / now)
