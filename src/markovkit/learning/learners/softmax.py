"""The policy gradient step of a softmax of preferences h (Sutton and Barto, chapter 13).

    delta = target - V(S);   V(S) += alpha_V delta;   h(S, a) += alpha delta [1(a = A) - pi(a | S)]

Ours has no factor g^t, adds the gradient of the entropy, and divides the actor's delta by its root
mean square so far, so that the unit of reward drops out.
"""

from dataclasses import dataclass

import numpy as np

from markovkit.learning.estimates import move
from markovkit.learning.learner import ByVisits, Decay, Learner, Schedule, defaults
from markovkit.learning.state import LearnerState, max_q, pairs_in, rate, sample_action
from markovkit.numerics.jit import i64, inline

_LARGEST_ADVANTAGE = 5.0  # in root mean squares, so that a first reward decides nothing


@inline
def sample_softmax(agent: LearnerState, state: int) -> int:
    _softmax(agent, state)
    return sample_action(agent, state)


@inline
def gradient_step(agent: LearnerState, state: int, taken: int, target: float) -> None:
    run, h, pi = agent.run[0], agent.preferences, agent.action_probs
    visits, advantage = agent.visits[state], target - agent.values[state]
    move(agent, agent.values, False, state, run.critic_step_size, visits, advantage)
    run.squared_advantages += advantage**2
    run.n_advantages += 1
    if run.squared_advantages > 0:
        advantage /= np.sqrt(run.squared_advantages / run.n_advantages)
    advantage = min(max(advantage, -_LARGEST_ADVANTAGE), _LARGEST_ADVANTAGE)
    _softmax(agent, state)
    exploration, mean = rate(run.exploration, visits), 0.0
    for pair in pairs_in(agent, state):
        mean += pi[pair] * h[pair]
    for pair in pairs_in(agent, state):
        for_reward = advantage * ((i64(pair) == taken) - pi[pair])
        for_entropy = pi[pair] * (mean - h[pair])
        move(
            agent, h, True, i64(pair), run.step_size, visits, for_reward + exploration * for_entropy
        )


@inline
def _softmax(agent: LearnerState, state: int) -> None:
    h, pi = agent.preferences, agent.action_probs
    top, total = max_q(agent, h, state), 0.0
    for pair in pairs_in(agent, state):
        pi[pair] = np.exp(h[pair] - top) if agent.allowed[pair] else 0.0
        total += pi[pair]
    for pair in pairs_in(agent, state):
        pi[pair] /= total


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(Learner):
    """`exploration` weighs the policy's entropy against the advantage, whose usual size is 1."""

    step_size: Schedule | None = None
    exploration: Schedule | None = None
    critic_step_size: Schedule | None = None

    learns = "preferences"
    with_table = defaults(
        step_size=0.05, exploration=Decay(1, 0.01), critic_step_size=ByVisits(0.4)
    )
    with_features = defaults(step_size=0.5, exploration=Decay(0.1, 0.01), critic_step_size=0.5)
