"""Maximise the sum of rewards until the process enters a state whose value is known."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask
from markovkit.numerics.components import Components, strong_components
from markovkit.numerics.graph import Graph
from markovkit.numerics.topological import LARGEST_SWEPT_IN_PLACE, Equations, settle
from markovkit.planning.accuracy import Accuracy, Bounds, Verdict
from markovkit.planning.problem import Problem
from markovkit.planning.settings import OutOfTime, Progress, Settings
from markovkit.planning.undiscounted.cyclic import Cyclic

# Each attempt lets a part of the model use this share of the tolerance. The later ones are for
# values that cancel, and so need more digits of the values after them.
_SHARES = (0.5, 1e-3, 1e-7)
# Beyond the default's, solving each policy's equations costs less.
_MOST_SWEEPS = {"auto": 160, "value_iteration": 3_000_000}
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
        states = states & self.open
        if states.any():
            self.lower[states] = self.upper[states] = value
            self.open = self.open & ~states
            self.allowed = self.allowed & self.graph.pairs_of(self.open)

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
            if verdicts[-1].converged or not attempt.is_complete:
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
        self._done = 0
        self._slack = max(4 * equations.rounding, min(2e-4 * accuracy.share * accuracy.rtol, 1e-8))

    @property
    def is_complete(self) -> bool:
        return self._done == self._components.n_components

    def run(self) -> None:
        first, reach = self._components.first, 0
        sweeps = _MOST_SWEEPS.get(self._settings.method or "auto", 0)
        while True:
            loop = self._equations, self._components, self._done, self._slack
            self._done, is_stuck = settle(*loop, min(sweeps, _MOST_SWEEPS["auto"]), *self._known)
            if self.is_complete:
                return
            self._report()
            if not is_stuck:
                continue
            begin, end = first[self._done], self._done + 1
            is_untried = (
                first[end] - begin > LARGEST_SWEPT_IN_PLACE or sweeps > _MOST_SWEEPS["auto"]
            )
            if first[end] - begin < _SMALL_COMPONENT:
                # Each call from Python takes more small components with it, so the calls stay few.
                end = max(end, int(np.searchsorted(first, begin + reach, side="right")) - 1)
                reach = 2 * reach + 16
            states = self._components.states[begin : first[end]]
            if not self._solve_cyclic(states, sweeps * is_untried):
                return
            self._done = end

    def _report(self) -> None:
        first = self._components.first
        self._settings.reached = Progress(self._done, fraction=first[self._done] / first[-1])
        self._settings.pulse()

    def _solve_cyclic(self, states: Indices, sweeps: int) -> bool:
        lower, upper, choices = self._known
        part = self._equations.pairs.part(states, self._equations.allowed)
        ends = lower[part.exits], upper[part.exits]
        rewards = self._stopping.problem.rewards.take(part.chosen)
        cyclic = Cyclic(part.pairs, rewards, ends, self._stopping.can_loop, self._settings)
        if (found := cyclic.enclose(self._accuracy, self._slack, int(sweeps))) is None:
            return False
        lower[states], upper[states] = found.lower[: len(states)], found.upper[: len(states)]
        choices[states] = part.chosen[found.choices[: len(states)]]
        return True

    def bounds(self) -> Bounds:
        stopping, (lower, upper, choices) = self._stopping, self._known
        least, most = self._range()
        if not self.is_complete:
            unsolved = np.zeros(len(lower), np.bool_)
            unsolved[self._components.states[self._components.first[self._done] :]] = True
            lower[unsolved], upper[unsolved] = least, most
            stopping.graph.choose(stopping.allowed & stopping.graph.pairs_of(unsolved), choices)
        # A sum that overflowed says nothing, and NaN gives way to the other argument here.
        np.fmax(lower, least, out=lower, where=stopping.open)
        np.fmin(upper, most, out=upper, where=stopping.open)
        return Bounds.between(lower, upper, choices)

    def _range(self) -> tuple[float, float]:
        """What the signs of the rewards alone say of the open states."""
        stopping, rewards = self._stopping, self._equations.rewards
        if self._equations.reward_error or not stopping.open.any():
            return -np.inf, np.inf
        ends = ~stopping.open & np.isfinite(stopping.lower)
        loses, gains = ((signed & stopping.allowed).any() for signed in (rewards < 0, rewards > 0))
        least = -np.inf if loses else stopping.lower[ends].min()
        return least, np.inf if gains else stopping.upper[ends].max()
