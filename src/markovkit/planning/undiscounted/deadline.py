"""The probability of reaching a goal within a number of steps."""

from dataclasses import replace

import numpy as np

from markovkit.models.objectives import Objective
from markovkit.numerics.arrays import Mask
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.precise import ROUNDOFF, UNDERFLOW
from markovkit.numerics.stochastic import row_rounding
from markovkit.planning.accuracy import SMALLEST_ATOL, Accuracy, Bounds
from markovkit.planning.horizon import Plan
from markovkit.planning.question import Question


class Deadline(Plan):
    """A horizon in which the ends hold the process, and being at the goal finally is worth 1."""

    def __init__(self, question: Question, steps: int, goal: Mask, ends: Mask) -> None:
        self._goal, self._ends = goal, ends
        held = replace(question, pairs=_holding(question.model.pairs, ends))
        super().__init__(held, steps, 1.0, question.signed(goal * 1.0))
        states = np.diff(question.model.pairs.first_pair).max() if question.policy else 1
        longest = int(states) * question.model.pairs.longest_row() + 1
        self._rounding = row_rounding(longest) + 2 * ROUNDOFF

    def _objective(self, left: int) -> Objective:
        return replace(self._question.objective, within=left)  # type: ignore[type-var]

    def _accuracy(self) -> Accuracy:
        return Accuracy.of(self._question.settings, self._problem.rewards, SMALLEST_ATOL)

    def _bounds(self, left: int) -> Bounds:
        """Nothing is subtracted, so each probability keeps its relative accuracy."""
        bounds = super()._bounds(left)
        lower, upper = np.zeros(len(bounds.values)), np.ones(len(bounds.values))
        if left <= self._induction.latest.left:
            chances, error = np.abs(bounds.values), np.expm1(1.01 * left * self._rounding)
            underflow = left * UNDERFLOW * self._rounding / ROUNDOFF
            lower, upper = chances * (1 - error) - underflow, chances * (1 + error) + underflow
        lower[self._ends] = upper[self._ends] = self._goal[self._ends]
        lower, upper = lower.clip(0, 1), upper.clip(0, 1)
        if self._question.minimize:
            lower, upper = 0.0 - upper, 0.0 - lower
        lower, upper = np.maximum(lower, bounds.lower), np.minimum(upper, bounds.upper)
        return Bounds(bounds.values.clip(lower, upper), lower, upper, bounds.choices)


def _holding(pairs: Pairs, states: Mask) -> Pairs:
    """The same pairs, but those of these states stay where they are."""
    held, owner = np.flatnonzero(states), pairs.state_of_pair()
    own_row = len(pairs.first_outcome) - 2 + np.cumsum(states)
    return Pairs.of(
        np.append(pairs.first_outcome, len(pairs.targets) + 1 + np.arange(len(held))),
        np.append(pairs.targets, held),
        np.append(pairs.probabilities, np.ones(len(held))),
        first_pair=pairs.first_pair,
        row_of_pair=np.where(states[owner], own_row[owner], pairs.row_of_pair),
    )
