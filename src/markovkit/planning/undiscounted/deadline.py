"""The probability of reaching a goal within a number of steps."""

from dataclasses import replace

import numpy as np

from markovkit.models.objectives import Objective
from markovkit.numerics.arrays import Mask
from markovkit.numerics.pairs import Pairs
from markovkit.planning.accuracy import SMALLEST_ATOL, Accuracy, Bounds
from markovkit.planning.plan import Plan
from markovkit.planning.question import Question


class Deadline(Plan):
    """A horizon in which the ends hold the process, and being at the goal finally is worth 1."""

    def __init__(self, question: Question, steps: int, goal: Mask, ends: Mask) -> None:
        self._goal, self._ends = goal, ends
        held = replace(question, pairs=_holding(question.model.pairs, ends))
        super().__init__(held, steps, 1.0, question.signed(goal.astype(np.float64)))

    def _objective(self, left: int) -> Objective:
        return replace(self._question.objective, within=left)  # type: ignore[type-var]

    def _accuracy(self) -> Accuracy:
        return Accuracy.of(self._question.settings, self._induction.problem.rewards, SMALLEST_ATOL)

    def _bounds(self, left: int) -> Bounds:
        least, most = self._goal.astype(np.float64), (self._goal | ~self._ends).astype(np.float64)
        if self._question.minimize:
            least, most = 0.0 - most, 0.0 - least
        return super()._bounds(left).within(least, most)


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
