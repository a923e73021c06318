"""Policy evaluation: go down a table of strategies until one does not stall."""

import math

import numpy as np

from markovkit import tuning
from markovkit.linalg.gcr import squared_norm
from markovkit.linalg.iterative import IterativeSolver
from markovkit.linalg.policy_equations import PolicyEquations, effective_horizon
from markovkit.linalg.strategies import LU, STRATEGIES, W_CYCLES, LinearSolver, Strategy
from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.pairs import Pairs
from markovkit.options import Options


class PolicySolver:
    """Solves (I - discount P) x = b for the pairs last given to `use`.

    It stays with the strategy that it has come to, since the next policy is much like the last.
    On a rank, only the own states' parts of `b` and `x` count.
    """

    def __init__(
        self,
        pairs: Pairs,
        discount: float,
        options: Options,
        strategies: tuple[Strategy, ...] = STRATEGIES,
    ) -> None:
        max_flops, horizon = tuning.MOST_FLOPS, effective_horizon(discount)
        if strategies[0] is not LU and horizon <= tuning.LONGEST_SWEPT_HORIZON:
            policy_entries = pairs.n_states * pairs.n_outcomes / pairs.n_rows
            max_flops = min(max_flops, 3 * horizon * policy_entries)  # what sweeps would cost
        self._equations = PolicyEquations(pairs, discount, options, max_flops)
        self.strategies, self._trace = strategies, options.trace  # the first is in use
        self._solver: LinearSolver | None = None
        self._may_go_back = W_CYCLES in strategies

    def use(self, choices: Indices) -> None:
        equations, own = self._equations, self._equations.own
        old, equations.choices = equations.choices, choices
        if all(equations.comm.gather([np.array_equal(choices[own], old[own])])):
            return
        strategy, solver = self.strategies[0], self._solver
        if strategy is LU and self._may_go_back:  # one wild policy says little of the next
            self.strategies, self._may_go_back = (W_CYCLES, *self.strategies), False
        elif isinstance(solver, IterativeSolver):
            self._trace.begin(strategy.name)
            is_stale = strategy.is_downwind and equations.is_stale(tuning.STALE_ORDER)
            if not is_stale and equations.switch_in_place(old, solver):
                remade = solver.make(solver.system, solver.row_blocks)
                solver.precondition = remade or solver.precondition
                return
        self._solver = None

    def solve(self, b: Floats, reduction: float) -> Floats:
        """Shrink the residual by the factor `reduction`, or as far as proves possible.

        `b` is used up. If it is not finite, nor is the result.
        """
        equations, x = self._equations, np.zeros(len(b))
        own, gather = equations.own, equations.comm.gather
        scale = max(gather([largest_magnitude(b[own])])) or 1.0  # keeps squares in range
        if not scale < np.inf:
            return x + np.nan
        b[own] /= scale
        norm = math.sqrt(sum(gather([squared_norm(own.start, own.stop, b)])))
        while True:
            strategy = self.strategies[0]
            self._trace.begin(strategy.name)
            self._solver = self._solver or strategy.build(equations)
            is_stalled = self._solver is not None
            if self._solver is not None:
                order = self._solver.order
                b, x = order.apply(b), order.apply(x)
                is_solved = self._solver.improve(b, x, max(reduction, 1e-13) * norm)
                x = order.restore(x)
                if is_solved or strategy.is_last_resort:
                    with np.errstate(over="ignore"):
                        x[own] *= scale
                    return x
                b, self._solver = order.restore(b), None  # freed before its successor is built
            if not (is_stalled and strategy.retry(equations)):
                self._trace.give_way(strategy.name)
                self.strategies = self.strategies[1:]
