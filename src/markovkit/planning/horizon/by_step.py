"""Backward induction for a model that changes with the step: step t has a backup of its own."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from markovkit.bounds.bellman import Backup
from markovkit.bounds.horizon import (
    StackedBellman,
    Stage,
    Stepper,
    common_sign,
    crude_bounds,
    horizon_bounds,
)
from markovkit.bounds.tolerance import SMALLEST_ATOL, Bounds, Check, Tolerance
from markovkit.checks import checked_steps
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep, not_served
from markovkit.models.model import Model
from markovkit.models.objectives import Horizon, Objective, Reach
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Mask, largest_magnitude
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import OutOfTime, Progress
from markovkit.planning.horizon.bounded_reach import possible_chances
from markovkit.planning.horizon.driver import final_values
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.reachability import goal_and_ends

_WORK_PER_CALL = 4_000_000  # transitions between looks at the clock


def solve_by_step(query: Query, objective: Objective) -> Solution:
    if isinstance(objective, Horizon):
        return _Induction(query, final_values(query, objective)).solve()
    if not isinstance(objective, Reach) or objective.within is None:
        raise not_served(f"{type(objective).__name__} without a limit of steps")
    goal, ends = goal_and_ends(query, objective)
    return _Induction(query, query.signed(goal.astype(np.float64)), (goal, ends)).solve()


class _Induction:
    """With a goal and ends, the ends hold the process and nothing is earned but `final`."""

    def __init__(self, query: Query, final: Floats, reach: tuple[Mask, Mask] | None = None) -> None:
        model = query.model
        assert isinstance(model, ByStep)
        self._query, self._model, self._final, self._reach = query, model, final, reach
        self._steps = steps = query.objective.step_limit or 0
        self._discount = query.objective.discount_or(model.discount)
        model.require(steps)
        self._whole = problem = self._asked_of(model.stack, None).whole
        self._stages: list[Stage] = []  # where the steps are taken one by one, from the last
        self._row_rounding, self._is_precise = 0.0, False
        if not query.is_linear:
            return
        if query.policy is not None and steps:
            problem = problem.under(query.policy.stacked(steps))
        elif model.origin:
            first_pair = problem.pairs.first_pair[model.origin * len(final) :]
            kept = np.arange(first_pair[0], first_pair[-1])
            pairs = problem.pairs.select(kept, first_pair - first_pair[0])
            problem = replace(problem, pairs=pairs, rewards=problem.rewards.take(kept))
        self._bellman = StackedBellman(problem, self._discount, steps, final)

    def solve(self) -> Solution:
        self._query.options.trace.begin("backward induction")
        with suppress(OutOfTime):
            if not self._query.is_linear:
                self._one_by_one(self._stages, is_precise=False)
            elif not self._stacked().converged:  # rounding has added up to too much
                self._stages, self._is_precise = self._one_by_one([], is_precise=True), True
        return self._solution(0, 0)

    def _stacked(self) -> Check:
        bellman, options = self._bellman, self._query.options
        work, self._row_rounding = self._model.pairs.work(), bellman.row_rounding
        while bellman.done < self._steps:
            options.check_deadline()
            bellman.extend(_WORK_PER_CALL // (work + self._model.pairs.n_pairs) + 1)
            options.reached = Progress(bellman.done, fraction=bellman.done / self._steps)
        return self._check(0)

    def _one_by_one(self, stages: list[Stage], *, is_precise: bool) -> list[Stage]:
        stages.append(self._last)
        for step in reversed(range(self._steps)):
            self._query.options.check_deadline()
            query = self._asked_at(step)
            stepper = Stepper(query.whole, query.policy, 1, (1, self._discount, is_precise))
            stages.append(stepper.after(stages[-1]._replace(left=0), 1)._replace(left=len(stages)))
            self._row_rounding = max(self._row_rounding, stepper.row_rounding)
        return stages

    def _stage(self, left: int) -> tuple[Stage, bool]:
        """With so many steps left, and whether it has been worked out."""
        if not self._stages:
            return self._bellman.stage(left), left <= self._bellman.done
        if left < len(self._stages):
            return self._stages[left], True
        choices = self._model.at(self._steps - left).pairs.first_pair[:-1].astype(np.int32)
        return Stage(left, self._last.step._replace(choices=choices), 0.0), False

    def _asked_of(self, model: Model, policy: Policy | None) -> Query:
        query = replace(self._query, model=model, policy=policy)
        if self._reach is None:
            return query
        nothing = DoubleDouble(np.zeros(model.pairs.n_pairs))
        return replace(query, reward_override=nothing, held=self._reach[1])

    def _asked_at(self, step: int) -> Query:
        policy = self._query.policy
        query = self._asked_of(self._model.at(step), None if policy is None else policy.at(step))
        return replace(query, first_step=step)

    @cached_property
    def _last(self) -> Stage:
        choices = self._model.since(self._steps).pairs.first_pair[:-1].astype(np.int32)
        return Stage(0, Backup(self._final, self._final, choices, 0.0, 0.0, 0, 0.0), 0.0)

    @cached_property
    def _sign(self) -> int:
        return common_sign(self._whole, self._final)

    def _check(self, step: int) -> Check:
        left, final, options = self._steps - step, self._final, self._query.options
        if not left:
            return Check(Bounds(final, final, final, self._last.step.choices), 0.0, 0.0)
        problem, scale = self._asked_at(step).problem(), largest_magnitude(final)
        stage, is_done = self._stage(left)
        if not is_done:
            bounds = crude_bounds(self._whole, stage, left, self._discount, scale)
        else:
            terms = self._discount, self._row_rounding, self._sign
            bounds = horizon_bounds(problem, stage, left, *terms)
        if self._reach is not None:
            bounds = bounds.within(*possible_chances(*self._reach, self._query.minimize))
        if self._is_precise:  # values may cancel to 0, and then only later ones give a scale
            scale = self._largest_value
        atol = None if self._reach is None else SMALLEST_ATOL
        tolerance = Tolerance.of(options, problem.rewards, atol)._replace(other_scale=scale)
        return tolerance.check(bounds)

    @cached_property
    def _largest_value(self) -> float:
        return max(largest_magnitude(stage.step.Tv) for stage in self._stages)

    def _solution(self, origin: int, later: int) -> Solution:
        """What `at(later)` gives, of the solution that starts at step `origin`."""
        step = origin + checked_steps(later, "The step")
        if (left := self._steps - step) < 0:
            raise ModelError(f"The steps run from 0 to {self._steps - origin}, not to {later}.")
        model, objective = self._model.since(step), self._query.objective
        idle = PolicyWeights.deterministic(model.pairs.first_pair[:-1])
        first = self._mixture(step, 0) if left else idle
        limit = {"steps" if self._reach is None else "within": left}
        return replace(self._query, model=model).solution(
            self._check(step),
            partial(self._pair_values, step),
            objective=replace(objective, **limit),  # type: ignore[type-var]
            policy=Policy.from_steps(model, left, first, partial(self._mixture, step)),
            _later=partial(self._solution, step),
            _nature=partial(self._nature, step) if self._query.uncertainty else None,
        )

    def _mixture(self, origin: int, later: int) -> PolicyWeights:
        step = origin + later
        if self._query.policy is not None:
            return self._query.policy._weights_at(step)
        if self._stages:
            backup = self._stage(self._steps - step)[0].step
            return backup.mixture or PolicyWeights.deterministic(backup.choices)
        return PolicyWeights.deterministic(self._bellman.choices(step))

    def _pair_values(self, step: int, solution: Solution) -> Floats:
        if step == self._steps:
            return self._query.signed(self._final)[solution.model.pairs.state_of_pair()]
        return self._asked_at(step).pair_values(self._discount, None, solution.at(1))

    def _nature(self, step: int, solution: Solution) -> Model:
        query = replace(self._asked_of(self._model._item(step), None), first_step=step)
        return query.picked(self._discount, solution.at(min(self._steps - step, 1)))
