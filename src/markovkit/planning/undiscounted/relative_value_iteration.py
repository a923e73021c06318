"""Relative value iteration (White 1963), which needs no graph and keeps a model's structure.

Sweeps are damped against periodicity (Schweitzer 1971), and cheap ones that hold the policy come
between the backups. Odoni's bounds close only where all states share one gain.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import Backup, Bellman
from markovkit.bounds.odoni import odoni_range, uniform_gains
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Bounds, Check, Tolerance
from markovkit.numerics.arrays import Floats, Indices
from markovkit.options import Options, OutOfTime, Progress
from markovkit.planning.discounted.modified_policy_iteration import (
    PartialEvaluation,
    reduction_share,
    sweeps_needed,
)

NAME = "relative value iteration"


class Swept(NamedTuple):
    check: Check
    tied: Indices | None  # if it converged: the pairs that may be as good as the chosen ones


def relative_value_iteration(
    problem: Problem, tolerance: Tolerance, options: Options, patience: float
) -> Swept:
    """It gives way once it expects to need over `patience` more sweeps."""
    options.trace.begin(NAME)
    bellman = problem.bellman(1.0, options.threads)
    step, pace = bellman.first_backup(), _Pace(bellman, options)
    best, (lower, upper), has_closed = step, odoni_range(problem, step), False
    with suppress(OutOfTime):
        while True:
            least, most = odoni_range(problem, step)
            upper = min(upper, most)
            if least >= lower:
                best, lower = step, least
            ends = np.array([lower]), np.array([upper]), best.choices  # one state stands for all
            ratio = tolerance.check(Bounds.between(*ends)).error_ratio
            options.reached = Progress(options.reached.rounds + 1, (upper - lower) / 2)
            wanted = max(0.9 * (upper - lower) / ratio, step.rounding) if ratio else 0.0
            if has_closed := ratio <= 1 and step.span <= 2 * (upper - lower):
                break
            if step.span <= 4 * step.rounding or pace.is_slow(upper - lower, wanted, patience):
                options.trace.give_way(NAME)
                break
            options.check_deadline()
            values = pace.sweep(step, wanted)
            if not len(problem.terminal):
                values -= values[0]
            step = bellman.backup(values)
    check = tolerance.check(uniform_gains(problem, lower, upper, best.choices))
    if not (has_closed and check.converged):
        return Swept(check, None)
    if not problem.pairs.has_choices:
        return Swept(check, step.choices)
    # Values are off by about the span for each sweep that the model takes to forget its start.
    margin = 2 * (step.span + step.rounding) * pace.memory(upper - lower)
    return Swept(check, bellman.near_best(step, margin, best.choices))


class _Pace:
    """Makes the sweeps between backups, and keeps the record of what they gained."""

    def __init__(self, bellman: Bellman, options: Options) -> None:
        self._evaluation = PartialEvaluation(bellman, options.check_deadline, tuning.RVI_LAG)
        self._has_choices, self._sweeps = bellman.pairs.has_choices, 0
        self._history: list[tuple[int, float]] = []  # sweeps so far, and the width of the bounds

    def sweep(self, step: Backup, wanted: float) -> Floats:
        target = max(0.5 * wanted, reduction_share(step, self._has_choices) * step.span)
        most = max(tuning.RVI_ROUND, self._sweeps // 4)
        values, made = self._evaluation.sweep(step, target, most)
        self._sweeps += max(made, 1)
        return values

    def is_slow(self, width: float, wanted: float, patience: float) -> bool:
        """By the rate over the later half of the sweeps."""
        self._history.append((self._sweeps, width))
        if self._sweeps < min(patience, tuning.RVI_LONGEST_TRIAL) * tuning.RVI_TRIAL_SHARE:
            return False
        sweeps, earlier = max(x for x in self._history if 2 * x[0] <= self._sweeps)
        rate = (width / earlier) ** (1 / (self._sweeps - sweeps))
        return not sweeps_needed(rate, width, wanted) <= patience

    def memory(self, width: float) -> float:
        """The sweeps in which the bounds narrowed by a factor of e."""
        first = self._history[0][1] if self._history else width
        return 1 + self._sweeps / max(math.log(first / width), 1) if width else 1.0
