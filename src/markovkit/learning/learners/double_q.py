"""Van Hasselt's double Q-learning. The two tables are `q + spare` and `q - spare`."""

from dataclasses import dataclass

import numpy as np

from markovkit.learning.learner import Rule, ValueLearner
from markovkit.learning.mind import NONE, Mind, Step, epsilon_greedy, pairs_in, random_bits, rate
from markovkit.numerics.jit import inline
from markovkit.numerics.sampling import uniform


@inline
def _second_opinion(mind: Mind, state: int, side: float) -> float:
    """What the other table makes of the action that this one likes best, or of one such."""
    best, opinion, ties = -np.inf, 0.0, 0
    for pair in pairs_in(mind, state):
        own = mind.q[pair] + side * mind.spare[pair]
        if mind.allowed[pair] and own >= best:
            best, ties = own, ties + 1 if own == best else 1
            if ties == 1 or uniform(random_bits(mind)) * ties < 1:
                opinion = mind.q[pair] - side * mind.spare[pair]
    return opinion


@inline
def _update(mind: Mind, step: Step) -> None:
    run, pair = mind.runs[0], step.pair
    side = 1.0 if uniform(random_bits(mind)) < 0.5 else -1.0
    future = 0.0 if step.after == NONE else _second_opinion(mind, step.after, side)
    error = step.reward + run.discount * future - (mind.q[pair] + side * mind.spare[pair])
    change = rate(run.step_size, (mind.tries[pair] + 1) / 2) * error  # each has half the tries
    mind.q[pair] += change / 2
    mind.spare[pair] += side * change / 2


@dataclass(frozen=True, kw_only=True)
class DoubleQLearning(ValueLearner):
    """Two tables: one picks the best next action and the other values it. Q is their mean."""

    rule = Rule(epsilon_greedy, _update)
