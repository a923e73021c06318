"""Williams's REINFORCE, with a baseline."""

from dataclasses import dataclass

from markovkit.learning.learner import Rule
from markovkit.learning.learners.softmax import PolicyGradient, by_softmax, reinforce
from markovkit.learning.memory import finished_episode
from markovkit.learning.mind import Mind, Step
from markovkit.numerics.jit import inline


@inline
def _update(mind: Mind, step: Step) -> None:
    for age in range(finished_episode(mind, step)):
        entry = mind.memory[age]
        reinforce(mind, int(entry.state), int(entry.pair), entry.reward)


@dataclass(frozen=True, kw_only=True)
class Reinforce(PolicyGradient):
    """After each episode, favour the actions whose returns beat their states' values."""

    rule = Rule(by_softmax, _update)
    remembers = "episode"
