"""An agent that tracks its belief, and acts on it."""

from dataclasses import replace
from typing import Any

from markovkit.errors import ModelError
from markovkit.models.beliefs import Belief
from markovkit.models.pomdp import POMDP
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.simulation.hidden_process import fitted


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
        self.policy = policy if model is None else replace(fitted(policy, model), model=model)
        self._first = self.policy.model.belief(start)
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
