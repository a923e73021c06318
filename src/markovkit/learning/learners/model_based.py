"""MBIE-EB (Strehl and Littman 2008, An analysis of model-based interval estimation).

    Q(s, a) = R(s, a) + g sum_s' P(s' | s, a) max_a' Q(s', a') + beta / sqrt(n(s, a))

Ours lets beta grow, backs up only a few pairs a step, and keeps `q` without the bonus as well.
"""

from dataclasses import dataclass

import numpy as np

from markovkit.learning.learner import Learner, UpdateRule
from markovkit.learning.learners.dyna_q import update_model
from markovkit.learning.state import NONE, LearnerState, Step, greedy, max_q
from markovkit.numerics.jit import inline

_LEAST_RANGE = 1e-200  # while no reward has been seen, a bonus of any size leads the same way


@inline
def _choose(agent: LearnerState, state: int) -> int:
    return greedy(agent, agent.optimistic_q, state)


@inline
def _update(agent: LearnerState, step: Step) -> None:
    run, reward = agent.run[0], step.reward
    run.min_reward, run.max_reward = min(run.min_reward, reward), max(run.max_reward, reward)
    update_model(agent, step)
    _back_up(agent, step.pair)
    run.replays = int(run.planning_steps)


@inline
def _plan(agent: LearnerState) -> None:
    run = agent.run[0]
    run.cursor = (run.cursor or run.n_seen_pairs) - 1
    _back_up(agent, int(agent.seen_pairs[run.cursor]))


@inline
def _back_up(agent: LearnerState, pair: int) -> None:
    run, at, n = agent.run[0], agent.newest_outcome[pair] - 1, agent.pair_visits[pair]
    # Beta grows, since a reward that was never seen may be larger than any that was.
    reward_range = max(run.max_reward - run.min_reward, _LEAST_RANGE)
    beta = run.bonus * reward_range * np.sqrt(np.sqrt(run.steps))
    v_max = (run.max_reward + beta) / max(1 - run.discount, 1 / run.episode_steps)
    plain, optimistic = 0.0, 0.0
    while at != NONE:
        outcome = agent.outcomes[at]
        state, at = outcome.next_state, outcome.earlier
        upper = min(max_q(agent, agent.optimistic_q, state), v_max)
        plain += outcome.count * (outcome.reward + run.discount * max_q(agent, agent.q, state))
        optimistic += outcome.count * (outcome.reward + run.discount * upper)
    agent.q[pair], agent.optimistic_q[pair] = plain / n, optimistic / n + beta / np.sqrt(n)


@dataclass(frozen=True, kw_only=True)
class ModelBased(Learner):
    """Count what happens, and act as if what was seldom tried paid more.

    At step t, a pair tried n times gets `bonus * t ** 0.25 / sqrt(n)` times the range of the
    rewards seen. After each step, its pair and `planning_steps` others get a full Bellman backup.
    """

    bonus: float = 0.1
    planning_steps: int = 2

    rule = UpdateRule(_choose, _update, _plan)
    remembers = "outcomes"

    def initialize(self, agent: LearnerState) -> None:
        agent.optimistic_q[:] = np.inf
