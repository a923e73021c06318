"""What is learned on: a model, or a Gymnasium environment.

An environment's steps run in Python and the learner's are compiled. Only it needs Gymnasium.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from math import isfinite
from typing import Any

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.learning.features import Rows
from markovkit.learning.learner import UpdateRule
from markovkit.learning.loops import BUSY, ModelWorld, compiled, run_on_model, step_on_env
from markovkit.learning.spaces import actions_of, observations_of, source_of
from markovkit.learning.state import NONE, Features, LearnerState
from markovkit.models.build.from_gymnasium import time_limit
from markovkit.models.model import Model
from markovkit.models.names import plain
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Indices, frozen
from markovkit.numerics.jit import for_arguments
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.solution import Solution
from markovkit.planning.solve import evaluate, solve
from markovkit.simulation.process import sampler_of
from markovkit.simulation.rollouts import start_table

_LEAST_LIVE_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Task(ABC):
    model: Model  # of an environment, only the names and pairs mean anything
    discount: float
    policy: Policy | None  # whose values are wanted

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which may be larger than the model."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def for_result(self) -> "Task":
        """The same, without anything that may yet change."""
        return self

    @property
    def sign(self) -> float:
        return -1.0 if self.model.costs else 1.0

    @cached_property
    def terminal_values(self) -> Floats:
        """The values of terminal states, and 0 elsewhere."""
        return np.zeros(len(self.model.states))

    @property
    def time_limit(self) -> int | None:
        return None

    @property
    def may_end(self) -> bool:
        return bool(self.model.terminal.any())

    @property
    def live_share(self) -> float:
        """Of the episodes, that take a step."""
        return 1.0

    @property
    def lists_states(self) -> bool:
        """Whether the states of `model` are those of the task."""
        return True

    @property
    def has_choices(self) -> bool:
        """Whether it is the learner that chooses, and among the actions of `model`."""
        return self.policy is None and bool(self.model.actions)

    def as_given(self, values: Floats) -> Floats:
        """A learner's values in the model's sign, with those of the terminal states."""
        return np.where(self.model.terminal, self.terminal_values, self.sign * values) + 0.0

    def features(self, width: int) -> Features | None:
        """New weights, of so many columns, or None for a table."""
        return None

    def rule_out_unseen(self, agent: LearnerState) -> None:  # noqa: B027
        """Keep the policy to allowed actions in the states that were never visited, too."""

    @abstractmethod
    def most_outcomes(self) -> int:
        """A bound on the different combinations of pair and next state."""

    @abstractmethod
    def runner(self, agent: LearnerState, rule: UpdateRule, key: int) -> Callable[[int, int], None]:
        """A function of `until` and `effort` that goes on learning, as `run_on_model` does."""


@dataclass(frozen=True, eq=False)
class ModelTask(Task):
    reward: str | None
    rows: Rows | None = None  # the features of each state

    def __post_init__(self) -> None:
        self.model.reward(self.reward)
        if self.discount == 1 and not self.model.terminal.any():
            raise ModelError(
                "With discount 1 and no terminal state, returns have no end. Give discount= "
                "(--discount) below 1, or terminal= (--terminal)."
            )
        if self.live_share < _LEAST_LIVE_SHARE:
            raise ModelError(
                "Every episode starts in a terminal state, or nearly, so there is nothing to "
                "learn. Give the model another start= (--start)."
            )

    @property
    def live_share(self) -> float:
        return float(self.start[~self.model.terminal].sum())

    @cached_property
    def start(self) -> Floats:
        live = ~self.model.terminal
        return live / float(max(live.sum(), 1)) if self.model.start is None else self.model.start

    @cached_property
    def terminal_values(self) -> Floats:
        of_state = self.model.reward(self.reward).of_state
        return np.where(self.model.terminal, 0.0 if of_state is None else of_state, 0.0)

    @cached_property
    def truth(self) -> Solution:
        """The optimum, or the exact values of the given policy."""
        if self.policy is None:
            return solve(self.model, reward=self.reward)
        return evaluate(self.model, self.policy, reward=self.reward)

    def value_and_gap(self, chosen: Indices) -> tuple[float, float]:
        """What these pairs earn from the start, and how far that is from the optimum."""
        policy = Policy.from_weights(self.model, PolicyWeights.deterministic(chosen))
        own, best = evaluate(self.model, policy, reward=self.reward), self.truth
        low, high = (best, own) if self.model.costs else (own, best)
        value = self._at_start(own.values)
        if self._at_start(low.upper) >= self._at_start(high.lower):  # no bound tells them apart
            return value, 0.0
        return value, abs(self._at_start(best.values) - value)

    def _at_start(self, values: Floats) -> float:
        starts = self.start > 0
        return float(self.start[starts] @ values[starts])

    def features(self, width: int) -> Features | None:
        return None if self.rows is None else self.rows.with_weights(self.model, width)

    def most_outcomes(self) -> int:
        return self.model.pairs.n_transitions()

    @cached_property
    def _world(self) -> ModelWorld:
        starts, terminal = start_table(self.start), frozen(self.model.terminal, np.bool_)
        sampler = sampler_of(self.model, self.model.reward(self.reward))
        paid = frozen(self.terminal_values, np.float64)
        return ModelWorld(sampler, starts, terminal, paid, self.sign)

    def runner(self, agent: LearnerState, rule: UpdateRule, key: int) -> Callable[[int, int], Any]:
        return partial(compiled(run_on_model, rule), agent, self._world)


@dataclass(frozen=True, eq=False)
class EnvironmentTask(Task):
    env: Any

    @property
    def time_limit(self) -> int | None:
        return time_limit(self.env)

    @property
    def may_end(self) -> bool:
        source = getattr(self.env.unwrapped, "model", None)
        return not isinstance(source, Model) or bool(source.terminal.any())

    def for_result(self) -> Task:
        return replace(self, env=None)

    def most_outcomes(self) -> int:
        return self.model.pairs.n_pairs * (len(self.model.states) + 1)

    def rule_out_unseen(self, agent: LearnerState) -> None:
        """No mask was seen there, but an environment from `to_env` has its model to ask."""
        if (source := source_of(self.env)) is not None and source.actions:
            allowed = agent.allowed.reshape(len(source.states), -1)
            offered = np.zeros_like(allowed)
            offered[source.pairs.state_of_pair(), source.action_of_pair] = True
            unseen = (agent.visits == 0) & ~source.terminal
            allowed[unseen] = offered[unseen]

    def runner(self, agent: LearnerState, rule: UpdateRule, key: int) -> Callable[[int, int], None]:
        # Working out the types of the arguments anew would take longer than the rule itself.
        answer = for_arguments(compiled(step_on_env, rule), agent, 0.0, 0, False)
        steps = self._steps(agent, answer, key)
        next(steps)
        return lambda until, effort: steps.send(min(until, int(agent.run[0]["steps"]) + effort))

    def _steps(self, agent: LearnerState, answer: Any, key: int) -> Generator[None, int, None]:
        env, locate, width = self.env, self._locator(agent), len(self.model.actions)
        actions, run = self._actions(), agent.run[0]
        seed: int | None = key >> 1
        pair, act = NONE, None
        while True:
            until = yield
            for _ in range(until - run["steps"]):
                if pair == NONE:
                    if run["episodes"] == run["until_episode"]:
                        break
                    (seen, info), seed, act = env.reset(seed=seed), None, self._actor()
                    pair = answer(agent, 0.0, locate(seen, info), False)
                action = actions[pair % width] if act is None else act(seen, info)
                observation, reward, terminated, truncated, info = env.step(action)
                if not isfinite(reward):
                    raise bad_reward(reward, action, seen)
                seen, after = observation, NONE if terminated else locate(observation, info)
                pair = answer(agent, float(reward), after, bool(truncated))
                while pair == BUSY:
                    pair = answer(agent, 0.0, NONE, False)

    def _actions(self) -> list[Any]:
        return actions_of(self.env)

    def _actor(self) -> Callable[[Any, Any], Any] | None:
        """What chooses for the episode that has just begun, if the learner does not."""
        return None

    def _finder(self, agent: LearnerState) -> Callable[[Any], int]:
        """A function that finds an observation's state."""
        observations = observations_of(self.env)
        states: dict[Any, int] = {}
        if isinstance(observations[0], tuple):  # `index` would list millions, deaf to Ctrl-C
            states = {name: state for state, name in enumerate(observations)}

        def find(observation: Any) -> int:
            try:
                return states[observation]
            except (KeyError, TypeError):  # new, or an array
                if (name := plain(observation)) not in states:
                    states[name] = observations.index(name)
                return states[name]

        return find

    @cached_property
    def _ask_for_mask(self) -> Any:
        has_method = self.env.has_wrapper_attr("action_masks")
        return self.env.get_wrapper_attr("action_masks") if has_method else lambda: None

    def _locator(self, agent: LearnerState) -> Callable[[Any, Any], int]:
        """The same, which also notes what is allowed there."""
        masks: dict[int, bytes | None] = {}
        find, narrowed = self._finder(agent), False
        ask_for_mask = self._ask_for_mask

        def locate(observation: Any, info: Any) -> int:
            nonlocal narrowed
            state = find(observation)
            mask = info["action_mask"] if "action_mask" in info else ask_for_mask()
            mark = None if mask is None else np.asarray(mask).tobytes()
            if masks.get(state) != mark:
                masks[state] = mark
                if self._restrict(agent, state, mask, observation) and not narrowed:
                    narrowed = True
                    note(
                        "The policy takes actions that the environment's action_mask rules out. "
                        "Their probability goes to its other actions, in proportion."
                    )
            return state

        return locate

    def _restrict(self, agent: LearnerState, state: int, mask: Any, seen: Any) -> bool:
        """Allow what the mask allows. Say whether the given policy wanted more."""
        width, name = (
            len(self.model.actions),
            self.model.states[state] if self.lists_states else plain(seen),
        )
        pairs = slice(state * width, (state + 1) * width)
        allowed = np.ones(width, np.bool_) if mask is None else np.asarray(mask, np.bool_)
        if allowed.shape != (width,) or not allowed.any():
            raise ModelError(
                f"At observation {name!r} the action_mask is {mask!r:.60}. It must have an entry "
                f"for each of the {width} actions, and allow one unless the episode terminates."
            )
        agent.allowed[pairs] = allowed
        if self.policy is None:
            return False
        if not agent.action_probs[pairs][allowed].any():
            offered = self.model.actions.listing(np.flatnonzero(allowed))
            raise ModelError(
                f"At observation {name!r} the policy takes {self.policy[name]!r}, which the "
                f"action_mask rules out. Choose from {offered}."
            )
        return bool(agent.action_probs[pairs][~allowed].any())


def bad_reward(reward: Any, action: Any, observation: Any) -> ModelError:
    return ModelError(
        f"The environment paid {reward} for action {action!r} at observation "
        f"{plain(observation)!r:.60}. Make rewards finite."
    )
