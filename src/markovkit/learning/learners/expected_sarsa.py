"""Expected SARSA (Sutton and Barto, section 6.6).

Q(S, A) += alpha [R + g sum_a pi(a | S') Q(S', a) - Q(S, A)], where pi is epsilon-greedy.
"""

from dataclasses import dataclass

from markovkit.learning.estimates import td_update
from markovkit.learning.learner import Decay, UpdateRule, ValueLearner, defaults
from markovkit.learning.state import (
    NONE,
    LearnerState,
    Step,
    epsilon,
    epsilon_greedy,
    max_q,
    pairs_in,
)
from markovkit.numerics.jit import inline


@inline
def _update(agent: LearnerState, step: Step) -> None:
    expected = max_q(agent, agent.q, step.next_state)
    if step.next_state != NONE:
        total, count = 0.0, 0
        for pair in pairs_in(agent, step.next_state):
            total += agent.q[pair] * agent.allowed[pair]
            count += agent.allowed[pair]
        expected += epsilon(agent, step.next_state) * (total / count - expected)
    td_update(agent, step.pair, step.reward + agent.run[0].discount * expected)


@dataclass(frozen=True, kw_only=True)
class ExpectedSARSA(ValueLearner):
    """Move Q(s, a) towards r + discount * the mean of Q(s', .) under the exploring policy."""

    rule = UpdateRule(epsilon_greedy, _update)
    with_features = defaults(step_size=Decay(0.7, 0.2), exploration=Decay(1, 0.002))
