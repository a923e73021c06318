"""Maximise the sum of rewards until the process enters a state whose value is known."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask
from markovkit.numerics.components import Components, strong_components
from markovkit.numerics.cycles import NO_CYCLE, Cycle
from markovkit.numerics.equations import Equations
from markovkit.numerics.graph import Graph
from markovkit.numerics.jit import kernel
from markovkit.numerics.topological import Patience, Place, settle
from markovkit.planning.accuracy import Accuracy, Bounds, Verdict
from markovkit.planning.problem import Problem
from markovkit.planning.settings import OutOfTime, Progress, Settings
from markovkit.planning.undiscounted.cyclic import Cyclic

# Each attempt lets a part of the model use this share of the tolerance. The later ones are for
# values that cancel, and so need more digits of the values after them.
_SHARES = (0.5, 1e-3, 1e-7)
# Beyond the default's, solving each policy's equations costs less.
_PATIENCE = {"auto": Patience(200.0, 2e4), "value_iteration": Patience(3e6, 0.0)}
_SMALL_COMPONENT = 200


@dataclass
class Stopping:
    """A problem in which the values of the open states are still to be found.

    `lower`, `upper` and `choices` hold what is known of the other states.
    """

    problem: Problem
    graph: Graph
    open: Mask
    allowed: Mask  # pairs of open states that may be used
    lower: Floats
    upper: Floats
    choices: Indices
    can_loop: bool = False  # whether a policy could stay among the open states for ever

    @classmethod
    def of(cls, problem: Problem, ends: Mask, end_values: Floats) -> "Stopping":
        graph, values = Graph(problem.pairs), np.where(ends, end_values, 0.0)
        choices = problem.pairs.first_pair[:-1].astype(np.int32)
        return cls(problem, graph, ~ends, graph.pairs_of(~ends), values, values.copy(), choices)

    def close(self, states: Mask, value: float) -> None:
        """Give this value to those of the states that are open."""
        closing = states & self.open
        if closing.any():
            self.open ^= closing
            self.allowed &= self.graph.pairs_of(self.open)
            if value:  # open states hold zeros
                self.lower[closing] = self.upper[closing] = value

    def solve(self, accuracy: Accuracy, settings: Settings) -> Verdict:
        """Each open state must be able to end, and each endless policy lose without limit."""
        equations = Equations.of(self.problem.pairs, self.allowed, self.problem.rewards)
        components = strong_components(self.problem.pairs, self.open, self.allowed)
        verdicts = []
        for share in _SHARES:
            attempt = _Attempt(self, equations, components, accuracy.times(share), settings)
            with suppress(OutOfTime):
                attempt.run()
            verdicts.append(accuracy.judge(attempt.bounds()))
            if verdicts[-1].converged or attempt.is_capped or not attempt.is_complete:
                break
        return min(verdicts, key=lambda verdict: verdict.excess)


class _Attempt:
    """One pass over the components, from those nearest the end."""

    def __init__(
        self,
        stopping: Stopping,
        equations: Equations,
        components: Components,
        accuracy: Accuracy,
        settings: Settings,
    ) -> None:
        self._stopping, self._equations, self._components = stopping, equations, components
        self._accuracy, self._settings = accuracy, settings
        self._known = stopping.lower.copy(), stopping.upper.copy(), stopping.choices.copy()
        self._done, self.is_capped = 0, False
        self._slack = max(4 * equations.rounding, min(2e-3 * accuracy.share * accuracy.rtol, 1e-8))

    @property
    def is_complete(self) -> bool:
        return self._done == self._components.n_components

    def run(self) -> None:
        first, method = self._components.first, self._settings.method or "auto"
        size = len(self._components.states)
        cycle = Cycle.room(self._equations.pairs, size) if size >= len(first) else NO_CYCLE
        place, reach, patience = Place(), 0, _PATIENCE.get(method, Patience(0.0, 0.0))
        while True:
            tools = self._slack, patience, cycle, *self._known
            *counts, is_stuck = settle(self._equations, self._components, place, *tools)
            place = Place(*counts)
            self._done = place.component
            if self.is_complete or (is_stuck and method == "value_iteration"):
                return
            self._report()
            if not is_stuck:
                continue
            begin, end = first[self._done], self._done + 1
            if first[end] - begin < _SMALL_COMPONENT:
                # Each call from Python takes more small components with it, so the calls stay few.
                end = max(end, int(np.searchsorted(first, begin + reach, side="right")) - 1)
                reach = 2 * reach + 16
            if not self._solve_cyclic(self._components.states[begin : first[end]]):
                return
            # Components of one model tend to be alike.
            place, patience = Place(end), patience._replace(sweeps=min(patience.sweeps, 60.0))

    def _report(self) -> None:
        first = self._components.first
        self._settings.reached = Progress(self._done, fraction=first[self._done] / first[-1])
        self._settings.pulse()

    def _solve_cyclic(self, states: Indices) -> bool:
        lower, upper, choices = self._known
        part = self._equations.pairs.part(states, self._equations.allowed)
        ends = lower[part.exits], upper[part.exits]
        rewards = self._stopping.problem.rewards.take(part.chosen)
        cyclic = Cyclic(part.pairs, rewards, ends, self._stopping.can_loop, self._settings)
        if (found := cyclic.enclose(self._accuracy, lower[states])) is None:
            return False
        self.is_capped |= cyclic.is_capped
        lower[states], upper[states] = found.lower[: len(states)], found.upper[: len(states)]
        choices[states] = part.chosen[found.choices[: len(states)]]
        return True

    def bounds(self) -> Bounds:
        stopping, (lower, upper, choices) = self._stopping, self._known
        if not self.is_complete:
            unsolved = np.zeros(len(lower), np.bool_)
            unsolved[self._components.states[self._components.first[self._done] :]] = True
            lower[unsolved], upper[unsolved] = -np.inf, np.inf
            stopping.graph.choose(stopping.allowed & stopping.graph.pairs_of(unsolved), choices)
        _clip_by_signs(self._equations, stopping.open, lower, upper)
        return Bounds.between(lower, upper, choices)


@kernel
def _clip_by_signs(equations: Equations, is_open: Mask, lower: Floats, upper: Floats) -> None:
    """Without losses no state is worth less than the worst end, and likewise without gains."""
    least, most = np.inf, -np.inf
    for state in range(len(is_open)):
        if not is_open[state] and abs(lower[state]) < np.inf:
            least, most = min(least, lower[state]), max(most, upper[state])
    loses = gains = equations.reward_error > 0
    for pair in range(len(equations.allowed)):
        loses |= equations.allowed[pair] & (equations.rewards[pair] < 0)
        gains |= equations.allowed[pair] & (equations.rewards[pair] > 0)
    least, most = -np.inf if loses else least, np.inf if gains else most
    for state in range(len(is_open)):  # written so that the NaN of an overflow gives way too
        lower[state] = least if is_open[state] & (not lower[state] > least) else lower[state]
        upper[state] = most if is_open[state] & (not upper[state] < most) else upper[state]
