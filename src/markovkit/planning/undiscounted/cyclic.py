"""Bound a part of a stopping problem that sweeps settle too slowly, by policy iteration.

Solving with every reward lowered by a little slack gives a lower bound and its policy. Solving
with them raised gives an upper bound. The values are held as two doubles.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.graph import Graph
from markovkit.numerics.linear.enclosure import enclose_sums
from markovkit.numerics.linear.solver import Means, PolicySolver
from markovkit.numerics.ordering import BREADTH_FIRST, Order, flow_order, most_direct
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.precise import ROUNDOFF, Precise, two_sum
from markovkit.numerics.relaxation import Relaxation
from markovkit.numerics.residuals import Slack, improve
from markovkit.numerics.stochastic import row_rounding
from markovkit.numerics.workers import spread
from markovkit.planning.accuracy import Accuracy, Bounds
from markovkit.planning.settings import Settings

_SMALL_CHAIN = 2000  # states; eliminating these costs less than setting up to iterate
_PATIENCE = 6
_ROUNDS_BEFORE_RELAXING = 4


class Cyclic:
    """The last states are terminal, and stand for the exits, whose bounds are `ends`."""

    def __init__(
        self,
        pairs: Pairs,
        rewards: Precise,
        ends: tuple[Floats, Floats],
        can_loop: bool,
        settings: Settings,
    ) -> None:
        self._pairs, self._can_loop, self._settings = pairs, can_loop, settings
        self._rewards = {
            side: np.append(rewards.high, end) for side, end in zip((-1, 1), ends, strict=True)
        }
        self._reward_error = rewards.cancellation_error()
        self._is_exit = np.arange(pairs.n_states) >= pairs.n_states - len(ends[0])

    def enclose(self, accuracy: Accuracy) -> Bounds | None:
        """The first bounds that are accurate enough, or else the best, or None."""
        accuracy = accuracy.for_rewards(Precise(self._rewards[1]))
        verdicts = []
        for bounds in self._candidates(accuracy):
            if bounds is not None:
                verdicts.append(accuracy.judge(bounds))
                if verdicts[-1].converged:
                    break
        return min(verdicts, key=lambda verdict: verdict.excess).bounds if verdicts else None

    def _candidates(self, accuracy: Accuracy) -> Iterator[Bounds | None]:
        is_chain = not self._pairs.has_choices
        eliminates_first = self._pairs.n_states <= _SMALL_CHAIN or self._settings.method == "direct"
        if is_chain and eliminates_first:
            yield self._by_elimination()
        finest = 8 * row_rounding(self._pairs.longest_row())
        share = min(max(2e-3 * accuracy.share * accuracy.rtol, 1e-13, finest), 1e-6)
        self._restart(Means.GAUSS_SEIDEL)
        yield self._by_slack(accuracy, share, flat=1e-3)
        yield self._by_slack(accuracy, max(1e-3 * share, finest), flat=1e-3)
        if is_chain and not eliminates_first:
            yield self._by_elimination()
        self._restart(Means.ELIMINATION)
        yield self._by_slack(accuracy, finest, flat=4 * ROUNDOFF)

    def _by_elimination(self) -> Bounds | None:
        error = self._reward_error * ~self._is_exit
        rewards = self._rewards[-1] - error, self._rewards[1] + error
        found = enclose_sums(self._pairs, [rewards], self._settings.pulse)
        return None if found is None else Bounds.between(*found[0], self._direct_choices)

    def _restart(self, means: Means) -> None:
        self._solver = PolicySolver(self._pairs, 1.0, self._settings.pulse, means)
        self._proved = np.zeros(self._pairs.n_states), self._direct_choices

    def _by_slack(self, accuracy: Accuracy, share: float, flat: float) -> Bounds | None:
        found = []
        values, choices = self._proved
        for sign in (-1, 1):
            slack = Slack(float(sign), share, flat, 0.0, self._reward_error)
            if (solved := self._iterate(values, choices, slack, accuracy)) is None:
                return None
            values, choices = solved
            found.append(np.nextafter(values, sign * np.inf))
            if sign < 0:
                self._proved = solved
        return Bounds.between(found[0], found[1], self._proved[1])

    def _iterate(
        self, high: Floats, choices: Indices, slack: Slack, accuracy: Accuracy
    ) -> tuple[Floats, Indices] | None:
        """Values that solve the moved equations to within half the slack, and their policy."""
        pairs, rewards = self._pairs, self._rewards[int(slack.sign)]
        low, residuals, blocks = (
            np.zeros(len(high)),
            np.empty(len(high)),
            pairs.blocks(self._settings.threads),
        )
        least, highest, idle, history = np.inf, -np.inf, 0, list[int]()
        while idle <= _PATIENCE:
            self._settings.pulse()
            slack = slack._replace(floor=accuracy.negligible(largest_magnitude(high)))
            better = choices.copy()
            results = spread(improve, blocks, pairs, rewards, high, low, slack, better, residuals)
            switches, worst = sum(count for count, _ in results), max(ratio for _, ratio in results)
            if worst <= 1:
                return high, choices
            if not high.any():  # nothing is known yet, so evaluate the policy as it is
                residuals, switches = rewards[choices], len(high)
            elif switches:
                choices = self._ending(better, choices, residuals)
            self._solver.use(choices)
            changed = switches / len(high) if pairs.has_choices else 0.0
            with np.errstate(all="ignore"):
                step = self._solver.solve(residuals, max(min(0.01, 0.1 * changed), 0.1 / worst))
                high, low = two_sum(high, low + step)
            if not largest_magnitude(high) < 1e290:
                return None
            history.append(switches)
            if (sweeps := self._sweeps_worth_making(history, slack)) > 0:
                wanted = 1e-3 * slack.share * largest_magnitude(high)
                high, low = (
                    self._relaxation.sweep(high, wanted, sweeps, self._settings.pulse),
                    0 * low,
                )
            height = float(high.mean())
            has_risen = (
                switches
                and height > highest + 1e-13 * abs(height)
                and len(history) < 10 * len(high)
            )
            idle = 0 if worst < 0.5 * least or has_risen else idle + 1
            least, highest = (
                min(least, worst),
                max(highest, height) if len(history) > 1 else -np.inf,
            )
        return None

    def _sweeps_worth_making(self, switches: list[int], slack: Slack) -> int:
        """Sweeps that choose as they go help where policy iteration would move a step a round."""
        is_rough = slack.sign < 0 and slack.flat > 1e-9
        if not (is_rough and self._pairs.has_choices and switches[-1]):
            return 0
        if switches == [self._pairs.n_states]:
            return 300 if self._relaxation.staleness < 0.2 else 4
        return 4 * (len(switches) >= _ROUNDS_BEFORE_RELAXING and 2 * switches[-1] > switches[-3])

    def _ending(self, new: Indices, old: Indices, residuals: Floats) -> Indices:
        """The new choices, but the old ones, which end, wherever the new would never do so."""
        if not self._can_loop:
            return new
        ends = Graph(self._pairs.take(new)).can_reach(self._is_exit, ~self._is_exit)
        residuals[~ends] = np.minimum(residuals[~ends], 0)
        return np.where(ends, new, old)

    @cached_property
    def _order(self) -> Order:
        return flow_order(self._pairs, BREADTH_FIRST, np.flatnonzero(self._is_exit))

    @cached_property
    def _direct_choices(self) -> Indices:
        if not self._pairs.has_choices:
            return np.arange(self._pairs.n_states, dtype=np.int32)
        return most_direct(self._pairs, self._order)

    @cached_property
    def _relaxation(self) -> Relaxation:
        return Relaxation(self._pairs, self._rewards[-1], 1.0, self._order)
