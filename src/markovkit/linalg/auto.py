"""Policy evaluation: go down a table of strategies until one does not stall."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.linalg.gcr import squared_norm
from markovkit.linalg.iterative import IterativeSolver
from markovkit.linalg.policy_equations import PolicyEquations, effective_horizon
from markovkit.linalg.strategies import LU, STRATEGIES, W_CYCLES, LinearSolver, Strategy
from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import SMALLEST_BLOCK
from markovkit.options import Options


class Allowance(NamedTuple):
    """Limits on work, in Jacobi sweeps."""

    waste: float = math.inf  # in all, by strategies that give way
    rival: float = math.inf  # in which plain sweeps would end the whole run
    most: float = math.inf  # on this policy


UNLIMITED = Allowance()


@dataclass
class Account:
    """The work of the strategies, in Jacobi sweeps."""

    wasted: float = 0.0  # by those that gave way
    work: float = 0.0  # of the one in use
    gained: float = 0.0  # by that one: the logarithms of the factors by which residuals shrank

    @property
    def spent(self) -> float:
        return self.wasted + self.work

    @property
    def pace(self) -> float:
        return self.gained / self.work if self.work else 0.0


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
        row = max(options.comm.gather([pairs.n_outcomes / pairs.n_rows]))
        self._entries = pairs.n_states * row
        # Costs are stated for threaded sweeps. In the cache, long rows make the rest cheaper too.
        self._scale = 1.0 if self._entries > SMALLEST_BLOCK else 0.6
        self._scale *= 1.0 if self._entries > tuning.CACHED else (row + 14) / (3.6 * (row + 1))
        if strategies[0] is not LU and horizon <= tuning.LONGEST_SWEPT_HORIZON:
            max_flops = min(max_flops, 3 * horizon * self._entries)  # what sweeps would cost
        self._equations = PolicyEquations(pairs, discount, options, max_flops)
        self.elimination = self._equations.elimination
        self.strategies, self._trace = strategies, options.trace  # the first is in use
        self._solver: LinearSolver | None = None
        self._may_go_back = W_CYCLES in strategies
        self.account, self._max_flops = Account(), max_flops
        self._refused = 0.0  # the waste that was allowed when LU last cost too much
        self.is_cut_short, self.gained = False, 0.0  # of the latest call with an allowance

    def use(self, choices: Indices) -> None:
        equations, own = self._equations, self._equations.own
        old, equations.choices = equations.choices, choices
        equations.drop_matrix()
        if all(equations.comm.gather([np.array_equal(choices[own], old[own])])):
            return
        strategy, solver = self.strategies[0], self._solver
        self.account.work += self._scale * strategy.cost[1] * (solver is not None)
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

    def can_try(self, allowed: float) -> bool:
        """Whether a trial of the present strategy would keep all the work so far within this."""
        once, setup, step = self.strategies[0].cost
        price = once * (not self.account.work) + setup + tuning.TRIAL_STEPS * step
        return max(self.account.spent + self._scale * price, 2 * self._refused) <= allowed

    def solve(self, b: Floats, reduction: float, allowed: Allowance = UNLIMITED) -> Floats:
        """Shrink the residual by the factor `reduction`, or as far as is possible and allowed.

        `b` is used up. If it is not finite, nor is the result.
        """
        equations, x = self._equations, np.zeros(len(b))
        own, self.is_cut_short, self.gained = equations.own, False, 0.0
        scale = max(equations.comm.gather([largest_magnitude(b[own])])) or 1.0  # for the squares
        if not scale < np.inf:
            return x + np.nan
        b[own] /= scale
        wanted = max(reduction, 1e-13) * self._norm(b)
        while True:
            strategy, account = self.strategies[0], self.account
            self._trace.begin(strategy.name)
            if self._solver is None:
                # LU has to be repeated for several policies.
                rounds = tuning.LU_ROUNDS if equations.pairs.has_choices else 1
                budget = allowed.rival * self._entries / (rounds * tuning.FLOP_COST)
                equations.max_flops = min(self._max_flops, budget)
                self._solver = strategy.build(equations)
                is_new = self._solver is not None and not account.work
                account.work += self._scale * sum(strategy.cost[:2]) * is_new
            if is_stalled := self._solver is not None:
                order = self._solver.order
                b, x = order.apply(b), order.apply(x)
                is_solved = self._improve(self._solver, b, x, wanted, allowed)
                x = order.restore(x)
                if is_solved or strategy.is_last_resort:
                    break
                b, self._solver = order.restore(b), None  # freed before its successor is built
            is_early = strategy is LU and equations.max_flops < self._max_flops
            self._refused = allowed.waste if is_early else 0.0
            if not (is_early or (is_stalled and strategy.retry(equations))):
                self._trace.give_way(strategy.name)
                self.strategies = self.strategies[1:]
            once, setup, step = strategy.cost
            # What a strategy did past its trial was no waste, since it then had to lead.
            trial = once + (setup + 3 * tuning.TRIAL_STEPS * step if is_stalled else setup / 3)
            lost = min(account.work if is_stalled else math.inf, self._scale * trial)
            self.account = Account(account.wasted + lost)
            if is_early or not self.can_try(allowed.waste):
                self.is_cut_short = True
                break
        equations.drop_matrix()
        with np.errstate(over="ignore"):
            x[own] *= scale
        return x

    def _improve(
        self, solver: LinearSolver, b: Floats, x: Floats, wanted: float, allowed: Allowance
    ) -> bool:
        if allowed is UNLIMITED:
            return solver.improve(b, x, wanted)
        account, step_cost = self.account, self._scale * self.strategies[0].cost[2]
        before, reduction = self._span(b), wanted / (self._norm(b) or 1.0)
        if isinstance(solver, IterativeSolver):
            most = max(allowed.most / step_cost, solver.rule.steps)  # enough to tell a stall
            has_ended, steps = solver.improve(b, x, wanted, most), solver.steps
            self.is_cut_short = steps >= most
        else:
            has_ended, steps, b[:] = solver.improve(b, x, wanted), 1, 0.0
        account.work += step_cost * steps
        if before > 0 and (after := max(self._span(b), 0.1 * reduction * before)) > 0:
            account.gained += (gained := math.log(before / after))
            self.gained += gained
        return has_ended

    def _span(self, b: Floats) -> float:
        own = b[self._equations.own]
        ends = self._equations.comm.gather([own.min(initial=np.inf), own.max(initial=-np.inf)])
        return float(max(ends[1::2]) - min(ends[::2]))

    def _norm(self, b: Floats) -> float:
        own = self._equations.own
        return math.sqrt(sum(self._equations.comm.gather([squared_norm(own.start, own.stop, b)])))
