"""Double Q-learning (Sutton and Barto, section 6.7). Each step updates one table, at random:

    Q1(S, A) += alpha [R + g Q2(S', argmax_a Q1(S', a)) - Q1(S, A)]

We hold their mean, which is acted on: Q1 and Q2 are `q + side * q_difference` for side 1 and -1.
"""

from dataclasses import dataclass

import numpy as np

from markovkit.learning.learner import EXPLORATION, UpdateRule, ValueLearner
from markovkit.learning.state import (
    NONE,
    LearnerState,
    Step,
    alpha,
    count_allowed,
    epsilon,
    pairs_in,
    random_bits,
    random_or_greedy,
)
from markovkit.numerics.jit import inline
from markovkit.numerics.random import uniform

_FORCED_VISITS = 300


@inline
def _update(agent: LearnerState, step: Step) -> None:
    pair, side = step.pair, 1.0 if uniform(random_bits(agent)) < 0.5 else -1.0
    next_q = 0.0 if step.next_state == NONE else _other_q_at_argmax(agent, step.next_state, side)
    target = step.reward + agent.run[0].discount * next_q
    error = target - (agent.q[pair] + side * agent.q_difference[pair])
    change = alpha(agent, (agent.pair_visits[pair] + 1) / 2) * error  # each has half the visits
    agent.q[pair] += change / 2
    agent.q_difference[pair] += side * change / 2


@inline
def _other_q_at_argmax(agent: LearnerState, state: int, side: float) -> float:
    best, other, ties = -np.inf, 0.0, 0
    for pair in pairs_in(agent, state):
        own = agent.q[pair] + side * agent.q_difference[pair]
        if agent.allowed[pair] and own >= best:
            best, ties = own, ties + 1 if own == best else 1
            if ties == 1 or uniform(random_bits(agent)) * ties < 1:
                other = agent.q[pair] - side * agent.q_difference[pair]
    return other


@inline
def _choose(agent: LearnerState, state: int) -> int:
    """An action needs many visits before both tables rate it well, so new states explore."""
    forced, probability = agent.run[0].forced_visits, epsilon(agent, state)
    if forced:
        share = forced * count_allowed(agent, state) / (agent.visits[state] + 1)
        probability = max(probability, share)
    return random_or_greedy(agent, state, probability)


@dataclass(frozen=True, kw_only=True)
class DoubleQLearning(ValueLearner):
    """Two tables: one picks the best next action and the other values it. Q is their mean.

    Without `exploration`, it acts at random in a state until each action has had up to 300 tries,
    and then ever less.
    """

    rule = UpdateRule(_choose, _update)
    with_table = None

    def default_schedule(self, name: str, done: float, budget: float) -> dict[str, object]:
        if name == "exploration":
            return {name: (EXPLORATION(done), 0.0), "forced_visits": min(_FORCED_VISITS, budget)}
        return super().default_schedule(name, done, budget)
