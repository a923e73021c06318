"""Environments whose observations are not listed: learning in them with features, and its agent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.learning.features import Coder, Function, Rows, TileCoding, numbers_in
from markovkit.learning.spaces import parts_of
from markovkit.learning.state import Features, LearnerState
from markovkit.learning.tasks import EnvironmentTask, Task
from markovkit.numerics.arrays import Floats

_SAMPLED_STEPS = 1000


@dataclass(frozen=True, eq=False)
class UnlistedTask(EnvironmentTask):
    """The states of `model` are slots, which take turns to hold the latest observations."""

    actions: list[Any]  # as `step` takes them, or none if the learner does not choose among them
    follower: Any = None  # the agent, policy or function whose values are wanted
    coder: Coder | None = None

    @property
    def lists_states(self) -> bool:
        return False

    @property
    def has_choices(self) -> bool:
        return bool(self.actions)

    def for_result(self) -> Task:
        return replace(self, env=None, follower=None, coder=None)

    def rule_out_unseen(self, agent: LearnerState) -> None:
        pass

    def features(self, width: int) -> Features | None:
        if self.coder is None:
            return None
        return Rows.blank(len(self.model.states), self.coder).with_weights(self.model, width)

    def with_coder(self, given: Any) -> "UnlistedTask":
        if isinstance(given, TileCoding):
            low, high = _bounds(self.env.observation_space)
            return replace(self, coder=given.over(low, high, self._sample))
        return replace(self, coder=Function.of(given, self.env.reset(seed=0)[0]))

    def _sample(self) -> Floats:
        """Observations under random play, which show the sizes of the variables."""
        rng, (seen, info) = np.random.default_rng(0), self.env.reset(seed=0)
        points, act = [], self._actor()
        for _ in range(_SAMPLED_STEPS):
            points.append(numbers_in(seen))
            action = self._any_action(info, rng) if act is None else act(seen, info)
            seen, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                (seen, info), act = self.env.reset(), self._actor()
        return np.array(points)

    def _any_action(self, info: Any, rng: np.random.Generator) -> Any:
        mask = info["action_mask"] if "action_mask" in info else self._ask_for_mask()
        allowed = np.flatnonzero(np.ones(len(self.actions)) if mask is None else mask)
        return self.actions[rng.choice(allowed) if len(allowed) else 0]

    def _actions(self) -> list[Any]:
        return self.actions

    def _actor(self) -> Callable[[Any, Any], Any] | None:
        from markovkit.simulation.agents import act_function

        if self.follower is None:
            return None
        if hasattr(self.follower, "reset"):
            self.follower.reset()
        return act_function(self.follower, self.env, self.env.np_random.spawn(1)[0])

    def _finder(self, agent: LearnerState) -> Callable[[Any], int]:
        assert agent.features is not None
        assert self.coder is not None
        write = self.coder.writer(Rows(*agent.features[:3], self.coder.size))
        slots = cycle(range(len(self.model.states)))

        def find(observation: Any) -> int:
            write(observation, slot := next(slots))
            return slot

        return find

    def _locator(self, agent: LearnerState) -> Callable[[Any, Any], int]:
        if self.follower is None:
            return super()._locator(agent)
        find = self._finder(agent)
        return lambda observation, _: find(observation)  # masks are the follower's business


def _bounds(space: Any) -> Floats:
    """[low or high, variable], in the order of `numbers_in`."""
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return np.array([space.low, space.high], float).reshape(2, -1)
    if isinstance(space, spaces.Discrete):
        return np.array([[space.start], [space.start + space.n - 1]], float)
    parts = [space[key] for key in sorted(space)] if isinstance(space, spaces.Dict) else None
    if not (parts := parts or parts_of(space)):
        raise ModelError(
            f"Tile coding needs a fixed number of numbers, not {space!r:.60}. Give a function as "
            "features=, which turns an observation into a list of numbers."
        )
    return np.hstack([_bounds(part) for part in parts])


@dataclass(frozen=True, eq=False, repr=False)
class LinearAgent:
    """Takes the allowed action that the learned weights rate highest. It does not explore."""

    _coder: Coder
    _weights: Floats  # [feature, column], as in `Features`
    _actions: list[Any]
    _initial: float
    _learns_q: bool

    def act(self, observation: Any, info: Any = None) -> Any:
        scores = self._estimates(observation)[1:]
        if info is not None and info.get("action_mask") is not None:
            scores = np.where(info["action_mask"], scores, -np.inf)
        return self._actions[scores.argmax()]

    __call__ = act

    def value(self, observation: Any) -> float:
        estimates = self._estimates(observation)
        return self._initial + float(estimates[1:].max() if self._learns_q else estimates[0])

    def _estimates(self, observation: Any) -> Floats:
        row, write = self._scratch
        write(observation, 0)
        estimates: Floats = row.amounts @ self._weights[row.indices]
        return estimates

    @cached_property
    def _scratch(self) -> Any:
        row = Rows.blank(1, self._coder)
        return row, self._coder.writer(row)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_scratch"}

    def __repr__(self) -> str:
        return f"<LinearAgent: {self._coder.size:,} features, {len(self._actions):,} actions>"
