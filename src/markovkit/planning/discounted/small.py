"""Modified policy iteration (Puterman and Shin 1978) in one kernel, as the start for small models.

There a call from Python costs more than a round. A policy gets a few Jacobi sweeps, and is solved
by GTH where those would cost more: at once if it has stopped changing, and otherwise when the
rounds since the last elimination have cost as much as one. All work is counted in transitions read.
Changes that only shrink by a common factor are summed as a geometric series, as in Aitken's method.
"""

import math

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import backup_states
from markovkit.bounds.gth import eliminate, lu_solve
from markovkit.bounds.m_matrix import MMatrix, switch_rows
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import NEGLIGIBLE, SMALLEST_ATOL, Tolerance
from markovkit.numerics.arrays import IDENTITY, Floats, Indices, Offsets, frozen
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.jit import allocating_kernel, i64, pasted, subroutine, u32, u64
from markovkit.numerics.pairs import Pairs, expectation, outcomes, row_range

_SWEEPS = 3  # of a policy, before their rate is trusted
_FIT = 1e-3  # the share of the error that an extrapolation may leave
_STATE_COST, _ENTRY_COST = 3, 8  # of a state in a sweep; of an entry in the factors


def is_small(problem: Problem) -> bool:
    pairs = problem.pairs
    if not (problem.is_linear and problem.comm.is_serial and pairs.n_states < tuning.SMALL_STATES):
        return False
    return pairs.n_outcomes * pairs.n_pairs <= tuning.SMALL_TRANSITIONS * pairs.n_rows


def small_values(
    problem: Problem, discount: float, tolerance: Tolerance, start: Floats | None
) -> Floats:
    """Values that are as a rule accurate enough, or else the best that a little work gives."""
    values = np.zeros(problem.pairs.n_states) if start is None else start.copy()
    share, atol = 0.5 * tolerance.share * (1 - discount), tolerance.atol
    rtol = NEGLIGIBLE if atol is None else min(NEGLIGIBLE, tolerance.rtol)
    model = problem.pairs, frozen(problem.rewards.high, np.float64), discount, IDENTITY.rank
    limits = tuning.SMALL_WORK, tuning.SMALL_ROUNDS, tuning.LOOSEST_EVALUATION
    _iterate(*model, share * (atol or 0.0), share * rtol, limits, values)
    return values


@allocating_kernel
def _iterate(
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    rank: Indices,
    absolute: float,
    relative: float,
    limits: tuple[float, int, float],
    values: Floats,
) -> None:
    """Until the span of Tv - v is within `absolute`, or `relative` times the largest value."""
    count, choices = len(values), np.empty(len(values), np.int32)
    Tv, changes, q_bounds, drift = np.empty(count), np.empty(count), np.empty(len(rewards)), 0.0
    first, filled = np.empty(count + 1, np.int64), np.empty(count, np.int32)
    first[0] = transitions = 0
    for state in range(count):
        choices[state], filled[state], longest = pairs.first_pair[state], -1, 0
        for pair in row_range(pairs.first_pair, state):
            q_bounds[pair], length = np.inf, len(outcomes(pairs, pair))
            longest, transitions = max(longest, length), transitions + length
        first[state + 1] = first[state] + longest
    backup_cost = transitions // 2 + _STATE_COST * len(rewards)  # some pairs are skipped
    sweep_cost = first[count] + _STATE_COST * count
    budget, loosest = limits[0] + limits[1] * backup_cost, limits[2]
    system = _room(first, first[count])
    factors = _room(first.copy(), min(count * count, int(budget) // _ENTRY_COST) + count)
    credit, elimination_cost, is_exact = 0.0, 4.0 * sweep_cost, False
    while budget > 0:
        model, skipping = (pairs, rewards, discount), (q_bounds, drift, i64(0))
        least, most, largest, switches = backup_states(
            i64(0), count, *model, None, None, values[:0], values, *skipping, Tv, choices
        )
        wanted = max(absolute, max(relative, 8 * ROUNDOFF) * largest, SMALLEST_ATOL)
        if not most - least > wanted or (is_exact and not switches):
            return
        before, work, is_exact = values.copy(), float(backup_cost), False
        target = max(wanted, loosest * (most - least)) if switches else wanted
        # With many actions a backup is dear, so its policy is worth more sweeps.
        sweeps = max(_SWEEPS, min(backup_cost, elimination_cost / 2) / sweep_cost)
        span, made, left, rate = most - least, 0, 0.0, 0.0
        for state in range(count):
            changes[state] = Tv[state] - values[state]
        while span > target and work < budget:
            last, (span, misfit) = span, _sweep(*model, choices, rate, changes, values, Tv)
            work, made = work + sweep_cost, made + 1
            if span > target and misfit < _FIT * (1 - rate) * span:
                for state in range(count):
                    Tv[state] += rate / (1 - rate) * changes[state]
                made = 0
            rate = min(span / last, discount)
            if made < sweeps or span <= target:
                continue
            log_rate = min(math.log(span) - math.log(last), math.log(discount))
            left = sweep_cost * (math.log(target) - math.log(span)) / log_rate
            if switches or left > min(elimination_cost, budget):
                break
        credit += work
        allowed = min(left, credit if switches else budget)
        if span > target and allowed > elimination_cost:
            switch_rows(i64(0), count, pairs, filled, choices, discount, rank, system)
            rows, spent = _factorise(system, factors, allowed)
            spent += _ENTRY_COST * factors.first[rows] + sweep_cost
            is_exact, credit, work = rows == count, 0.0, work + spent
            elimination_cost = spent if is_exact else 2 * max(allowed, spent * count / rows)
            for state in range(count):
                filled[state], values[state] = choices[state], rewards[choices[state]]
            if is_exact:
                lu_solve(factors, values, Tv)
        elif span > target and not switches:
            budget = 0.0  # neither way would end within it
        rise = -np.inf
        for state in range(count):
            values[state], rise = Tv[state], max(rise, Tv[state] - before[state])
        drift, budget = drift + discount * rise, budget - work


@pasted
def _room(first: Offsets, entries: int) -> MMatrix:
    count = len(first) - 1
    rows = np.empty(count, np.int64), np.empty(entries, np.int32), np.empty(entries)
    return MMatrix(first, rows[0], rows[1], rows[2], np.empty(count), np.empty(count))


@pasted
def _factorise(system: MMatrix, factors: MMatrix, allowed: float) -> tuple[int, float]:
    """The rows that were done and their work. It gives up as soon as it falls behind."""
    count, rows, spent = len(system.leak), i64(0), 0.0
    bits = np.zeros(count, np.uint64), np.zeros(count, np.uint64)
    scratch = np.zeros(count), np.empty(count), np.zeros(count, np.bool_), bits[0], bits[1]
    while rows < count and spent < allowed * (0.1 + rows / count):
        begin = rows
        rows, work = eliminate(system, factors, rows, allowed / 8, *scratch)
        spent += work if rows > begin else allowed  # out of room
    return rows, spent


@subroutine
def _sweep(
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    choices: Indices,
    rate: float,
    changes: Floats,
    spare: Floats,
    values: Floats,
) -> tuple[float, float]:
    """Returns the span of the changes, and that of their gaps from `rate` times the last ones."""
    least, most, under, over = np.inf, -np.inf, np.inf, -np.inf
    for state in range(u64(len(values))):
        spare[state] = values[state]
    for state in range(u64(len(values))):
        pair = u32(choices[state])
        values[state] = value = rewards[pair] + discount * expectation(pairs, pair, spare)
        change = value - spare[state]
        changes[state], gap = change, change - rate * changes[state]
        least, most, under, over = (
            min(least, change),
            max(most, change),
            min(under, gap),
            max(over, gap),
        )
    return most - least, over - under
