"""A model or a POMDP as a Gymnasium environment."""

from bisect import bisect
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeAlias, overload

import gymnasium
import numpy as np
from numpy.typing import NDArray

from markovkit.checks import checked_count
from markovkit.errors import ModelError, note
from markovkit.models.model import Model
from markovkit.models.names import Space
from markovkit.models.pomdp import POMDP, refuse_hidden
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Mask
from markovkit.simulation.process import Process

_Outcome: TypeAlias = tuple[float, int, float, bool]  # probability, next state, reward, terminated

_MOST_CACHED = 200_000  # outcomes, which take some tens of megabytes


@overload
def to_env(
    model: Model, *, steps: int | None = None, start: Any = None, reward: str | None = None
) -> "ModelEnv": ...
@overload
def to_env(
    model: POMDP, *, steps: int | None = None, start: Any = None, reward: str | None = None
) -> "POMDPEnv": ...
def to_env(
    model: Model | POMDP, *, steps: int | None = None, start: Any = None, reward: str | None = None
) -> "ModelEnv | POMDPEnv":
    """A Gymnasium environment that behaves as the model does, truncated after `steps` steps.

    Observations and actions are positions in `model.states` and `model.actions`. `info` holds the
    `state` by name and the `action_mask`. Costs come as negative rewards. A terminal state with a
    reward of its own takes one more step, by any action, to pay it.

    A POMDP shows positions in `model.observations`, and one past the last before the first step.
    Its `info` holds only the `observation` by name.
    """
    if isinstance(model, POMDP):
        return POMDPEnv(model, to_env(model.mdp, steps=steps, start=start, reward=reward))
    refuse_hidden(model, "to_env")
    if not isinstance(model, Model):
        raise ModelError(f"to_env takes a model, not {model!r:.60}. Make one with mk.MDP.")
    limit = None if steps is None else checked_count(steps, "steps=")
    policy = "uniform" if model.actions else None
    process = Process.of(model, policy, {"start": start, "reward": reward})
    model._require_steps("An environment")
    return ModelEnv(model, process.start, process.reward, limit)


def model_behind(env: Any) -> Model | None:
    """The model whose states an environment shows by position, if it came from `to_env`."""
    inner = env.unwrapped
    is_numbered = isinstance(inner, ModelEnv) and env.observation_space is inner.observation_space
    return inner.model if is_numbered else None


class ModelEnv(gymnasium.Env[Any, Any]):
    """What `to_env` returns. A state is put into Python's own types when it is first visited."""

    def __init__(self, model: Model, start: Floats, reward: Reward, limit: int | None) -> None:
        self.model, self.reward, self.limit = model, reward, limit
        self.initial_state_distrib, self._max_episode_steps = start, limit  # Gymnasium's names
        self._n_actions = max(1, len(model.actions))
        self.observation_space = gymnasium.spaces.Discrete(len(model.states))
        self.action_space = gymnasium.spaces.Discrete(self._n_actions)
        self._starts = np.flatnonzero(start)
        self._start_cuts = np.cumsum(start[self._starts])[:-1]
        # A terminal state that pays takes one more step to end the episode.
        self._ends = model.terminal & (True if reward.of_state is None else reward.of_state == 0)
        self._steps: dict[tuple[int, int], tuple[list[float], list[_Outcome]]] = {}
        self._views: dict[int, tuple[Any, NDArray[np.int8]]] = {}
        self._state, self._step, self._is_over, self._cached = -1, 0, True, 0
        self._has_warned = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Start an episode, in the state named by `options["start"]` if that is given."""
        super().reset(seed=seed)
        self._state = int(self._starts[bisect(self._start_cuts, self.np_random.random())])
        if options and "start" in options:
            self._state = self.model.index(options["start"])
        self._step, self._is_over = 0, False
        return self._state, self._info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take an action by its position, or by a name that is not an integer."""
        if self._is_over:
            if self._state < 0:
                raise gymnasium.error.ResetNeeded("Call reset() before the first step().")
            return self._state, 0.0, True, False, self._info()
        key = self._state, action if type(action) is int else self.position_of(action)
        cuts, outcomes = self._steps.get(key) or self._cache_step(*key)
        outcome = outcomes[bisect(cuts, self.np_random.random()) if cuts else 0]
        _, self._state, reward, self._is_over = outcome
        self._step += 1
        truncated = self.limit is not None and self._step >= self.limit and not self._is_over
        return self._state, reward, self._is_over, truncated, self._info()

    def action_masks(self) -> Mask:
        """Which actions are allowed now. In a terminal state all are, and do the same."""
        if self._state < 0:
            raise gymnasium.error.ResetNeeded("Call reset() before action_masks().")
        mask: Mask = self._info()["action_mask"].astype(np.bool_)
        return mask

    @cached_property
    def P(self) -> dict[int, dict[int, list[_Outcome]]]:
        """The outcomes of each state and allowed action, as the toy-text environments list them."""
        return {
            state: {action: self._outcomes(state, pair) for action, pair in self._pairs(state)}
            for state in range(len(self.model.states))
        }

    def _info(self) -> dict[str, Any]:
        name, mask = self._views.get(self._state) or self._cache_view(self._state)
        return {"state": name, "action_mask": mask.copy()}

    def position_of(self, action: Any) -> int:
        if isinstance(action, np.ndarray) and action.size == 1:
            action = action.item()
        if isinstance(action, int | np.integer):
            return int(action)
        return self.model.actions.index(action)

    def _pairs(self, state: int) -> list[tuple[int, int]]:
        """Each allowed action with its pair."""
        first, end = self.model.pairs.first_pair[state : state + 2].tolist()
        if self.model.terminal[state] or not self.model.actions:
            return [(action, first) for action in range(self._n_actions)]
        actions = self.model.action_of_pair[first:end].tolist()
        return list(zip(actions, range(first, end), strict=True))

    def _outcomes(self, state: int, pair: int) -> list[_Outcome]:
        reward, sign = self.reward, -1.0 if self.model.costs else 1.0
        fixed = 0.0 if reward.of_state is None else float(reward.of_state[state])
        if self.model.terminal[state]:
            return [(1.0, state, sign * fixed + 0.0, True)]
        fixed += 0.0 if reward.of_pair is None else float(reward.of_pair[pair])
        row, targets, probabilities = self.model.pairs.row(pair)
        extra = np.zeros(len(targets)) if reward.of_outcome is None else reward.of_outcome[row]
        rewards = sign * (fixed + extra) + 0.0  # never -0.0
        columns = probabilities, targets, rewards, self._ends[targets]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def _cache_step(self, state: int, action: int) -> tuple[list[float], list[_Outcome]]:
        if not 0 <= action < self._n_actions:
            raise ModelError(
                f"There is no action at position {action}. An environment takes positions from 0 "
                f"to {self._n_actions - 1}; model.actions.index(name) gives one."
            )
        pair_of = dict(self._pairs(state))
        # Gymnasium requires that every action works. A stand-in leaves the optimum as it is.
        if action not in pair_of and not self._has_warned:
            note(
                f"Action {self.model.actions[action]!r} is not allowed in state "
                f"{self.model.states[state]!r}. Wherever that happens, the first allowed action "
                "is taken. Choose from info['action_mask']."
            )
            self._has_warned = True
        outcomes = self._outcomes(state, pair_of.get(action, min(pair_of.values())))
        cuts = cut_points(outcome[0] for outcome in outcomes)
        self._make_room(len(outcomes) + 2)
        self._steps[state, action] = cuts, outcomes
        return cuts, outcomes

    def _cache_view(self, state: int) -> tuple[Any, NDArray[np.int8]]:
        mask = np.zeros(self._n_actions, np.int8)
        mask[[action for action, _ in self._pairs(state)]] = 1
        self._make_room(2 + self._n_actions // 100)
        name = self.model.states[state]
        self._views[state] = (_boxed(name) if self._has_mixed_names else name), mask
        return self._views[state]

    @cached_property
    def _has_mixed_names(self) -> bool:
        """Whether an array of one name's type could fail to hold another."""
        names = self.model.states
        if names.are_positions or isinstance(names, Space):
            return False
        kinds = set(map(type, names))
        return len(kinds) > 1 or (kinds == {int} and max(map(abs, names)) >= 2**63)

    def _make_room(self, size: int) -> None:
        self._cached += size
        if self._cached > _MOST_CACHED:
            self._steps, self._views, self._cached = {}, {}, size


class POMDPEnv(gymnasium.Env[Any, Any]):
    """What `to_env` makes of a POMDP. Before the first step, the observation is `nothing`."""

    def __init__(self, pomdp: POMDP, hidden: ModelEnv) -> None:
        self.pomdp, self.model, self.limit = pomdp, pomdp.mdp, hidden.limit
        self.start, self.nothing = hidden.initial_state_distrib, len(pomdp.observations)
        self.observation_space = gymnasium.spaces.Discrete(self.nothing + 1)
        self.action_space = hidden.action_space
        self._hidden, self._state, self._max_episode_steps = hidden, -1, hidden.limit

    @property
    def state(self) -> Any:
        """The name of the true state, for the experimenter. `info` does not give it away."""
        return None if self._state < 0 else self.model.states[self._state]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Start an episode, in the state named by `options["start"]` if that is given."""
        super().reset(seed=seed)
        self._hidden.np_random = self.np_random
        self._state, _ = self._hidden.reset(options=options)
        return self.nothing, {"observation": None}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take an action by its position, or by a name that is not an integer."""
        before, taken = self._state, self._hidden.position_of(action)
        self._state, reward, terminated, truncated, _ = self._hidden.step(taken)
        if self.model.terminal[before]:
            return self.nothing, reward, terminated, truncated, {"observation": None}
        first, observations, probabilities = self.pomdp.emissions
        row = taken * len(self.model.states) + self._state
        begin, end = first[row : row + 2].tolist()
        rank = bisect(cut_points(probabilities[begin:end].tolist()), self.np_random.random())
        if (rewards := self.pomdp.sighting_rewards) is not None:
            amount = float(rewards[self.pomdp.first_sighting[self._outcome(before, taken)] + rank])
            reward = 0.0 - amount if self.model.costs else amount
        seen = int(observations[begin + rank])
        info = {"observation": _boxed(self.pomdp.observations[seen])}  # the others' may be None
        return seen, reward, terminated, truncated, info

    def _outcome(self, before: int, action: int) -> int:
        """The one just drawn. Where rewards depend on the observation, no target is repeated."""
        outcomes, targets, _ = self.model.pairs.row(self.model.pairs.first_pair[before] + action)
        return int(outcomes.start + np.argmax(targets == self._state))


def cut_points(probabilities: Iterable[float]) -> list[float]:
    """For inverse transform sampling: `bisect(cuts, rng.random())` draws a position."""
    return list(accumulate(probabilities))[:-1]


class _Int(int):
    pass


class _Float(float):
    pass


def _boxed(name: Any) -> Any:
    """An equal name, which a vector environment gathers in an array of objects.

    From a plain number in `info` it would make an array of numbers, and fail at any other name.
    """
    kinds: dict[type, Any] = {int: _Int, float: _Float, bool: np.bool_}
    return kinds[type(name)](name) if type(name) in kinds else name
