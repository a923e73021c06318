"""Dyna-Q (Sutton and Barto, section 8.2).

The book's model keeps each pair's last outcome. Ours counts them all, so the world may be random.
"""

from dataclasses import dataclass

from markovkit.learning.estimates import td_update
from markovkit.learning.learner import UpdateRule
from markovkit.learning.learners.q_learning import CappedLearner, q_learning_update
from markovkit.learning.state import (
    NONE,
    LearnerState,
    Step,
    epsilon_greedy,
    max_q,
    random_bits,
)
from markovkit.numerics.jit import inline
from markovkit.numerics.random import below, uniform


@inline
def _update(agent: LearnerState, step: Step) -> None:
    q_learning_update(agent, step)
    update_model(agent, step)
    agent.run[0].replays = int(agent.run[0].planning_steps)


@inline
def _plan(agent: LearnerState) -> None:
    run = agent.run[0]
    pair = int(agent.seen_pairs[below(run.n_seen_pairs, random_bits(agent))])
    reward, next_state = _sample_model(agent, pair)
    td_update(agent, pair, reward + run.discount * max_q(agent, agent.q, next_state))


@inline
def update_model(agent: LearnerState, step: Step) -> None:
    """Add a step to its pair's list of next states, each with its count and its mean reward."""
    run, outcomes = agent.run[0], agent.outcomes
    at = newest = agent.newest_outcome[step.pair] - 1
    if at == NONE:
        agent.seen_pairs[run.n_seen_pairs] = step.pair
        run.n_seen_pairs += 1
    while at != NONE and outcomes[at].next_state != step.next_state:
        at = outcomes[at].earlier
    if at == NONE:
        at = run.n_outcomes
        outcomes[at].next_state, outcomes[at].earlier = step.next_state, newest
        agent.newest_outcome[step.pair] = run.n_outcomes = at + 1
    outcome = outcomes[at]
    outcome.count += 1
    outcome.reward += (step.reward - outcome.reward) / outcome.count


@inline
def _sample_model(agent: LearnerState, pair: int) -> tuple[float, int]:
    outcome = agent.outcomes[agent.newest_outcome[pair] - 1]
    left = uniform(random_bits(agent)) * agent.pair_visits[pair] - outcome.count
    while left >= 0 and outcome.earlier != NONE:
        outcome = agent.outcomes[outcome.earlier]
        left -= outcome.count
    return outcome.reward, outcome.next_state


@dataclass(frozen=True, kw_only=True)
class DynaQ(CappedLearner):
    """Q-learning from each real step, and from `planning_steps` remembered ones after it."""

    planning_steps: int = 5

    rule = UpdateRule(epsilon_greedy, _update, _plan)
    remembers = "outcomes"

    def default_schedule(self, name: str, done: float, budget: float) -> dict[str, object]:
        return super().default_schedule(name, done, budget * (1 + self.planning_steps))
