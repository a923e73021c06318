"""First guesses for a large component, whose last states are its exits.

Where steps are free, the errors of a rough evaluation lure the next policy into stays so long that
no iteration can evaluate it. So each step pays a toll, which falls as the values settle.
"""

from typing import NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import Bellman
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Tolerance
from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs
from markovkit.options import Options
from markovkit.planning.convergence import converge
from markovkit.planning.discounted.driver import iterate_bounds
from markovkit.planning.discounted.modified_policy_iteration import PartialEvaluation

_LEAK = 1e-12  # one minus the discount; also the last toll, as a share of the values


class Guess(NamedTuple):
    values: Floats
    choices: Indices
    toll: float = 0.0  # that each step should still pay
    is_settled: bool = False  # whether the values have stopped rising under the least toll


def by_discount(pairs: Pairs, rewards: Floats, residual: float, options: Options) -> Guess:
    """Where every step costs, no long stay is tempting, and a discount next to 1 does."""
    problem, options = Problem(pairs, DoubleDouble(rewards)), options.by_default()
    tolerance = Tolerance(problem.rewards, 0.0, residual / _LEAK)
    bounds = converge(iterate_bounds(problem, 1 - _LEAK, tolerance, options), options).bounds
    options.check_deadline()
    return Guess(bounds.values, bounds.choices)


def by_tolls(pairs: Pairs, rewards: Floats, inside: int, options: Options) -> Guess:
    """Modified policy iteration from the worst exit's value, while the toll falls fast enough.

    The toll is a share of the values' mean rise. States that have not risen get no choice, but -1.
    """
    options.trace.begin(name := "sweeps with a falling toll")
    bellman = Bellman(pairs, DoubleDouble(rewards), 1.0, options.threads)
    evaluation, exits = PartialEvaluation(bellman, options.check_deadline), inside - pairs.n_states
    values = np.append(np.full(inside, worst := rewards[exits:].min()), rewards[exits:])
    highest = goal = idle = 0.0
    while True:
        step = bellman.backup(values)
        rise = float(np.abs(step.Tv - values).mean())
        least = _LEAK * largest_magnitude(values)
        if not rise > 2 * least:
            return Guess(values, step.choices, is_settled=True)
        toll = max(tuning.TOLL_SHARE * rise, least)
        if rise > highest or rise < goal:
            goal, idle = rise / 10, idle * (rise > highest)
        if idle > tuning.TOLL_PATIENCE:
            options.trace.give_way(name)
            return Guess(values, np.where(values > worst, step.choices, np.int32(-1)), toll)
        step.Tv[:inside] -= toll
        step = step._replace(least_change=step.least_change - toll)
        values = evaluation.sweep(step, 0.0, tuning.TOLL_ROUND)[0]
        highest, idle = max(highest, rise), idle + 1
