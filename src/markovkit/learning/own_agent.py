"""A run of an `Agent` that learns by itself, with the same books and checkpoints as a learner's."""

import random
from collections import Counter
from collections.abc import Generator
from copy import deepcopy
from math import isfinite
from types import ModuleType
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.learning.loops import count_step
from markovkit.learning.results import Learned
from markovkit.learning.state import LearnerState
from markovkit.learning.tasks import EnvironmentTask, ModelTask, bad_reward
from markovkit.learning.training import Plan, Training
from markovkit.models.names import plain
from markovkit.models.policy import Policy
from markovkit.numerics.jit import for_arguments
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.simulation.agents import act_function, observe_function
from markovkit.simulation.environment import to_env

_LEAD = 12  # an action is the agent's choice once it has given it so much oftener than any other
_MOST_VOTES = 100


class AgentTraining(Training):
    def __init__(self, task: ModelTask | EnvironmentTask, plan: Plan, own: Any, key: int) -> None:
        super().__init__(task, plan, LearnerState.blank(task.model.pairs, log=plan.logged))
        self.own, self._rng = own, np.random.default_rng(key)
        self._env = self._environment(task) if isinstance(task, ModelTask) else task.env
        _seed(own, self._rng)
        steps, run = self._steps(), self.agent.run[0]
        next(steps)
        self.advance = lambda until, effort: steps.send(min(until, int(run["steps"]) + effort))

    @staticmethod
    def _environment(task: ModelTask) -> Any:
        return to_env(task.model, start=task.start, reward=task.reward)

    def _steps(self) -> Generator[None, int, None]:
        agent, env, own, run = self.agent, self._env, self.own, self.agent.run[0]
        count = for_arguments(count_step, agent, 0, 0, 0.0, False)
        act, observe = act_function(own, env, self._rng), observe_function(own, is_to_learn=True)
        seed: int | None = int(self._rng.integers(2**62))
        env.action_space.seed(int(self._rng.integers(2**62)))
        is_over, is_listed = True, self.task.lists_states
        while True:
            until = yield
            for taken in range(run["steps"] + 1, until + 1):
                if is_over:
                    if run["episodes"] == run["until_episode"]:
                        break
                    (seen, info), seed = env.reset(seed=seed), None
                    getattr(own, "reset", lambda: None)()
                action = act(seen, info)
                after, reward, terminated, truncated, info = env.step(action)
                if not isfinite(reward):
                    raise bad_reward(reward, action, seen)
                state = seen if is_listed else 0
                pair = self._pair(state, action) if is_over else 0  # only the first is logged
                is_over = count(agent, state, pair, float(reward), bool(terminated or truncated))
                if observe is not None:
                    is_cut = (is_over or taken == self.plan.steps) and not terminated
                    observe(seen, action, reward, after, terminated, truncated or is_cut)
                seen = after

    def _pair(self, state: int, action: Any) -> int:
        """In a model's environment, the first pair stands in for an action that is not allowed."""
        model = self.task.model
        if not self.task.has_choices:
            return 0
        if self._env.action_space is self._env.unwrapped.action_space and hasattr(
            self._env.unwrapped, "position_of"
        ):
            position = self._env.unwrapped.position_of(action)
        else:
            position = model.actions.index(plain(action))
        first, end = model.pairs.first_pair[state : state + 2]
        return int(first + np.argmax(model.action_of_pair[first:end] == position))

    def snapshot(self, is_last: bool) -> Any:
        """What a copy does most often in each state, which for most agents leaves out exploring."""
        if not isinstance(task := self.task, ModelTask):
            return None
        twin, env = copy_of(self.own), self._environment(task)
        act, chosen = act_function(twin, env, self._rng), task.model.pairs.first_pair[:-1].copy()
        for state in np.flatnonzero(~task.model.terminal).tolist():
            votes: Counter[int] = Counter()
            seen, info = env.reset(options={"start": task.model.states[state]})
            for asked in range(1, _MOST_VOTES + 1):
                getattr(twin, "reset", lambda: None)()
                votes[self._pair(state, act(seen, info))] += 1
                if asked >= _LEAD:
                    second, first = sorted([0, *votes.values()])[-2:]
                    if first - second >= _LEAD:
                        break
            chosen[state] = votes.most_common(1)[0][0]
        return chosen.astype(np.int32)

    def result(self, **books: Any) -> Learned:
        if (chosen := books["_checkpoints"][-1].found) is None:
            return Learned(self.own, self.own, **books)
        policy = Policy.from_weights(self.task.model, PolicyWeights.deterministic(chosen))
        return Learned(self.own, policy, **books)


def copy_of(own: Any) -> Any:
    try:
        return deepcopy(own)
    except TypeError as error:
        raise ModelError(
            f"This needs a copy of the agent, and that failed: {error}. Keep files and generator "
            "functions out of its attributes, or give it the method __deepcopy__."
        ) from None


def _parts(own: Any) -> list[Any]:
    """All that the agent holds, however deeply, each once and the nearest first."""
    parts, known = [own], {id(own)}
    for part in parts:
        if isinstance(part, type | ModuleType):
            continue
        inside = part.values() if isinstance(part, dict) else getattr(part, "__dict__", {}).values()
        for item in part if isinstance(part, list | tuple) else inside:
            if id(item) not in known:
                known.add(id(item))
                parts.append(item)
    return parts


def _seed(own: Any, rng: np.random.Generator) -> None:
    """Otherwise copies of an agent would all explore alike, and the band would be too narrow."""
    for item in _parts(own):
        if isinstance(item, np.random.Generator):
            item.bit_generator.state = type(item.bit_generator)(int(rng.integers(2**62))).state
        elif isinstance(item, random.Random | np.random.RandomState):
            item.seed(int(rng.integers(2**32)))
    if callable(seed := getattr(own, "seed", None)):
        seed(int(rng.integers(2**32)))
