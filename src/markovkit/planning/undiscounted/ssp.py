"""Solve a shortest path problem one strongly connected component at a time, nearest the end first.

Each component gets the first of these that proves its bounds:

1. topological value iteration, in one compiled loop (`topological_vi`);
2. policy iteration by LU on each policy's cyclic part (`direct_pi`);
3. policy iteration on lowered and on raised rewards (`perturbed_pi`);
4. policy iteration in fractions (`bounds.rational`).
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from markovkit import tuning
from markovkit.bounds.interval_backup import IntervalBellman, are_inductive
from markovkit.bounds.rational import solve_exactly
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.tolerance import Bounds, Check, Tolerance
from markovkit.numerics.arrays import Indices
from markovkit.numerics.graph.scc import Components, strong_components
from markovkit.options import Options, OutOfTime, Progress
from markovkit.planning.convergence import best_of_tries
from markovkit.planning.undiscounted.cutset import SchurWorkspace
from markovkit.planning.undiscounted.direct_pi import direct_policy_iteration
from markovkit.planning.undiscounted.perturbed_pi import SccSolver
from markovkit.planning.undiscounted.scc_sweeps import NO_SUBPROBLEM, Subproblem, extract_scc
from markovkit.planning.undiscounted.topological_vi import (
    Cursor,
    SweepBudget,
    topological_value_iteration,
)

_SWEEP_BUDGETS = {
    "auto": SweepBudget(tuning.SCC_SWEEPS, tuning.SCC_WORK),
    "value_iteration": SweepBudget(3e6, 0.0),
}
# Each pass lets a component use this share of the tolerance. The later ones are for values that
# cancel, and so need more digits of the values after them.
_SHARES = (0.5, 1e-3, 1e-7)


def solve_ssp(ssp: ShortestPath, tolerance: Tolerance, options: Options) -> Check:
    options.trace.begin("graph analysis")
    bellman = IntervalBellman.of(ssp.problem.pairs, ssp.allowed, ssp.problem.rewards)
    components = strong_components(ssp.problem.pairs, ssp.maybe, ssp.allowed)

    def tries() -> Iterator[Check]:
        for share in _SHARES:
            scc_pass = _SccPass(ssp, bellman, components, tolerance.times(share), options)
            with suppress(OutOfTime):
                scc_pass.run()
            yield tolerance.check(ssp.bounds(bellman, scc_pass.unsolved, scc_pass.known))
            if scc_pass.is_capped or len(scc_pass.unsolved):
                break

    best = best_of_tries(tries())
    assert best is not None
    if not best.converged:
        known = ssp.lower.copy(), ssp.upper.copy(), ssp.choices.copy()
        if solve_exactly(ssp.problem, components.states, ssp.allowed, known, options):
            return tolerance.check(Bounds.between(*known))
    return best


def _fewer_sweeps(budget: SweepBudget) -> SweepBudget:
    return budget._replace(sweeps=min(budget.sweeps, tuning.SCC_SWEEPS_AFTER_FAILURE))


class _SccPass:
    """Fills in `known`: the lower bounds, upper bounds and choices of all states."""

    def __init__(
        self,
        ssp: ShortestPath,
        bellman: IntervalBellman,
        components: Components,
        tolerance: Tolerance,
        options: Options,
    ) -> None:
        self._bellman, self._problem, self._can_loop = bellman, ssp.problem, ssp.can_loop
        self._components = components
        self.known = ssp.lower.copy(), ssp.upper.copy(), ssp.choices.copy()
        self._tolerance, self._options = tolerance, options
        self._method, self._done = options.method or "auto", 0
        self._slack = max(4 * bellman.rounding, min(2e-3 * tolerance.share * tolerance.rtol, 1e-8))
        self._budget = _SWEEP_BUDGETS.get(self._method, SweepBudget(0.0, 0.0))
        self._has_cycles = len(components.states) > components.n_components
        is_large = self._has_cycles and np.diff(components.first).max() >= tuning.LARGE_SCC
        if is_large and bellman.may_cancel():  # spare it a second pass
            self._slack = 4 * bellman.rounding
            self._budget = _fewer_sweeps(self._budget) if self._method == "auto" else self._budget
        self._is_chain = np.count_nonzero(bellman.allowed) == len(components.states)
        self._tries_direct = self._method == "auto" and not self._is_chain
        self._tries_fractions = True
        self.is_capped = False  # whether an upper bound is only that of the best exit

    @property
    def unsolved(self) -> Indices:
        return self._components.states[self._components.first[self._done] :]

    def run(self) -> None:
        first, size = self._components.first, len(self._components.states)
        scc = Subproblem.room(self._bellman.pairs, size) if self._has_cycles else NO_SUBPROBLEM
        table = SchurWorkspace.room(size) if self._is_chain and self._method == "auto" else None
        cursor, reach, budget = Cursor(), 0, self._budget
        name = "topological value iteration" if budget.sweeps else "backups of single states"
        while True:
            self._options.trace.begin(name)
            tools = self._slack, budget, scc, table, *self.known
            *counts, is_stuck = topological_value_iteration(
                self._bellman, self._components, cursor, *tools
            )
            cursor = Cursor(*counts)
            self._done = cursor.component
            if not len(self.unsolved) or (is_stuck and self._method == "value_iteration"):
                return
            begin, end = first[self._done], self._done + 1
            self._options.reached = Progress(self._done, fraction=begin / size)
            self._options.check_deadline()
            if not is_stuck:
                continue
            if budget.sweeps:
                self._options.trace.give_way(name)
            if first[end] - begin < tuning.SMALL_SCC:
                # Each call from Python takes more small components with it, so the calls stay few.
                end = max(end, int(np.searchsorted(first, begin + reach, side="right")) - 1)
                reach = 2 * reach + 16
            states = self._components.states[begin : first[end]]
            # Components of one model tend to be alike, so what has failed is tried less.
            if self._tries_direct and not self._solve_directly(states, scc):
                self._tries_direct = False
                self._options.trace.give_way("direct policy iteration")
            if not (self._tries_direct or self._solve_perturbed(states)):
                return
            cursor, budget = Cursor(end), _fewer_sweeps(budget)

    def _solve_directly(self, states: Indices, scc: Subproblem) -> bool:
        lower, upper, choices = self.known
        self._options.trace.begin("direct policy iteration")
        extract_scc(self._bellman, states, lower, upper, self._slack, scc)
        rough, slack = lower[states], max(1e-3 * self._slack, 8 * self._bellman.rounding)
        if (
            found := direct_policy_iteration(scc, rough, slack, self._options.check_deadline)
        ) is None:
            return False
        lower[states], upper[states] = found
        return (
            are_inductive(self._bellman, states, lower, upper, choices)
            and self._tolerance.check(Bounds.between(*found, choices[states])).converged
        )

    def _solve_perturbed(self, states: Indices) -> bool:
        lower, upper, choices = self.known
        part = self._bellman.pairs.part(states, self._bellman.allowed)
        ends, rewards = (
            (lower[part.exits], upper[part.exits]),
            self._problem.rewards.take(part.chosen),
        )
        solver = SccSolver(part.pairs, rewards, ends, self._can_loop, self._options)
        check = solver.enclose(self._tolerance, lower[states])
        is_part = len(states) < len(self._components.states)  # the whole is tried in the end
        if is_part and not (check and check.converged) and self._solve_exactly(states):
            return True
        if check is None:
            return False
        found = check.bounds
        self.is_capped |= solver.is_capped and not check.converged
        lower[states], upper[states] = found.lower[: len(states)], found.upper[: len(states)]
        choices[states] = part.chosen[found.choices[: len(states)]]
        return True

    def _solve_exactly(self, states: Indices) -> bool:
        """Once it has cost too much it is not tried again, since components tend to be alike."""
        terms = self._problem, states, self._bellman.allowed, self.known, self._options
        self._tries_fractions = self._tries_fractions and solve_exactly(*terms)
        return self._tries_fractions
