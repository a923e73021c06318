"""The sum of a fixed number of rewards, by backward induction."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.objectives import Horizon, Objective, checked_steps
from markovkit.models.policy import Policy
from markovkit.models.rewards import LARGEST_REWARD
from markovkit.models.selection import number_per_state
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.numerics.bellman import Backup, Bellman
from markovkit.numerics.mixtures import Mixture
from markovkit.planning.accuracy import Accuracy, Bounds, Verdict
from markovkit.planning.certificate import extrapolate, geometric_sum
from markovkit.planning.induction import Induction
from markovkit.planning.question import Question
from markovkit.planning.settings import OutOfTime, Progress
from markovkit.planning.solution import Solution

_WORTH_STOPPING_EARLY = 50_000_000  # transitions still to read


def solve(question: Question, objective: Horizon) -> Solution:
    discount = next(g for g in (objective.discount, question.model.discount, 1.0) if g is not None)
    return Plan(question, objective.steps, discount, _final_values(question, objective)).solve()


class Plan:
    """The values and choices at every step of a horizon.

    Once all values change alike from step to step, the earlier steps repeat the same choices and
    their bounds follow from the certificate. That also serves when time runs out.
    """

    def __init__(self, question: Question, steps: int, discount: float, final: Floats) -> None:
        self._question, self._steps, self._discount = question, steps, discount
        policy = question.policy
        self._changing = policy if policy is not None and policy.horizon is not None else None
        if self._changing is not None and steps:
            self._changing.at(steps - 1)  # refuses a policy that ends too soon
        self._use(None if policy is None else policy.mixture)
        choices = self._problem.pairs.first_pair[:-1].astype(np.int32)
        self._induction = Induction(self._advance, discount, final, choices)
        self._final_stake = largest_magnitude(final)

    def solve(self) -> Solution:
        settings, next_look = self._question.settings, 1
        with suppress(OutOfTime):
            while self._induction.latest.left < self._steps:
                self._induction.extend(self._steps)
                done = self._induction.latest.left
                settings.reached = Progress(done, fraction=done / self._steps)
                work = (self._steps - done) * (len(self._problem.pairs.targets) + 100)
                if done >= next_look and work > _WORTH_STOPPING_EARLY and self._changing is None:
                    next_look = done + 1 + done // 8
                    if self._verdict(self._steps).excess < 0.1:
                        break
                settings.pulse()
        return self.solution(0)

    def solution(self, step: int) -> Solution:
        left = self._steps - checked_steps(step, "The step")
        if left < 0:
            raise ModelError(f"The steps run from 0 to {self._steps}, so there is no step {step}.")
        question, verdict = self._question, self._verdict(left)
        policy = question.policy
        if policy is None or self._changing is not None:
            first = self._mixture(step, 0) if left else Mixture.deterministic(self._any_choices())
            policy = Policy.from_steps(question.model, left, first, partial(self._mixture, step))
        return question.solution(
            verdict,
            partial(self._pair_values, left),
            objective=self._objective(left),
            policy=policy,
            _later=partial(self._later, step),
        )

    def _later(self, origin: int, step: int) -> Solution:
        return self.solution(origin + checked_steps(step, "The step"))

    def _any_choices(self) -> np.ndarray:
        return self._question.model.pairs.first_pair[:-1]

    def _mixture(self, origin: int, step: int) -> Mixture:
        if self._changing is not None:
            return self._changing.at(origin + step).mixture
        left = min(self._steps - origin - step, self._induction.latest.left)
        return Mixture.deterministic(self._induction.stage(left).step.choices)

    def _pair_values(self, left: int) -> Floats:
        if left == 0:
            final = self._question.signed(self._bounds(0).values)
            return final[self._question.model.pairs.state_of_pair()]
        return self._question.pair_values(self._bounds(left - 1).values, self._discount)

    def _verdict(self, left: int) -> Verdict:
        return self._accuracy().judge(self._bounds(left))

    def _objective(self, left: int) -> Objective:
        return replace(self._question.objective, steps=left)  # type: ignore[type-var]

    def _accuracy(self) -> Accuracy:
        return Accuracy.of(self._question.settings, self._problem.rewards)

    def _bounds(self, left: int) -> Bounds:
        stage = self._induction.stage(min(left, self._induction.latest.left))
        step, more = stage.step, left - stage.left
        if left == 0:
            return Bounds(step.after.copy(), step.after.copy(), step.after.copy(), step.choices)
        if more and self._changing is not None:  # its earlier steps could earn anything
            stake = self._question.whole.rewards.sizes.max() * geometric_sum(self._discount, left)
            widest = np.full(len(step.after), 1.001 * (stake + self._final_stake))
            return Bounds(0 * widest, -widest, widest, step.choices)
        return extrapolate(self._problem, step, self._discount, more, stage.inherited)

    def _use(self, mixture: Mixture | None) -> None:
        whole, threads = self._question.whole, self._question.settings.threads
        self._in_use, self._problem = mixture, whole if mixture is None else whole.under(mixture)
        self._bellman = Bellman(self._problem.pairs, self._problem.rewards, self._discount, threads)

    def _advance(self, values: Floats, left: int, most: int) -> tuple[int, Backup]:
        if self._changing is None:
            steps = min(most, self._bellman.steps_per_call)
            return steps, self._bellman.repeat(values, steps)
        mixture = self._changing.at(self._steps - 1 - left).mixture
        if self._in_use is None or not mixture.equals(self._in_use):
            self._use(mixture)
        return 1, self._bellman.backup(values)


def _final_values(question: Question, objective: Horizon) -> Floats:
    model = question.model
    if objective.final is None:
        return np.zeros(len(model.states))
    final = number_per_state(objective.final, model.states, "final=")
    if len(bad := np.flatnonzero(~(np.abs(final) <= LARGEST_REWARD))):
        raise ModelError(
            f"final= gives state {model.states[bad[0]]!r} the value {final[bad[0]]}. "
            f"Give a number within +-{LARGEST_REWARD:g}."
        )
    if isinstance(objective.final, Mapping) and len(
        ended := np.flatnonzero(final * model.terminal)
    ):
        raise ModelError(
            f"final= names {model.states.listing(ended)}, where the process has already ended. "
            "Pay a terminal state through the reward for entering it."
        )
    return question.signed(np.where(model.terminal, 0.0, final))
