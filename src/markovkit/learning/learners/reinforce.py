"""REINFORCE with baseline (Sutton and Barto, section 13.4): the target is the return G."""

from dataclasses import dataclass

from markovkit.learning.learner import UpdateRule
from markovkit.learning.learners.n_step import record_with_values, replayed_step
from markovkit.learning.learners.softmax import PolicyGradient, gradient_step, sample_softmax
from markovkit.learning.state import LearnerState
from markovkit.numerics.jit import inline


@inline
def _replay(agent: LearnerState) -> None:
    state, pair, target = replayed_step(agent)
    gradient_step(agent, state, pair, target)


@dataclass(frozen=True, kw_only=True)
class Reinforce(PolicyGradient):
    """After each episode, favour the actions whose returns beat their states' values."""

    rule = UpdateRule(sample_softmax, record_with_values, _replay)
    remembers = "episode"
