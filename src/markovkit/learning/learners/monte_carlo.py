"""Every-visit Monte Carlo prediction and on-policy control (Sutton and Barto, 5.1 and 5.4)."""

from dataclasses import dataclass

from markovkit.learning.learner import (
    ByVisits,
    Decay,
    Learner,
    Schedule,
    UpdateRule,
    ValueLearner,
    defaults,
)
from markovkit.learning.learners.n_step import (
    record_step,
    record_with_values,
    replay_q,
    replay_values,
)
from markovkit.learning.state import LearnerState, Step, epsilon_greedy, max_q, sample_action
from markovkit.numerics.jit import inline


@inline
def _record(agent: LearnerState, step: Step) -> None:
    record_step(agent, step, max_q(agent, agent.q, step.next_state) if step.is_last else 0.0)


@dataclass(frozen=True, kw_only=True)
class MonteCarloPrediction(Learner):
    """After each episode, move V(s) towards the return that followed every visit to s."""

    step_size: Schedule | None = None

    rule = UpdateRule(sample_action, record_with_values, replay_values)
    learns = "values"
    remembers = "episode"
    with_table = defaults(step_size=ByVisits())
    with_features = defaults(step_size=ByVisits(0.7))


@dataclass(frozen=True, kw_only=True)
class MonteCarloControl(ValueLearner):
    """After each episode, move Q(s, a) towards the return that followed every try of a in s."""

    rule = UpdateRule(epsilon_greedy, _record, replay_q)
    remembers = "episode"
    with_table = defaults(step_size=ByVisits(0.6), exploration=Decay(1, 0.05))
    with_features = defaults(step_size=Decay(0.1, 0.01), exploration=Decay(0.3, 0.02))
