"""The sum of a fixed number of rewards."""

from collections.abc import Mapping

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.objectives import Horizon
from markovkit.models.rewards import LARGEST_REWARD
from markovkit.numerics.arrays import Floats
from markovkit.planning.plan import Plan
from markovkit.planning.question import Question
from markovkit.planning.solution import Solution

_MOST_PRECISE_STEPS = 1_000_000


def solve(question: Question, objective: Horizon) -> Solution:
    """Where rounding adds up to too much, the steps are taken again in twice the precision."""
    discount = objective.discount_or(question.model.discount)
    terms = question, objective.steps, discount, final_values(question, objective)
    solution = Plan(*terms).solve()
    if solution.converged or question.settings.is_late or objective.steps > _MOST_PRECISE_STEPS:
        return solution
    precise = Plan(*terms, is_precise=True).solve()
    return precise if precise.converged else solution


def final_values(question: Question, objective: Horizon) -> Floats:
    """What each state is worth when the steps are over, in the solvers' sign."""
    model = question.model
    if objective.final is None:
        return np.zeros(len(model.states))
    remedy = f"Give a number within +-{LARGEST_REWARD:g}."
    final = question.given_values(objective.final, "final=", remedy)
    ended = model.terminal & (final != 0)
    if isinstance(objective.final, Mapping) and ended.any():
        raise ModelError(
            f"final= names {question.naming(ended)}, where the process has already ended. "
            "Pay a terminal state through the reward for entering it."
        )
    return np.where(model.terminal, 0.0, final)
