"""A fixed number of steps: backward induction, stopped early once the values change alike."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from markovkit.bounds.horizon import (
    common_sign,
    crude_bounds,
    horizon_bounds,
    short_of_unlimited,
    steps_to_end,
)
from markovkit.bounds.macqueen import at_extremes
from markovkit.bounds.rational import induct_exactly
from markovkit.bounds.tolerance import Bounds, Tolerance
from markovkit.checks import checked_steps
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.objectives import Horizon, Objective, Total
from markovkit.models.policy import Policy
from markovkit.models.rewards import LARGEST_REWARD
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import OutOfTime, Progress
from markovkit.planning.horizon.backward_induction import BackwardInduction
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.total_reward import solve_total

_WORTH_STOPPING_EARLY = 50_000_000  # transitions still to read
_STEP_OVERHEAD = 100  # in transitions
_MOST_PRECISE_STEPS = 1_000_000
_LONG_HORIZON = 20_000  # steps, beside which solving without a deadline costs little
_CHANCE_TO_GO_ON = 1e-13  # far below what the default accuracy can tell
_FIRST_STEPS = 64  # within which a model that mixes fast is settled anyway


def solve_horizon(query: Query, objective: Horizon) -> Solution:
    """Where rounding adds up to too much, the steps are taken again more precisely."""
    discount = objective.discount_or(query.model.discount)
    steps = objective.step_limit or 0
    terms = query, steps, discount, final_values(query, objective)
    solution = (_EndingHorizon if _may_end(*terms) else FiniteHorizon)(*terms).solve()
    is_final = query.options.is_late or steps > _MOST_PRECISE_STEPS or not query.is_linear
    if solution.converged or is_final:
        return solution
    precise = FiniteHorizon(*terms, is_precise=True).solve()
    return precise if precise.converged else solution


def final_values(query: Query, objective: Horizon) -> Floats:
    """What each state is worth when the steps are over, in the solvers' sign."""
    model = query.model
    if objective.final is None:
        return np.zeros(len(model.states))
    remedy = f"Give a number within +-{LARGEST_REWARD:g}."
    final = query.given_values(objective.final, "final=", remedy)
    ended = model.terminal & (final != 0)
    if isinstance(objective.final, Mapping) and ended.any():
        raise ModelError(
            f"final= names {query.naming(ended)}, where the process has already ended. "
            "Pay a terminal state through the reward for entering it."
        )
    return np.where(model.terminal, 0.0, final)


class FiniteHorizon:
    """Backward induction, which may stop early.

    Once all values change alike from step to step, the earlier steps repeat the same choices and
    their bounds are those of MacQueen. That also serves when time runs out.
    """

    def __init__(
        self, query: Query, steps: int, discount: float, final: Floats, is_precise: bool = False
    ) -> None:
        self._query, self._steps, self._discount, self._final = query, steps, discount, final
        self._final_size, self._is_precise = largest_magnitude(final), is_precise
        if query.policy is not None and steps:
            query.policy.at(steps - 1)  # refuses a policy that ends too soon
        self._induction = BackwardInduction(query, steps, discount, final, is_precise)
        is_stationary = self._induction.problem.is_stationary(discount)
        self._repeats = is_stationary and self._induction.changing_policy is None

    def solve(self) -> Solution:
        induction, options, next_look = self._induction, self._query.options, 1
        options.trace.begin("backward induction")
        transitions = sum(options.comm.gather([induction.problem.pairs.work()]))
        with suppress(OutOfTime):
            while induction.latest.left < self._steps:
                induction.extend()
                done = induction.latest.left
                options.reached = Progress(done, fraction=done / self._steps)
                work = (self._steps - done) * (transitions + _STEP_OVERHEAD)
                if done >= next_look and work > _WORTH_STOPPING_EARLY:
                    next_look = done + 1 + done // 8
                    if self._repeats and self._is_settled():
                        break
                options.check_deadline()
        induction.finish()
        return self._solution(0, 0)

    def _is_settled(self) -> bool:
        stage, problem = self._induction.latest, self._induction.problem
        rest = self._discount, self._steps - stage.left, stage.inherited
        return self._tolerance().check(at_extremes(problem, stage.step, *rest)).error_ratio < 0.1

    def _solution(self, origin: int, later: int) -> Solution:
        """What `at(later)` gives, of the solution that starts at step `origin`."""
        step = origin + checked_steps(later, "The step")
        if (left := self._steps - step) < 0:
            raise ModelError(f"The steps run from 0 to {self._steps - origin}, not to {later}.")
        model, policy = self._query.model, self._query.policy
        if policy is None or policy.horizon is not None:
            idle = PolicyWeights.deterministic(model.pairs.first_pair[:-1])
            first = self._mixture(step, 0) if left else idle
            policy = Policy.from_steps(model, left, first, partial(self._mixture, step))
        return self._query.solution(
            self._tolerance().check(self._bounds(left)),
            partial(self._pair_values, left),
            objective=self._objective(left),
            policy=policy,
            _later=partial(self._solution, step),
            _nature=partial(self._nature, left) if self._query.uncertainty else None,
        )

    def _mixture(self, origin: int, later: int) -> PolicyWeights:
        if self._induction.changing_policy is not None:
            return self._induction.changing_policy.at(origin + later).pair_weights
        step = self._induction.stage(self._steps - origin - later).step
        return step.mixture or PolicyWeights.deterministic(step.choices)

    def _pair_values(self, left: int, solution: Solution) -> Floats:
        self._query.model._require_all_rows()
        if left == 0:
            return self._query.signed(self._final)[self._query.model.pairs.state_of_pair()]
        stage = self._induction.stage(left)
        if stage.left == left and not self._is_precise:  # which spares the next step's bounds
            later = replace(solution, values=self._query.signed(stage.step.v))
        else:
            later = solution.at(1)
        return self._query.pair_values(self._discount, None, later, self._steps - left)

    def _nature(self, left: int, solution: Solution) -> Model:
        return self._query.picked(self._discount, solution.at(min(left, 1)))

    def _objective(self, left: int) -> Objective:
        return replace(self._query.objective, steps=left)  # type: ignore[type-var]

    def _tolerance(self) -> Tolerance:
        tolerance = Tolerance.of(self._query.options, self._induction.problem.rewards)
        return tolerance._replace(other_scale=self._final_size)

    def _bounds(self, left: int) -> Bounds:
        induction, whole = self._induction, self._query.whole
        stage = induction.stage(left)
        if left > stage.left and not self._repeats:
            return crude_bounds(whole, stage, left, self._discount, self._final_size)
        terms = self._discount, induction.row_rounding, self._sign
        bounds = horizon_bounds(induction.problem, stage, left, *terms)
        if not self._is_precise or self._tolerance().check(bounds).converged:
            return bounds
        return self._exactly(left, bounds)

    def _exactly(self, left: int, bounds: Bounds) -> Bounds:
        """For values that cancel to less than twice the precision can tell from 0."""
        query, steps = self._query, reversed(range(self._steps - left, self._steps))
        given = query.policy
        rules = (
            self._mixture(0, at) if given is None else given.at(at).pair_weights for at in steps
        )
        terms = self._discount, self._final, rules, given is None
        exact = induct_exactly(query.whole, *terms, query.options)
        return bounds if exact is None else Bounds.between(*exact, bounds.choices)

    @cached_property
    def _sign(self) -> int:
        return common_sign(self._query.whole, self._final)


def _may_end(query: Query, steps: int, discount: float, final: Floats) -> bool:
    is_plain = query.is_linear and query.options.comm.is_serial and query.options.method is None
    return is_plain and steps >= _LONG_HORIZON and discount == 1 and not final.any()


class _EndingHorizon(FiniteHorizon):
    """Where only gains are made, and they all but surely end in time, the horizon is as `Total`.

    The earlier steps then follow its policy. The last `_near` steps, in which the deadline tells,
    are worked out only when asked for.
    """

    _near = 0
    _has_looked = False
    _unlimited: Bounds

    def _is_settled(self) -> bool:
        if super()._is_settled():
            return True
        if not self._has_looked and self._induction.latest.left >= _FIRST_STEPS:
            self._has_looked = True
            if self._sign > 0:
                self._look_ahead()
                self._query.options.trace.begin("backward induction")
        return self._near > 0

    def _look_ahead(self) -> None:
        query = self._query
        options = query.options.by_default()
        options.progress = None
        asked = replace(query, objective=Total(), options=options)
        total = solve_total(asked, Total())
        low, high = np.sort([query.signed(total.lower), query.signed(total.upper)], axis=0)
        if not (total.converged and 0 < high.max() < math.inf):
            return
        choices = self._induction.latest.step.choices
        choices = total.policy.pair_weights.pairs if query.policy is None else choices
        self._unlimited = Bounds(query.signed(total.values), low, high, choices)
        options.rtol, options.atol = 0.1, None
        may_earn = query.signed(1.0 * (high > 0))[query.model.pairs.state_of_pair()]
        asked = replace(asked, policy=total.policy, reward_override=DoubleDouble(may_earn))
        stays = solve_total(asked, Total())
        longest = largest_magnitude(np.append(stays.lower, stays.upper))
        near = steps_to_end(longest, _CHANCE_TO_GO_ON)
        bounds = short_of_unlimited(self._unlimited, _CHANCE_TO_GO_ON)
        if 2 * near < self._steps and self._tolerance().check(bounds).converged:
            self._near = int(near)

    @cached_property
    def _last_steps(self) -> FiniteHorizon:
        options = replace(self._query.options, seconds=None, progress=None)
        last = FiniteHorizon(replace(self._query, options=options), self._near, 1.0, self._final)
        last.solve()
        return last

    def _mixture(self, origin: int, later: int) -> PolicyWeights:
        if not self._near:
            return super()._mixture(origin, later)
        if (left := self._steps - origin - later) > self._near:
            return PolicyWeights.deterministic(self._unlimited.choices)
        return self._last_steps._mixture(0, self._near - left)

    def _bounds(self, left: int) -> Bounds:
        if not self._near:
            return super()._bounds(left)
        if left <= self._near:
            return self._last_steps._bounds(left)
        last = None if left >= 2 * self._near else self._last_steps._bounds(self._near)
        return short_of_unlimited(self._unlimited, _CHANCE_TO_GO_ON, last)
