"""MacQueen-Porteus bounds (MacQueen 1966, A modified dynamic programming method).

With d = Tv - v:   Tv + g/(1-g) min d  <=  v*  <=  Tv + g/(1-g) max d,   and likewise for the value
of the greedy policy. This holds for any v, so no heuristic that proposes one can make it false.
Ours are widened by the rounding of that backup, and also serve a finite number of further backups.
"""

import math

import numpy as np

from markovkit.bounds.bellman import Backup
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Bounds
from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.jit import kernel


def geometric_sum(discount: float, terms: float) -> float:
    """1 + discount + discount^2 + ..., right to a few roundings."""
    if discount == 1 or terms == 0:
        return terms
    return -math.expm1(terms * math.log(discount)) / (1 - discount) if discount else 1.0


def macqueen_bounds(
    problem: Problem, step: Backup, discount: float, more: float = math.inf, error: float = 0.0
) -> Bounds:
    """Bounds after `more` further backups, if `step.v` is itself off by up to `error`."""
    if not (step.rounding + error < math.inf):
        unknown = np.full(len(step.Tv), np.inf)
        return Bounds(np.zeros_like(unknown), -unknown, unknown, step.choices)
    Tv, (guess, down, up) = step.Tv, _shifts(problem, step, discount, more, error)
    return with_exact_ends(problem, Bounds(Tv + guess, Tv + down, Tv + up, step.choices))


def at_extremes(
    problem: Problem, step: Backup, discount: float, more: float = math.inf, error: float = 0.0
) -> Bounds:
    """What `macqueen_bounds` gives the two states whose values are least and greatest in size.

    All states' bounds are equally wide, so these two tell how far from enough they are.
    """
    shifts = _shifts(problem, step, discount, more, error)
    own = problem.comm.own(len(step.Tv))
    states = _extremes(own.start, own.stop, step.Tv, shifts[0], problem.terminal)
    found = [(step.Tv[state], step.choices[state]) for state in states if state < own.stop]
    after, choices = zip(*problem.comm.gather(found), strict=True)
    values, lower, upper = np.add.outer(shifts, after)
    return Bounds(values, lower, upper, np.array(choices))


def _shifts(
    problem: Problem, step: Backup, discount: float, more: float, error: float
) -> tuple[float, float, float]:
    """From `step.Tv` to the best guess, the lower bound and the upper."""
    least, most = step.least_change, step.most_change
    if len(problem.terminal):  # they lead to a sink, whose value never changes
        least, most = min(least, 0.0), max(most, 0.0)
    weight = discount * geometric_sum(discount, more)
    inherited = error * discount ** (more + 1)
    margin = (1 + weight) * step.rounding + inherited
    margin += 16 * ROUNDOFF * (weight * max(most, -least) + margin)  # for the sums made here
    # Without a shift, a value that is exactly right, such as a trap's 0, stays so.
    shift = 0.0 if least <= 0 <= most else weight * (least + most) / 2
    return shift, weight * least - margin, weight * most + margin


@kernel
def _extremes(
    begin: int, end: int, values: Floats, shift: float, terminal: Indices
) -> tuple[int, int]:
    """The least leaves out the terminal states, whose values are exact."""
    least, greatest, at_least, at_greatest, passed = np.inf, 0.0, begin, begin, 0
    for state in range(begin, end):
        size = abs(values[state] + shift)
        if size > greatest:
            greatest, at_greatest = size, state
        if size < least:
            while passed < len(terminal) and terminal[passed] < state:
                passed += 1
            if passed == len(terminal) or terminal[passed] != state:
                least, at_least = size, state
    return at_least, at_greatest


def with_exact_ends(problem: Problem, bounds: Bounds) -> Bounds:
    """A terminal state is worth its own reward."""
    if len(problem.terminal):
        ends = problem.terminal.astype(np.intp)
        own = problem.rewards.take(problem.pairs.first_pair[ends])
        amounts = own.high
        if own.abs_sum is not None or own.low is not None:
            is_exact = (own.sizes == np.abs(amounts)) & (own.low is None or own.low == 0)
            ends, amounts = ends[is_exact], amounts[is_exact]
        bounds.values[ends] = bounds.lower[ends] = bounds.upper[ends] = amounts
    return bounds
