"""One run: its length, its stages and checkpoints, and the learner that it drives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from time import monotonic
from typing import Any

import numpy as np

from markovkit.checks import checked_number
from markovkit.errors import ModelError
from markovkit.learning.estimates import DIVERGED, ends_diverged, refresh_all
from markovkit.learning.learner import Learner
from markovkit.learning.loops import compiled, run_on_model, step_on_env
from markovkit.learning.results import Checkpoint, Learned
from markovkit.learning.state import LearnerState, find_greedy
from markovkit.learning.tasks import Task
from markovkit.learning.unlisted import LinearAgent, UnlistedTask
from markovkit.models.build.coerce import as_floats
from markovkit.models.policy import Policy
from markovkit.numerics.dispatch import foresee
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.numerics.read_only import read_only
from markovkit.simulation.process import check_memory

_WORK_OF_A_STEP = 2_500  # for the interpreter, at the least
_STAGES = 200  # within each, a schedule stands still
_SECONDS_PER_CHUNK = 0.05
_MOST_PAIRS_PER_CHUNK = 1_000_000


@dataclass(frozen=True)
class Plan:
    steps: int  # with `episodes`, only a limit
    episodes: int | None
    episode_steps: int
    checkpoints: int
    logged: int  # the most episodes that get a record

    def remembered(self, learner: Learner) -> int:
        """The steps that must be at hand at once."""
        wanted = self.steps if learner.remembers == "episode" else learner.lookahead
        return min(wanted, self.steps, self.episode_steps)


class Training(ABC):
    """The books are kept in `agent`, whoever does the learning."""

    advance: Callable[[int, int], Any]  # as `Task.runner` gives it
    stages = 1

    def __init__(self, task: Task, plan: Plan, agent: LearnerState) -> None:
        self.task, self.plan, self.agent = task, plan, agent
        agent.run["discount"] = task.discount
        agent.run["last_step"], agent.run["episode_steps"] = plan.steps, plan.episode_steps

    def run(self, on_progress: Callable[[int], None]) -> Learned:
        """`on_progress` is told the steps so far many times a second, and may raise."""
        plan, run, checkpoints, chunk = self.plan, self.agent.run[0], [], 1
        # A quick chunk may be followed by a slow one, as when an episode is replayed.
        longest = max(1, _MOST_PAIRS_PER_CHUNK // int(np.diff(self.agent.first_pair).max()))
        length, unit = (plan.episodes, "episodes") if plan.episodes else (plan.steps, "steps")
        stages, marks = _cuts(length, self.stages), _cuts(length, plan.checkpoints)
        for taken, end in pairwise(sorted(stages | marks)):
            if taken in stages:
                done = max(taken / length, run["steps"] / plan.steps)
                expected = max(length, run["steps"] / done) if plan.episodes and done else length
                self.set_schedules(float(done), float(expected) / len(self.agent.q))
            if plan.episodes:
                run["until_episode"] = end
            while (run[unit] < end and run["steps"] < plan.steps) or run["replays"]:
                began = monotonic()
                self.advance(plan.steps if plan.episodes else end, chunk)
                is_quick = monotonic() - began < _SECONDS_PER_CHUNK
                chunk = min(2 * chunk, longest) if is_quick else max(chunk // 2, 1)
                self.check()
                on_progress(int(run["steps"]))
            is_last = end == length or run["steps"] == plan.steps
            if end in marks or is_last:
                counts = int(run["steps"]), int(run["episodes"])
                returns = self.task.sign * float(run["returns"])
                checkpoints.append(Checkpoint(*counts, returns, self.snapshot(is_last)))
            if is_last:
                break
        has_log = run["episodes"] <= len(self.agent.log)
        return self.result(
            _task=self.task.for_result(),
            _checkpoints=tuple(checkpoints),
            _log=self.agent.log[: run["episodes"]].copy() if has_log else None,
            _visits=self.agent.visits.astype(np.int64) if self.task.lists_states else None,
        )

    def set_schedules(self, done: float, budget: float) -> None:  # noqa: B027
        """As in `Learner.settings_at`."""

    def check(self) -> None:  # noqa: B027
        """Raise if the run has gone wrong."""

    @abstractmethod
    def snapshot(self, is_last: bool) -> Any:
        """What a `Checkpoint` has found."""

    @abstractmethod
    def result(self, **books: Any) -> Learned: ...


def _cuts(length: int, parts: int) -> set[int]:
    parts = min(parts, length)
    return {length * part // parts for part in range(parts + 1)}


class LearnerTraining(Training):
    def __init__(self, task: Task, plan: Plan, learner: Learner, initial: Any, key: int) -> None:
        episode = plan.remembered(learner)
        outcomes = min(plan.steps, task.most_outcomes()) if learner.remembers == "outcomes" else 0
        what = f"What {type(learner).__name__} remembers"
        check_memory(32 * (episode + outcomes), what, "Take fewer steps.")
        width = 1 if learner.learns == "values" else 1 + len(task.model.actions)
        sizes = {"outcomes": outcomes, "episode": episode, "log": plan.logged}
        agent = LearnerState.blank(task.model.pairs, task.features(width), **sizes)
        super().__init__(task, plan, agent)
        self.learner, self.stages = learner, 1 if learner.is_steady else _STAGES
        agent.run["stream"], agent.run["width"] = key, width
        agent.run["has_actor"] = learner.learns == "preferences"
        if initial is not None:
            self._start_from(initial)
        learner.initialize(agent)
        if task.policy is not None:
            agent.action_probs[task.policy.pair_weights.pairs] = task.policy.pair_weights.weights
        work = _WORK_OF_A_STEP * min(plan.steps, plan.episodes or plan.steps)
        for loop in (run_on_model, step_on_env):
            foresee(compiled(loop, learner.chosen_rule), work)
        self.advance = task.runner(agent, learner.chosen_rule, key)

    def _start_from(self, initial: Any) -> None:
        agent, sign = self.agent, self.task.sign
        if agent.features is None or np.ndim(initial) == 0:
            value = sign * checked_number(initial, "initial= (--initial)")
            agent.q[:] = agent.values[:] = agent.run["initial"] = value
            return
        weights, given = self._weights(), as_floats(initial, "initial=")
        shapes = (len(weights),), (len(weights), weights.shape[1] - 1)
        if (
            given.shape not in shapes[: 1 + (self.learner.learns == "q")]
            or not np.isfinite(given).all()
        ):
            raise ModelError(
                f"initial= has the shape {given.shape}. Give a number, or a finite weight for each "
                f"of the {len(weights):,} features."
            )
        columns = slice(1, None) if self.learner.learns == "q" else slice(1)
        weights[:, columns] = sign * given.reshape(len(weights), -1)
        agent.run["first_size"] = np.linalg.norm(given)

    def _weights(self) -> Any:
        assert self.agent.features is not None
        return self.agent.features.weights.reshape(-1, self.agent.run[0]["width"])

    def set_schedules(self, done: float, budget: float) -> None:
        for name, setting in self.learner.settings_at(done, budget).items():
            self.agent.run[name] = setting

    def check(self) -> None:
        if self.agent.run[0]["excess"] > 1:
            raise self._diverged()

    def _diverged(self) -> ModelError:
        return ModelError(
            f"The weights diverged: within {self.agent.run[0]['steps']:,} steps, estimates grew "
            f"to over {DIVERGED} times what the rewards allow. With features, a learner that "
            "builds on its own estimates can do so if it updates states in other proportions than "
            "its target policy visits them, as Q-learning and cut episodes do (the deadly triad). "
            "Use SARSA with whole episodes, a Monte Carlo learner or a table. Otherwise, give a "
            "smaller step_size= (--step-size)."
        )

    def snapshot(self, is_last: bool) -> Any:
        agent, task = self.agent, self.task
        if not task.lists_states:
            return None
        if agent.features is not None:
            refresh_all(agent)
        if self.learner.learns == "values":
            return task.as_given(agent.values)
        if is_last:
            task.rule_out_unseen(agent)
        chosen, stream = np.empty(len(agent.values), np.int32), agent.run[0]["stream"]
        find_greedy(agent, agent.q if self.learner.learns == "q" else agent.preferences, chosen)
        agent.run["stream"] = stream  # so that looking changes nothing
        return chosen

    def result(self, **books: Any) -> Learned:
        agent, task, learns = self.agent, self.task, self.learner.learns
        if agent.features is not None:
            if not np.isfinite(agent.features.weights).all() or ends_diverged(agent):
                raise self._diverged()
            weights = read_only(self._weights().copy())
            shown = weights[:, 0] if learns == "values" else weights[:, 1:]
            books["_weights"] = shown if learns == "preferences" else task.sign * shown
        if isinstance(task, UnlistedTask) and task.coder is not None:
            initial = float(agent.run[0]["initial"])
            linear = LinearAgent(task.coder, weights, task.actions, initial, learns == "q")
            policy = linear if task.follower is None else task.follower
            return Learned(self.learner, policy, **books, _estimate=linear.value)
        if not all(np.isfinite(one).all() for one in (agent.q, agent.preferences, agent.values)):
            raise ModelError("The learned values overflowed. Scale the rewards down.")
        policy, values, chosen = task.policy, agent.values, books["_checkpoints"][-1].found
        if policy is None:
            policy = Policy.from_weights(task.model, PolicyWeights.deterministic(chosen))
        if learns == "q":
            values = agent.q[chosen]
            books["_pair_values"] = np.where(agent.allowed, agent.q, -np.inf) * task.sign
        return Learned(self.learner, policy, **books, _values=task.as_given(values))
