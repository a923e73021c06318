"""SARSA (Sutton and Barto, section 6.4): Q(S, A) += alpha [R + g Q(S', A') - Q(S, A)].

Sections 7.2 and 12.7 have its forms with n steps and with traces.
"""

from dataclasses import dataclass

from markovkit.learning.estimates import move_along_traces, td_update
from markovkit.learning.learner import TRACING, UpdateRule, ValueLearner
from markovkit.learning.learners.n_step import record_step, replay_q
from markovkit.learning.state import NONE, LearnerState, Step, epsilon_greedy
from markovkit.numerics.jit import inline


@inline
def _next_q(agent: LearnerState, step: Step) -> float:
    if step.next_state == NONE:
        return 0.0
    run = agent.run[0]
    run.pair = epsilon_greedy(agent, step.next_state)  # A', which the loop then takes
    return float(agent.q[run.pair])


@inline
def _update(agent: LearnerState, step: Step) -> None:
    td_update(agent, step.pair, step.reward + agent.run[0].discount * _next_q(agent, step))


@inline
def _update_traces(agent: LearnerState, step: Step) -> None:
    target = step.reward + agent.run[0].discount * _next_q(agent, step)
    move_along_traces(agent, True, step, target - agent.q[step.pair])


@inline
def _record(agent: LearnerState, step: Step) -> None:
    record_step(agent, step, _next_q(agent, step))


@dataclass(frozen=True, kw_only=True)
class SARSA(ValueLearner):
    """Move Q(s, a) towards r + discount * Q(s', a'), where a' is the action taken next.

    With `n_steps` the target has so many rewards before the estimate. With `trace_decay`, which is
    lambda, earlier pairs move too, by a share that fades.
    """

    n_steps: int = 1
    trace_decay: float | None = None

    rule = UpdateRule(epsilon_greedy, _update)
    n_step_rule = UpdateRule(epsilon_greedy, _record, replay_q)
    trace_rule = UpdateRule(epsilon_greedy, _update_traces)
    with_features = TRACING

    def default_schedule(self, name: str, done: float, budget: float) -> dict[str, object]:
        """A target that spans more steps has more noise."""
        span = min(self.n_steps, 10) / max(1 - (self.trace_decay or 0), 0.1)
        return {name: (self.first_step_size(done) / span, 0.5)} if name == "step_size" else {}
