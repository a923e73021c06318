"""n-step returns (Sutton and Barto, section 7.1): G = R1 + g R2 + ... + g^n (an estimate).

n is the length of `episode`, a ring. Monte Carlo is the case in which it holds a whole episode.
Where an episode is truncated, the estimate of its last state stands in for the rest of G.
"""

from markovkit.learning.estimates import move, refresh
from markovkit.learning.state import LearnerState, Step, value_of
from markovkit.numerics.jit import i64, inline


@inline
def record_step(agent: LearnerState, step: Step, future: float) -> None:
    """Turn into returns the rewards of the steps that are due, and have those replayed."""
    run, n = agent.run[0], len(agent.episode)
    entry = agent.episode[(run.t - 1) % n]
    entry.state, entry.pair, entry.reward = step.state, step.pair, step.reward
    if step.is_last or run.t >= n:
        oldest = max(run.t - n, 0)
        for t in range(run.t - 1, oldest - 1, -1):
            entry = agent.episode[t % n]
            future = entry.reward + run.discount * future
            if step.is_last or t == oldest:
                entry.reward = future
        run.replays, run.cursor = run.t - oldest if step.is_last else 1, oldest


@inline
def record_with_values(agent: LearnerState, step: Step) -> None:
    record_step(agent, step, value_of(agent, step.next_state))


@inline
def replayed_step(agent: LearnerState) -> tuple[int, int, float]:
    """The state, the pair and the return G of each step, in the order in which they were taken."""
    run = agent.run[0]
    entry = agent.episode[run.cursor % len(agent.episode)]
    run.cursor += 1
    refresh(agent, agent.features, i64(entry.state))
    return i64(entry.state), i64(entry.pair), entry.reward


@inline
def replay_values(agent: LearnerState) -> None:
    """V(S) += alpha [G - V(S)]"""
    state, _, target = replayed_step(agent)
    agent.return_counts[state] += 1  # the visits have run ahead
    count, error = agent.return_counts[state], target - agent.values[state]
    move(agent, agent.values, False, state, agent.run[0].step_size, count, error)


@inline
def replay_q(agent: LearnerState) -> None:
    """Q(S, A) += alpha [G - Q(S, A)]"""
    _, pair, target = replayed_step(agent)
    agent.return_counts[pair] += 1
    count, error = agent.return_counts[pair], target - agent.q[pair]
    move(agent, agent.q, True, pair, agent.run[0].step_size, count, error)
