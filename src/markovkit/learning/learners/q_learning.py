"""Q-learning (Sutton and Barto, section 6.5), and Watkins's Q(lambda) (section 12.10).

    Q(S, A) += alpha [R + g max_a Q(S', a) - Q(S, A)]

Maximisation bias grows with the step size, the noise and the number of actions, so by default

    alpha <= (5 |target| / (g * noise * actions))^2 / sqrt(updates).

The noise is the distance between a pair's successive targets. It, the target and the actions are
means over the steps so far, and `updates` is what the whole run has for each pair. This cap is our
own, and rests on measurement, not on a proof.
"""

from dataclasses import dataclass

from markovkit.learning.estimates import clear_traces, move_along_traces, td_update
from markovkit.learning.learner import TRACING, UpdateRule, ValueLearner
from markovkit.learning.state import (
    LearnerState,
    Step,
    count_allowed,
    epsilon_greedy,
    max_q,
)
from markovkit.numerics.jit import inline


@inline
def q_learning_update(agent: LearnerState, step: Step) -> None:
    run = agent.run[0]
    target = step.reward + run.discount * max_q(agent, agent.q, step.next_state)
    if run.cap_factor:
        _cap_step_size(agent, step, target)
    td_update(agent, step.pair, target)


@inline
def _update_traces(agent: LearnerState, step: Step) -> None:
    run = agent.run[0]
    if agent.q[step.pair] < max_q(agent, agent.q, step.state):
        clear_traces(agent)  # what follows says nothing of the greedy policy
    target = step.reward + run.discount * max_q(agent, agent.q, step.next_state)
    if run.cap_factor:
        _cap_step_size(agent, step, target)
    move_along_traces(agent, True, step, target - agent.q[step.pair])


@inline
def _cap_step_size(agent: LearnerState, step: Step, target: float) -> None:
    run = agent.run[0]
    run.target_sum += abs(target)
    run.noise_sum += run.discount * abs(target - agent.last_targets[step.pair])
    run.action_sum += count_allowed(agent, step.state)
    agent.last_targets[step.pair] = target
    if run.noise_sum > 0:
        cap = run.cap_factor * (run.target_sum / run.noise_sum * run.steps / run.action_sum) ** 2
        run.step_size_cap = cap if cap < 1 else 1.0


@dataclass(frozen=True, kw_only=True)
class CappedLearner(ValueLearner):
    def default_schedule(self, name: str, done: float, budget: float) -> dict[str, object]:
        own = super().default_schedule(name, done, budget)
        return own and own | {"cap_factor": 25 / budget**0.5}


@dataclass(frozen=True, kw_only=True)
class QLearning(CappedLearner):
    """Move Q(s, a) towards r + discount * max Q(s', .), whatever is done next.

    Without a `step_size`, it falls with a pair's tries, and is small amid noise and many actions.
    With `trace_decay`, earlier pairs move too, back to the last action that was not greedy.
    """

    trace_decay: float | None = None

    rule = UpdateRule(epsilon_greedy, q_learning_update)
    trace_rule = UpdateRule(epsilon_greedy, _update_traces)
    with_features = TRACING
