"""The steps of backward induction, v(n) = T v(n - 1), with the rounding that they add up."""

from typing import NamedTuple

import numpy as np

from markovkit.bounds.bellman import Backup, Bellman, backup_states
from markovkit.bounds.macqueen import geometric_sum, macqueen_bounds
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Bounds
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, underflow
from markovkit.numerics.jit import i64, kernel
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.policy_weights import PolicyWeights

Terms = tuple[int, float, bool]  # the steps, the discount, and whether in twice the precision


class Stage(NamedTuple):
    """The backup that gives the values with `left` steps to go."""

    left: int
    step: Backup
    inherited: float  # the most that `step.v` errs by
    low: Floats | None = None  # in twice the precision, what `step.Tv` leaves out


class Stepper:
    """Takes backups, and remembers what lets the next one skip pairs. Not thread-safe."""

    def __init__(
        self, whole: Problem, policy: Policy | None, threads: int | None, terms: Terms
    ) -> None:
        self._whole, self._threads = whole, threads
        self._steps, self._discount, self._is_precise = terms
        self.changing_policy: Policy | None = (
            None if policy is None or policy.horizon is None else policy
        )
        self.row_rounding = 0.0  # the worst of any step
        self._use(None if policy is None else policy.pair_weights)

    def _use(self, mixture: PolicyWeights | None) -> None:
        whole, threads = self._whole, self._threads
        self._in_use, self.problem = mixture, whole if mixture is None else whole.under(mixture)
        self._bellman = self.problem.bellman(self._discount, threads)
        self.row_rounding = max(self.row_rounding, self._bellman.row_rounding)

    def after(self, stage: Stage, most: int) -> Stage:
        if self.changing_policy is not None:
            mixture, most = self.changing_policy.at(self._steps - 1 - stage.left).pair_weights, 1
            if self._in_use is None or not mixture.equals(self._in_use):
                self._use(mixture)
        if self._is_precise:
            return self._precisely_after(stage)
        steps = min(most, self._bellman.steps_per_call)
        step = self._bellman.from_step(self._steps - 1 - stage.left).repeat(stage.step.Tv, steps)
        self.row_rounding = max(self.row_rounding, self._bellman.row_rounding)
        error = self._discount * stage.inherited + stage.step.rounding
        error *= self._discount ** (steps - 1)
        error += step.rounding * geometric_sum(self._discount, steps - 1)
        return Stage(stage.left + steps, step, error * (1 + 16 * ROUNDOFF))

    def _precisely_after(self, stage: Stage) -> Stage:
        """Only `rounding` is of the size of one double's, and it is not handed on."""
        pairs, before = self.problem.pairs, DoubleDouble(stage.step.Tv, stage.low)
        gains = self.problem.advantages(before, self._discount)
        assert gains.low is not None
        ranked = np.lexsort((-gains.low, -gains.high, pairs.state_of_pair()))
        choices = ranked[pairs.first_pair[:-1]].astype(np.int32)
        gained = gains.take(choices)
        after = before.plus(gained)
        lost = after.roundings * ROUNDOFF**2 * 4 * after.sizes.max() + gains.cancellation_error()
        rounding = 4 * ROUNDOFF * largest_magnitude(np.append(after.high, gained.high))
        changes = float(gained.high.min()), float(gained.high.max())
        step = Backup(before.high, after.high, choices, *changes, 0, rounding + lost)
        return Stage(stage.left + 1, step, stage.inherited + lost, after.low)


class StackedBellman(Bellman):
    """The backups of a model that changes with the step, whose state t * S + s is s at step t.

    Every stage is kept, which takes less memory than the model does.
    """

    def __init__(self, problem: Problem, discount: float, steps: int, final: Floats) -> None:
        super().__init__(problem.pairs, problem.rewards, discount, 1)
        self.steps, self.done = steps, 0
        self._stages, self._sizes = np.zeros((steps + 1, len(final))), np.zeros(steps + 1)
        self._stages[-1], self._sizes[-1] = final, largest_magnitude(final)
        self._q_bounds = np.full(self.pairs.n_pairs, np.inf)  # so that no pair is skipped

    def extend(self, more: int) -> None:
        end = self.steps - self.done
        model, begin = (self.pairs, self.rewards, self.discount), max(end - more, 0)
        results = self._stages.ravel(), self._sizes, self._choices
        _induct(begin, end, self._stages.shape[1], *model, self._q_bounds, *results)
        self.done = self.steps - begin

    def choices(self, step: int) -> Indices:
        """As pairs of that step alone. They are greedy until the step has been worked out."""
        count = self._stages.shape[1]
        first = int(self.pairs.first_pair[step * count])
        return self._choices[step * count : (step + 1) * count] - first

    def stage(self, left: int) -> Stage:
        """Each later backup is charged the worst rounding of any."""
        step = self.steps - left
        size = float(self._sizes[step + 1])
        inherited = self._rounding(size, size) * geometric_sum(self.discount, left - 1)
        rounding = self._rounding(size, float(self._sizes[step]))
        values = self._stages[step + 1], self._stages[step]
        backup = Backup(*values, self.choices(step), 0.0, 0.0, 0, rounding)
        return Stage(left, backup, inherited * (1 + 16 * ROUNDOFF))


@kernel
def _induct(
    begin: int,
    end: int,
    count: int,
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    q_bounds: Floats,
    values: Floats,
    sizes: Floats,
    choices: Indices,
) -> None:
    """`sizes[t]` becomes that of the largest value from step t on."""
    for step in range(end - 1, begin - 1, -1):
        first, last = i64(step * count), i64((step + 1) * count)
        model, skipping = (pairs, rewards, discount), (q_bounds, np.float64(0))
        ahead, before = values[last:], values[count:]
        result = backup_states(
            first, last, *model, None, None, ahead, before, *skipping, values, choices
        )
        sizes[step] = max(sizes[step + 1], result[2])


def horizon_bounds(
    problem: Problem, stage: Stage, left: int, discount: float, row_rounding: float, sign: int
) -> Bounds:
    """With `left` steps to go. MacQueen's bounds cover any steps beyond those of the stage."""
    step, more = stage.step, left - stage.left
    if left == 0:
        return Bounds(step.Tv.copy(), step.Tv.copy(), step.Tv.copy(), step.choices)
    bounds = macqueen_bounds(problem, step, discount, more, stage.inherited)
    if more or not sign:
        return bounds
    # Nothing was subtracted, so each value has kept its relative accuracy.
    if (share := 1.01 * left * (row_rounding + 6 * ROUNDOFF)) > 0.5:
        return bounds
    error = np.abs(step.Tv) * np.expm1(share)
    error += left * underflow() * (row_rounding / ROUNDOFF)
    # A probability that a policy's mixing let underflow may lead to the largest of the values.
    error += underflow() / ROUNDOFF * (stage.inherited + step.rounding)
    lower, upper = step.Tv - error, step.Tv + error
    return bounds.within(*(lower.clip(min=0), upper) if sign > 0 else (lower, upper.clip(max=0)))


def crude_bounds(whole: Problem, stage: Stage, left: int, discount: float, final: float) -> Bounds:
    """For a policy whose earlier steps were not looked at, and could earn anything."""
    most = whole.rewards.sizes.max() * geometric_sum(discount, left) + final
    widest = np.full(len(stage.step.Tv), 1.001 * most)
    return Bounds(0 * widest, -widest, widest, stage.step.choices)


def common_sign(problem: Problem, final: Floats) -> int:
    """The sign of all rewards and final values, or 0 if they differ."""
    if (rewards := problem.rewards).cancellation_error() or not problem.keeps_signs():
        return 0
    if min(rewards.high.min(), final.min()) >= 0:
        return 1
    return -int(max(rewards.high.max(), final.max()) <= 0)


def around_unlimited(unlimited: Bounds, reached: Bounds, share: float) -> Bounds:
    """Bounds after any further backups of `reached`, optimal or following `unlimited.choices`.

    Let x be the optimum, or those choices' value, without a deadline. It has one sign, so a backup
    leaves `x - share |x| - gap` and `x + share |x| + gap` as they are. A backup also keeps order,
    so what starts between the two stays between them.
    """
    _, low, high, choices = unlimited
    below = high - share * np.abs(high) - reached.lower
    above = reached.upper - (low + share * np.abs(low))
    gap = 1.001 * max(below.max(), above.max(), 0.0) + 4 * underflow()
    share += 16 * ROUNDOFF
    return Bounds.between(
        low - share * np.abs(low) - gap, high + share * np.abs(high) + gap, choices
    )
