"""The stochastic shortest path problem (Bertsekas and Tsitsiklis 1991), as a maximum.

Every undiscounted objective comes down to it: the best sum of rewards until a state of known value
is entered. It is well posed if each state can end, and each improper policy loses without limit.
"""

from dataclasses import dataclass

import numpy as np

from markovkit.bounds.interval_backup import IntervalBellman
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Bounds
from markovkit.numerics.arrays import Floats, Indices, Mask
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.jit import kernel


@dataclass
class ShortestPath:
    """The `maybe` states are to be solved. `lower`, `upper` and `choices` hold the others'."""

    problem: Problem
    graph: Graph
    maybe: Mask
    allowed: Mask  # pairs of maybe states that may be used
    lower: Floats
    upper: Floats
    choices: Indices
    can_loop: bool = False  # whether a policy could stay among the maybe states for ever

    @classmethod
    def of(cls, problem: Problem, ends: Mask, end_values: Floats) -> "ShortestPath":
        graph, values = Graph(problem.pairs), np.where(ends, end_values, 0.0)
        choices = problem.pairs.first_pair[:-1].astype(np.int32)
        return cls(problem, graph, ~ends, graph.pairs_of(~ends), values, values.copy(), choices)

    def fix_values(self, states: Mask, value: float) -> None:
        """Give this value to those of the states that have none."""
        if _close(states, float(value), self.maybe, self.lower, self.upper):
            self.allowed &= self.graph.pairs_of(self.maybe)

    def bounds(
        self, bellman: IntervalBellman, unsolved: Indices, known: tuple[Floats, Floats, Indices]
    ) -> Bounds:
        """Complete a solver's bounds and choices, which say nothing of the `unsolved` states."""
        lower, upper, choices = known
        if len(unsolved):
            is_unsolved = np.zeros(len(lower), np.bool_)
            is_unsolved[unsolved], lower[unsolved], upper[unsolved] = True, -np.inf, np.inf
            self.graph.choose(onward := self.allowed & self.graph.pairs_of(is_unsolved), choices)
            if self.can_loop:  # an endless loss here would undo an endless gain that leads here
                self.graph.can_reach(~is_unsolved, onward, choices)
        _clip_by_signs(bellman, self.maybe, lower, upper)
        return Bounds.between(lower, upper, choices)


@kernel
def _close(states: Mask, value: float, maybe: Mask, lower: Floats, upper: Floats) -> bool:
    closed = 0
    for state in range(len(maybe)):
        closing = states[state] & maybe[state]
        lower[state] = value if closing else lower[state]
        upper[state] = value if closing else upper[state]
        maybe[state], closed = maybe[state] ^ closing, closed + closing
    return closed > 0


@kernel
def _clip_by_signs(bellman: IntervalBellman, maybe: Mask, lower: Floats, upper: Floats) -> None:
    """Without losses no state is worth less than the worst end, and likewise without gains."""
    least, most = np.inf, -np.inf
    for state in range(len(maybe)):
        if not maybe[state] and abs(lower[state]) < np.inf:
            least, most = min(least, lower[state]), max(most, upper[state])
    loses = gains = bellman.reward_error > 0
    for pair in range(len(bellman.allowed)):
        loses |= bellman.allowed[pair] & (bellman.rewards[pair] < 0)
        gains |= bellman.allowed[pair] & (bellman.rewards[pair] > 0)
    least, most = -np.inf if loses else least, np.inf if gains else most
    for state in range(len(maybe)):  # written so that the NaN of an overflow gives way too
        lower[state] = least if maybe[state] & (not lower[state] > least) else lower[state]
        upper[state] = most if maybe[state] & (not upper[state] < most) else upper[state]
