"""Watkins's Q-learning."""

from dataclasses import dataclass

from markovkit.learning.learner import Rule, ValueLearner
from markovkit.learning.mind import Mind, Step, epsilon_greedy, highest, nudge
from markovkit.numerics.jit import inline


@inline
def _update(mind: Mind, step: Step) -> None:
    nudge(mind, mind.q, step.pair, step.reward, highest(mind, mind.q, step.after))


@dataclass(frozen=True, kw_only=True)
class QLearning(ValueLearner):
    """Move Q(s, a) towards r + discount * max Q(s', .), whatever is done next."""

    rule = Rule(epsilon_greedy, _update)
