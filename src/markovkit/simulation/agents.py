"""What an agent is, and how a policy, a belief policy or a function serves as one."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import replace
from inspect import isfunction, signature
from typing import Any, Protocol, TypeAlias

import numpy as np

from markovkit.display import closest
from markovkit.errors import ModelError, note
from markovkit.models.belief import Belief
from markovkit.models.build.from_gymnasium import SINK
from markovkit.models.model import Model
from markovkit.models.names import Names, plain
from markovkit.models.policy import Policy
from markovkit.models.pomdp import POMDP
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.simulation.environment import POMDPEnv, cut_points, model_behind
from markovkit.simulation.pomdp import checked_belief_policy

Act: TypeAlias = Callable[[Any, dict[str, Any]], Any]


class Agent(Protocol):
    """Anything that can `act`. `run_episode` also calls these methods, if they are there:

    - `reset()` before the episode;
    - `observe(observation, action, reward, next_observation, terminated, truncated)` after a step.
    """

    def act(self, observation: Any, info: dict[str, Any]) -> Any: ...


class BeliefAgent:
    """Follows the policy of a POMDP's solution in an environment like those of `to_env`.

    Observations and actions are positions. `belief` is the one that it last acted on. It is
    carried forward by `model` from `start`, which default to the policy's own.
    """

    belief: Belief

    def __init__(
        self, policy: BeliefPolicy, *, model: POMDP | None = None, start: Any = None
    ) -> None:
        if not isinstance(policy, BeliefPolicy):
            raise ModelError(
                f"BeliefAgent takes the policy of a POMDP's solution, not {policy!r:.60}."
            )
        if model is not None:
            policy = replace(checked_belief_policy(policy, model), model=model)
        self.policy, self._first = policy, policy.model.belief(start)
        self.reset()

    def reset(self) -> None:
        self.belief, self._step, self._action = self._first, 0, None

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> int:
        """Take in what followed the last action, and choose the next."""
        model = self.policy.model
        if observation == len(model.observations):  # nothing is seen before the first step
            self.reset()
        elif observation not in range(len(model.observations)):
            raise ModelError(
                f"An agent takes an observation's position, not {observation!r:.60}. "
                "pomdp.observations.index(name) gives it."
            )
        elif self._step:
            self.belief = self.belief.update(self._action, model.observations[int(observation)])
        self._action = self.policy.at(self._step).action(self.belief)
        self._step += 1
        return model.actions.index(self._action)


def act_function(agent: Any, env: Any, rng: np.random.Generator) -> Act:
    """The function that chooses for an agent, a policy or a plain function, for one episode."""
    hidden = env.unwrapped if isinstance(env.unwrapped, POMDPEnv) else None
    if isinstance(agent, BeliefPolicy):
        if hidden is None:
            raise ModelError("This policy acts on beliefs. Run it in mk.to_env(pomdp).")
        return BeliefAgent(agent, model=hidden.pomdp, start=hidden.start).act
    if isinstance(agent, Policy):
        if hidden is not None:
            raise ModelError("This policy needs the state, which a POMDP hides. Solve the POMDP.")
        return _PolicyAgent(agent, env, rng).act
    if isinstance(agent, type):
        raise ModelError(f"{agent.__name__} is a class. Give an agent, as {agent.__name__}(...).")
    function = getattr(agent, "act", agent)
    if not callable(function):
        raise ModelError(
            f"{agent!r:.60} is not an agent. Give an object with act(observation, info), "
            "a function of the observation, or a mk.Policy such as solution.policy."
        )
    if not _wants_info(function):
        return lambda observation, _: function(observation)
    if not env.has_wrapper_attr("action_masks"):
        return function  # type: ignore[no-any-return]
    masks = env.get_wrapper_attr("action_masks")  # some environments tell them only when asked
    return lambda observation, info: function(
        observation, info if "action_mask" in info else {**info, "action_mask": masks()}
    )


def observe_function(agent: Any, *, is_to_learn: bool = False) -> Callable[..., Any] | None:
    """The agent's `observe`, or None, with a note if another method may have been meant for it."""
    kind, observe = type(agent), getattr(agent, "observe", None)
    if observe is not None or not hasattr(agent, "act") or kind.__module__.startswith("markovkit."):
        return observe
    members = {name: x for base in kind.__mro__ for name, x in vars(base).items() if name[0] != "_"}
    called = "act", "reset", "seed"
    uncalled = [name for name, x in members.items() if isfunction(x) and name not in called]
    meant = closest("observe", uncalled, 0.8)
    meant += [name for name in uncalled if members[name].__code__.co_argcount == 7]  # as observe's
    if meant or (is_to_learn and uncalled):
        note(
            f"{kind.__name__} has no method observe, so it is never told its rewards. To let it "
            f"learn, {f'rename {meant[0]} to' if meant else 'give it'} observe(observation, "
            "action, reward, next_observation, terminated, truncated)."
        )
    return None


def _wants_info(function: Any) -> bool:
    try:
        parameters = list(signature(function).parameters.values())
    except ValueError:  # a built-in, such as a list's __getitem__
        return False
    return any(
        one.name == "info" or (one.default is one.empty and one.kind < one.VAR_POSITIONAL)
        for one in parameters[1:]
    )


class _PolicyAgent:
    """Follows a policy. Observations are its states' names, except where `to_env` numbers them."""

    def __init__(self, policy: Policy, env: Any, rng: np.random.Generator) -> None:
        self._policy, self._rng, self._step = policy, rng, 0
        self._model = model_behind(env)
        if self._model is not None and _is_read_back(policy.model, self._model):
            self._model = None
        self._known: dict[Any, tuple[list[Any], list[float]]] = {}

    def act(self, observation: Any, _: dict[str, Any]) -> Any:
        if isinstance(seen := plain(observation), dict):
            raise ModelError(f"A policy has no state {seen!r:.60}. Give a function as the agent.")
        if self._policy.horizon is not None or seen not in self._known:
            self._known[seen] = self._choices(seen)
        actions, cuts = self._known[seen]
        self._step += 1
        return actions[bisect(cuts, self._rng.random()) if cuts else 0]

    def _choices(self, seen: Any) -> tuple[list[Any], list[float]]:
        model = self._model
        state = seen if model is None else model.states[seen]
        probabilities = self._policy.at(self._step).probabilities(state)
        actions = [name if model is None else model.actions.index(name) for name in probabilities]
        return actions or [0], cut_points(probabilities.values())


def _is_read_back(model: Model, original: Model) -> bool:
    """Whether a model has the original's positions for names, as `from_gymnasium` gives it."""
    states, count = model.states, len(original.states)
    has_sink = len(states) == count + 1 and states[count] == SINK and states[0] == 0
    is_numbered = has_sink or (states.are_positions and len(states) == count)
    if not is_numbered or any(name not in range(len(original.actions)) for name in model.actions):
        return False
    if states[count - 1] not in original.states or states[0] not in original.states:
        return True
    if any(name not in original.actions for name in model.actions):
        return True
    if all(names == Names(range(len(names))) for names in (original.states, original.actions)):
        return True
    if (states, model.actions) == (original.states, original.actions):
        return False
    raise ModelError(
        "The policy is of another model, and its numbers may be names or positions in this one. "
        "To match by name give mk.Policy(model, policy), and by position "
        "mk.Policy(model, policy.to_array())."
    )
