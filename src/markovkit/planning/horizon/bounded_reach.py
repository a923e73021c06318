"""The probability of reaching a goal within a number of steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from markovkit.bounds.horizon import around_unlimited
from markovkit.bounds.tolerance import SMALLEST_ATOL, Bounds, Check, Tolerance
from markovkit.models.objectives import Objective
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import Options
from markovkit.planning.horizon.driver import FiniteHorizon
from markovkit.planning.query import Query


class BoundedReach(FiniteHorizon):
    """A horizon in which the ends hold the process, and being at the goal finally is worth 1.

    Once the values are near those without a deadline, which `solve_unlimited` gives, the earlier
    steps follow the policy for that question.
    """

    def __init__(
        self,
        query: Query,
        steps: int,
        goal: Mask,
        ends: Mask,
        solve_unlimited: Callable[[Tolerance, Options], Check],
    ) -> None:
        self._goal, self._ends, self._solve_unlimited = goal, ends, solve_unlimited
        self._earlier: Bounds | None = None  # of every step before the latest that was worked out
        held = replace(query, held=ends)
        super().__init__(held, steps, 1.0, query.signed(goal.astype(np.float64)))

    def _objective(self, left: int) -> Objective:
        return replace(self._query.objective, within=left)  # type: ignore[type-var]

    def _tolerance(self) -> Tolerance:
        return Tolerance.of(self._query.options, self._induction.problem.rewards, SMALLEST_ATOL)

    def _is_settled(self) -> bool:
        if super()._is_settled():
            return True
        latest, tolerance = self._induction.latest, self._tolerance()
        before, after, choices = latest.step[:3]
        change = Bounds.between(np.minimum(before, after), np.maximum(before, after), choices)
        if 2 * latest.left < self._steps and tolerance.check(change).converged:
            earlier = around_unlimited(
                self._unlimited, self._bounds(latest.left), min(tolerance.rtol, 1) / 4
            )
            self._earlier = earlier if tolerance.check(earlier).converged else None
        return self._earlier is not None

    @cached_property
    def _unlimited(self) -> Bounds:
        options = self._query.options.by_default()
        options.progress = None
        return self._solve_unlimited(self._tolerance().times(0.1), options).bounds

    def _mixture(self, origin: int, later: int) -> PolicyWeights:
        if self._earlier is not None and self._steps - origin - later > self._induction.latest.left:
            return PolicyWeights.deterministic(self._earlier.choices)
        return super()._mixture(origin, later)

    def _bounds(self, left: int) -> Bounds:
        least, most = possible_chances(self._goal, self._ends, self._query.minimize)
        if self._earlier is not None and left > self._induction.latest.left:
            return self._earlier.within(least, most)
        return super()._bounds(left).within(least, most)


def possible_chances(goal: Mask, ends: Mask, minimize: bool) -> tuple[Floats, Floats]:
    """The least and the most that each state can be worth, in the solvers' sign."""
    least, most = goal.astype(np.float64), (goal | ~ends).astype(np.float64)
    return (0.0 - most, 0.0 - least) if minimize else (least, most)
