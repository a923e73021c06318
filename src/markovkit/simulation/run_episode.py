"""The loop between an agent and its environment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from markovkit.checks import checked_count
from markovkit.errors import ModelError
from markovkit.models.build.from_gymnasium import time_limit
from markovkit.models.policy import Policy
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.simulation.agents import Agent, BeliefAgent, act_function, observe_function
from markovkit.simulation.environment import ModelEnv, POMDPEnv
from markovkit.simulation.process import checked_limit, key_of
from markovkit.simulation.returns import returns

LONGEST_UNASKED = 1_000_000
_HOW_TO_STOP = "Say how long to run with steps=, in run_episode or in to_env."


@dataclass(repr=False)
class Episode:
    """What happened, in order. There is one more observation than there are actions."""

    observations: list[Any]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False

    def total(self, discount: float = 1.0) -> float:
        """The return: the sum of the rewards, of which the first is not discounted."""
        return float(returns(self.rewards, discount)[0]) if self.rewards else 0.0

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        ending = "terminated" if self.terminated else "truncated"
        return f"<Episode: {len(self):,} steps, total reward {sum(self.rewards):.6g}, {ending}>"


def run_episode(
    env: Any,
    agent: Agent | Policy | BeliefPolicy | Callable[..., Any],
    *,
    steps: int | None = None,
    seed: Any = None,
) -> Episode:
    """Let an agent act until the environment ends the episode, or for `steps` steps at most.

    `agent` is an `Agent`, a `Policy`, or a function of the observation and perhaps `info`. `seed`
    fixes the environment, samples of its `action_space`, and the draws of a random policy.
    """
    limit = _limit(env, agent, steps)
    if seed is not None:
        seed = key_of(seed)
        env.action_space.seed(seed + 1)
    observation, info = env.reset(seed=seed)
    act = act_function(agent, env, env.np_random.spawn(1)[0])
    observe = observe_function(agent)
    if hasattr(agent, "reset"):
        agent.reset()
    episode = Episode([observation])
    for step in range(1, (LONGEST_UNASKED if limit is None else limit) + 1):
        action = act(observation, info)
        after, reward, terminated, truncated, info = env.step(action)
        truncated = truncated or (step == limit and not terminated)
        episode.observations.append(after)
        episode.actions.append(action)
        episode.rewards.append(float(reward))
        if observe is not None:
            observe(observation, action, reward, after, terminated, truncated)
        if terminated or truncated:
            episode.terminated, episode.truncated = bool(terminated), bool(truncated)
            return episode
        observation = after
    raise ModelError(
        f"The episode has not ended after {LONGEST_UNASKED:,} steps. The environment may be "
        f"endless, or the agent may be going in circles. {_HOW_TO_STOP}"
    )


def _limit(env: Any, agent: Any, steps: Any) -> int | None:
    """The step at which the loop itself must stop, if any."""
    if not isinstance(env, gymnasium.Env):
        raise ModelError(
            f"run_episode takes an environment, not {env!r:.60}. "
            "Make one with mk.to_env(model) or gymnasium.make."
        )
    policy = agent.policy if isinstance(agent, BeliefAgent) else agent
    limit = checked_limit(policy if isinstance(policy, Policy | BeliefPolicy) else None, steps)
    if limit is not None:
        return checked_count(limit, "steps=")
    if isinstance(env, ModelEnv | POMDPEnv) and env.limit is None and not env.model.terminal.any():
        raise ModelError(f"This model has no terminal state, so no episode ends. {_HOW_TO_STOP}")
    return time_limit(env)
