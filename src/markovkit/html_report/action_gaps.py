"""Action gaps (Farahmand 2011, "Action-Gap Phenomenon in Reinforcement Learning").

gap(s) = Q(s, best action) - Q(s, next best). Ours come with an error bound, from the bounds on the
values. The report calls them margins.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Integers, Mask
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.planning.solution import NotConverged, Solution


class Status(IntEnum):
    CLEAR = 0
    TIE = 1
    CLOSE = 2  # the gap is within its error
    UNKNOWN = 3  # the bias could not be had
    FORCED = 4
    OVER = 5


class ActionGaps(NamedTuple):
    """For each state. The true gap to `runner_up` is within `error` of `gap`."""

    runner_up: Integers  # the pair of the next best action
    gap: Floats
    error: Floats
    status: Integers
    is_in_gain: Mask  # so it is lost at every step, and not just once


def acts(solution: Solution) -> Mask:
    """The states in which the question is not yet settled."""
    is_over = solution.model.terminal | (solution.policy.horizon == 0)
    for states in solution.objective.stops_at:
        is_over |= solution.model.select(states)
    return ~is_over


def action_gaps(solution: Solution) -> ActionGaps:
    model, chosen, q = solution.model, solution.policy.pair_weights.pairs, QValues.of(solution)
    owners, every = model.pairs.state_of_pair(), np.arange(model.pairs.n_pairs)
    gaps, errors = q.gap(chosen[owners], every)
    is_in_gain = np.zeros(len(gaps), np.bool_)
    if solution.objective.is_per_step:
        gaps, errors, is_in_gain = _gaps_in_bias(solution, owners, gaps, errors)
    # An action that loses once is closer than any that loses at every step.
    candidates = every != chosen[owners]
    first = model.pairs.first_pair[:-1]
    has_one_off = np.logical_or.reduceat(candidates & ~is_in_gain, first)
    candidates &= ~(is_in_gain & has_one_off[owners])
    runner_up = _least(gaps, candidates, first, owners)
    # Any other action whose gap is within its error may be the best, not only the runner-up.
    is_open = np.logical_or.reduceat(candidates & ~(gaps > errors), first)
    gap = gaps[runner_up]
    is_tie = (gap == 0) & solution.converged
    is_over = ~acts(solution)
    error = np.maximum.reduceat(np.where(candidates, errors, 0), first)
    cases = [is_over, np.diff(model.pairs.first_pair) == 1, np.isnan(error), is_tie, is_open]
    statuses = [Status.OVER, Status.FORCED, Status.UNKNOWN, Status.TIE, Status.CLOSE]
    status = np.select(cases, statuses, Status.CLEAR)
    return ActionGaps(runner_up, gap, error, status, is_in_gain[runner_up])


class QValues(NamedTuple):
    """Each pair's value with the sign that makes more better, and a bound on its error."""

    values: Floats
    errors: Floats

    @classmethod
    def of(cls, solution: Solution) -> "QValues":
        pairs, ahead = solution.model.pairs, solution.at(1) if solution.policy.horizon else solution
        with np.errstate(invalid="ignore"):
            error = np.maximum(ahead.upper - ahead.values, ahead.values - ahead.lower)
        error = np.where(ahead.lower == ahead.upper, 0, np.where(np.isnan(error), np.inf, error))
        rounding = (pairs.longest_row() + 8) * ROUNDOFF
        # Leaving out the model's discount only widens the error. The floor avoids 0 * inf.
        discount = max(solution.objective.discount_or(None), 1e-300)
        discount = 1.0 if solution.model.is_timed else discount  # a stay may be very short
        errors = discount * pairs.expect(error + rounding * _sizes(ahead.values))
        if solution._nature is not None:  # which may weigh any state, and sorts and sums its row
            rounding = 4 * (max(pairs.n_states, pairs.longest_row()) + 8) * ROUNDOFF
            errors = np.full(pairs.n_pairs, (error + rounding * _sizes(ahead.values)).max())
        is_gain = solution.objective.is_per_step
        values = pairs.expect(solution.values) if is_gain else solution.pair_values
        values = values * (-1 if solution.minimize else 1)
        return cls(values, errors * (1 + rounding) + 4 * ROUNDOFF * _sizes(values))

    def gap(self, first: Integers, second: Integers) -> tuple[Floats, Floats]:
        """How far some pairs are ahead of others, and a bound on the error of that."""
        ahead, behind = self.values[first], self.values[second]
        gap = np.subtract(ahead, behind, out=np.zeros(len(ahead)), where=ahead != behind)
        return gap, self.errors[first] + self.errors[second]


def _least(numbers: Floats, among: Mask, first: Integers, owners: Indices) -> Integers:
    """Each state's first pair with the least number, or any pair where it has none to offer."""
    least = np.minimum.reduceat(np.where(among, numbers, np.inf), first)
    places = np.where(among & (numbers == least[owners]), np.arange(len(numbers)), len(numbers) - 1)
    return np.minimum.reduceat(places, first)


def _gaps_in_bias(
    solution: Solution, owners: Indices, gaps: Floats, errors: Floats
) -> tuple[Floats, Floats, Mask]:
    """Actions with the same gain are compared by their reward plus the bias after them.

    The bias has no bounds. The residual of its own equations stands in for them.
    """
    try:
        q = solution.pair_values
    except NotConverged:
        return (
            np.where(gaps > errors, gaps, 0),
            np.where(gaps > errors, errors, np.nan),
            gaps > errors,
        )
    chosen, is_in_gain = q[solution.policy.pair_weights.pairs], np.isinf(q)
    residual = np.abs(chosen - solution.bias)[~solution.model.terminal]
    error = 2 * residual.max(initial=0) + 1e-6 * (_sizes(q).max() + np.abs(solution.values).max())
    one_off = ((chosen[owners] - q) * (-1 if solution.minimize else 1)).clip(0)
    return np.where(is_in_gain, gaps, one_off), np.where(is_in_gain, errors, error), is_in_gain


def _sizes(values: Floats) -> Floats:
    return np.where(np.isfinite(values), np.abs(values), 0)
