"""TD(lambda) and n-step TD (Sutton and Barto, sections 12.2 and 7.1).

delta = R + g V(S') - V(S);   z(S) = 1;   V += alpha delta z;   z *= g lambda
"""

from dataclasses import dataclass

from markovkit.learning.estimates import move_along_traces
from markovkit.learning.learner import ByVisits, Decay, Learner, Schedule, UpdateRule, defaults
from markovkit.learning.learners.n_step import record_with_values, replay_values
from markovkit.learning.state import LearnerState, Step, sample_action, value_of
from markovkit.numerics.jit import inline


@inline
def _update(agent: LearnerState, step: Step) -> None:
    target = step.reward + agent.run[0].discount * value_of(agent, step.next_state)
    move_along_traces(agent, False, step, target - agent.values[step.state])


@dataclass(frozen=True, kw_only=True)
class TD(Learner):
    """Move V(s) by r + discount * V(s') - V(s), and earlier states by a share that fades.

    `trace_decay` is lambda: at 0 only the latest state moves. With `n_steps` in its place, the
    target has so many rewards before the estimate.
    """

    trace_decay: float = 0.0
    n_steps: int = 1
    step_size: Schedule | None = None

    rule = UpdateRule(sample_action, _update)
    n_step_rule = UpdateRule(sample_action, record_with_values, replay_values)
    learns = "values"
    with_table = defaults(step_size=ByVisits(0.7))
    with_features = defaults(step_size=Decay(0.3, 0.003))
