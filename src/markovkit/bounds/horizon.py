"""The steps of backward induction, v(n) = T v(n - 1), with the rounding that they add up."""

import math
from typing import Any, NamedTuple

import numpy as np

from markovkit.bounds.bellman import Backup, backup_rounding
from markovkit.bounds.macqueen import geometric_sum, macqueen_bounds
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Bounds
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Indices, frozen, largest_magnitude, paged
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, underflow
from markovkit.numerics.jit import inline, kernel, prefetch_stream, u64
from markovkit.numerics.pairs import Pairs, expectation, outcomes, row_range
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.numerics.rows import row_rounding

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
            if self._in_use is None or not (
                mixture is self._in_use or mixture.equals(self._in_use)
            ):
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


class StackedBellman:
    """The backups of a model that changes with the step, whose state t * S + s is s at step t.

    Each pair is backed up once, so none can be skipped. Every stage is kept, which takes less
    memory than the model does.
    """

    def __init__(self, problem: Problem, discount: float, steps: int, final: Floats) -> None:
        self._model: tuple[Pairs, Floats] = problem.pairs, frozen(problem.rewards.high, np.float64)
        self.discount, self.steps, self.done = discount, steps, 0
        self.row_rounding = row_rounding(problem.pairs.longest_row())
        self._reward_error = problem.rewards.cancellation_error()
        self._stages = paged((steps + 1) * len(final), np.float64, np.zeros).reshape(steps + 1, -1)
        self._sizes = np.zeros(steps + 1)
        self._stages[-1], self._sizes[-1] = final, largest_magnitude(final)
        self.chosen = paged(steps * len(final), np.int32).reshape(steps, len(final))  # in the stack

    def extend(self, more: int) -> None:
        end = self.steps - self.done
        begin = max(end - more, 0)
        results = self._stages[begin : end + 1], self._sizes[begin:]
        _induct(begin, *self._model, self.discount, *results, self.chosen[begin:])
        self.done = self.steps - begin

    def choices(self, step: int) -> Indices:
        """As pairs of that step alone. They are greedy until the step has been worked out."""
        count, chosen = self._stages.shape[1], self.chosen[step : step + 1]
        if step < self.steps - self.done:
            chosen = np.empty_like(chosen)
            _induct(step, *self._model, 0.0, np.zeros((2, count)), np.zeros(2), chosen)
        own: Indices = chosen[0] - int(self._model[0].first_pair[step * count])
        return own

    def stage(self, left: int) -> Stage:
        """Each later backup is charged the worst rounding of any."""
        step = self.steps - left
        size = float(self._sizes[step + 1])
        inherited = self._rounding(size, size) * geometric_sum(self.discount, left - 1)
        rounding = self._rounding(size, float(self._sizes[step]))
        values = self._stages[step + 1], self._stages[step]
        backup = Backup(*values, self.choices(step), 0.0, 0.0, 0, rounding)
        return Stage(left, backup, inherited * (1 + 16 * ROUNDOFF))

    def _rounding(self, size_before: float, size_after: float) -> float:
        return backup_rounding(self.row_rounding, size_before, size_after) + self._reward_error


@kernel
def _induct(
    origin: int,
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    values: Floats,
    sizes: Floats,
    choices: Indices,
) -> None:
    """The results start at step `origin`. `sizes[t]` is that of the largest value from t on."""
    count = values.shape[1]
    for step in range(len(values) - 2, -1, -1):
        ahead, size = values[step + 1], sizes[step + 1]
        first = (origin + step) * count
        # The processor does not foresee the jump back to the rows of the step before.
        back = _first_outcome(pairs, max(first - count, 0)) - _first_outcome(pairs, first)
        for state in range(count):
            own = row_range(pairs.first_pair, first + state)
            best, choice = -np.inf, u64(own.start)
            for pair in own:
                prefetch_stream(
                    pairs.targets, pairs.probabilities, outcomes(pairs, pair).start, back
                )
                value = rewards[pair] + discount * expectation(pairs, pair, ahead)
                if value > best:
                    best, choice = value, pair
            values[step, state], choices[step, state] = best, choice
            size = max(size, abs(best))
        sizes[step] = size


@inline
def _first_outcome(pairs: Pairs, state: int) -> Any:
    return pairs.first_outcome[pairs.row_of_pair[pairs.first_pair[state]]]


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
    least = left * underflow() * (row_rounding / ROUNDOFF)
    # A probability that a policy's mixing let underflow may lead to the largest of the values.
    least += underflow() / ROUNDOFF * (stage.inherited + step.rounding)
    signed = (0.0, np.inf) if sign > 0 else (-np.inf, 0.0)
    _narrow(*bounds[:3], frozen(step.Tv, np.float64), math.expm1(share), least, *signed)
    return bounds


@kernel
def _narrow(
    values: Floats,
    lower: Floats,
    upper: Floats,
    found: Floats,
    share: float,
    least: float,
    floor: float,
    ceiling: float,
) -> None:
    """To a share of the size of what was found, plus the least error, and to a range."""
    for state in range(len(values)):
        error = abs(found[state]) * share + least
        lower[state] = low = max(lower[state], found[state] - error, floor)
        upper[state] = high = min(upper[state], found[state] + error, ceiling)
        values[state] = min(max(values[state], low), high)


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


def steps_to_end(longest: float, chance: float) -> float:
    """After so many steps a process has at most this chance of going on.

    If the steps expected from each state, h, are at most H, then P h = h - 1 <= (1 - 1/H) h. So the
    chance of more than n steps is at most P^n h <= H exp(-n/H).
    """
    longest = max(longest, 1.0)
    return 1.001 * longest * math.log(longest / min(chance, 0.5)) + 1


def short_of_unlimited(unlimited: Bounds, chance: float, last: Bounds | None = None) -> Bounds:
    """Bounds for following `unlimited.choices` until they have at most this chance to earn more.

    No reward may be below 0, and the final values are 0. A deadline then adds nothing, and it takes
    from those choices at most the largest value with that chance. The steps that this takes may
    instead follow the policy of `last`, which is their optimum but for its width.
    """
    values, low, high, choices = unlimited
    lost = chance * high.max() + (0.0 if last is None else (last.upper - last.lower).max())
    return Bounds(values, np.nextafter(low - 1.001 * lost, -np.inf).clip(min=0), high, choices)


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
