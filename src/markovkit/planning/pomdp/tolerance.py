"""How near the truth the value at the start must be."""

from typing import NamedTuple

from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.planning.accuracy import SMALLEST_ATOL
from markovkit.planning.pomdp.problem import BeliefProblem
from markovkit.planning.solution import Estimate

DEFAULT_RTOL = 1e-3
HORIZON_RTOL = 1e-9


class Tolerance(NamedTuple):
    rtol: float
    atol: float

    @classmethod
    def of(cls, problem: BeliefProblem, ceilings: Floats) -> "Tolerance":
        """By default `atol` follows the size of the `ceilings` [action, state] and the rewards."""
        rtol, atol = problem.question.settings.rtol, problem.question.settings.atol
        if rtol is None:
            rtol = DEFAULT_RTOL if problem.steps is None else HORIZON_RTOL
        if atol is None:
            best = ceilings.max(axis=0), problem.dynamics.rewards.max(axis=0)
            least = max(4 * problem.rounding.least, SMALLEST_ATOL)
            atol = max(1e-9 * max(map(largest_magnitude, best)), least)
        return cls(min(float(rtol), 1e6), float(atol))

    def between(self, lower: float, upper: float) -> float:
        """The error allowed, wherever between these bounds the truth is."""
        return max(self.atol, self.rtol * max(lower, -upper, 0.0))

    def is_met(self, estimate: Estimate) -> bool:
        value, lower, upper = estimate
        return max(value - lower, upper - value) <= self.between(lower, upper)
