"""Column generation (Dantzig and Wolfe 1960) for the programme with floors.

A column is a policy's totals. The master finds the best mixture of those that are known, and its
prices weigh the rewards into one, whose best policy is the next column. Until some mixture reaches
the floors, the prices are those of the shortfall.
"""

from typing import NamedTuple

import numpy as np

from markovkit.bounds.lagrangian import dual_bound
from markovkit.numerics.arrays import Floats, Integers, Mask
from markovkit.options import Progress
from markovkit.planning.tradeoffs.ending import LOOP_MARGIN
from markovkit.planning.tradeoffs.limits import Goal, Totals
from markovkit.planning.tradeoffs.programme import Programme, Reply, Unposed
from markovkit.planning.tradeoffs.simplex import Linear, Vertex
from markovkit.planning.tradeoffs.visits import Flow

MARGIN = 0.2  # of a limit's tolerance: how far inside it a policy aims
KINK = 2e-6  # of a limit's scale
_FORGIVEN = 0.6  # of that tolerance: how far out of reach it may be
_ROUGH = 0.05  # of the gap: the accuracy of the next reply
_TILT = 1e-8  # the weight of a reward without a price, once a loop has cancelled in all the others
_MOST_ROUNDS = 300  # for each reward


class Proposal(NamedTuple):
    shares: Floats
    weights: Floats  # 1 and the prices
    totals: Totals
    splits: int  # that matter to the floors. With fewer than are tight, there is a kink
    values: Floats | None = None  # [reward, state], to start the certificates from


class Column(NamedTuple):
    used: Integers
    passing: Floats  # through those pairs
    staying: Floats
    totals: Totals
    is_loop: bool

    def values(self, margin: float) -> Floats:
        values, sizes = self.totals
        return np.where(values != 0, values + margin * self.is_loop * sizes, 0.0)


def count_splits(linear: Linear, amounts: Floats) -> int:
    """A limit that is as near to a kink as its tolerance counts as on it."""
    found = linear.splits(amounts)
    is_clear = ((x != key and amounts[x] > 1e-3 * amounts[key]) or y > KINK for x, key, y in found)
    return int(sum(is_clear))


class Master:
    def __init__(self, programme: Programme, goal: Goal) -> None:
        self.programme, self.goal = programme, goal
        self.bound = np.inf  # on the optimum
        self.is_refuted = False  # whether the floors are proved to be out of reach
        self.columns: list[Column] = []
        self._amounts = np.zeros(0)
        self._last: Reply | None = None  # the latest best policy

    def add(self, shares: Floats, loop: Floats | None = None) -> Column:
        programme, used = self.programme, np.flatnonzero(shares > 0)
        programme.options.trace.begin("column generation")
        flow = programme.flow(shares) if loop is None else Flow(loop, 0 * loop)
        passing, staying = (shares[used] * by_state[programme.owner[used]] for by_state in flow)
        totals = programme.earned(shares, flow)
        if loop is not None:  # going round very often must not make something of rounding
            totals.values[np.abs(totals.values) <= 10 * LOOP_MARGIN * totals.sizes] = 0
        column = Column(used, passing, staying, totals, loop is not None)
        place = len(self.columns) if column.is_loop else 0  # loops come last
        self._amounts = np.insert(self._amounts, place, float(not self.columns))
        self.columns.insert(place, column)
        return column

    @property
    def totals(self) -> Totals:
        return Totals(*np.tensordot(self._amounts, [one.totals for one in self.columns], 1))

    def looping(self) -> Mask:
        """The states of the loops that the mixture uses."""
        flow = self.flows(self._amounts * [one.is_loop for one in self.columns])
        return np.bincount(self.programme.owner, flow.passing) > 0

    def _linear(self, margin: float) -> Linear:
        table = np.transpose([one.values(margin) for one in self.columns])
        first = np.array([0, sum(not one.is_loop for one in self.columns)])
        return Linear(first, table, self.goal.floors, self.goal.scales(self.totals))

    def solve(self) -> Vertex:
        threshold = 1e-14 * self.goal.sizes(self.totals)[0]
        vertex = self._linear(LOOP_MARGIN).solve(self._amounts, threshold)
        if not vertex.is_bounded:
            raise Unposed(
                "There is no optimum: going round a loop gains ever more, within the limits. Add "
                "a limit that it runs into, or use a discount or a horizon."
            )
        self._amounts = vertex.amounts
        return vertex

    def ask(self, weights: Floats, atol: float, guess: Floats | None = None) -> Reply:
        """Its bound is kept."""
        options, rounds = self.programme.options, self.programme.options.reached.rounds
        reply = self.programme.reply(weights, atol, guess)
        options.reached = Progress(rounds + 1)
        if weights[0] == 1:
            self.bound = min(self.bound, dual_bound(reply.upper, weights, self.goal.floors))
        return reply

    def run(self, rtol: float = 0.0) -> Vertex:
        """Until the gap is within this share of the totals, or else what the goal seeks.

        The vertex has no weight on the objective if the floors are out of reach.
        """
        options, guesses = self.programme.options, dict[float, Floats]()  # for each phase
        if not self.columns:
            self.add(self.programme.first_policy())
        gap, tilt = np.inf, 0.0
        for _ in range(_MOST_ROUNDS * len(self.programme.table)):
            prices, totals = (vertex := self.solve()).weights, self.totals
            sought, sizes = self.goal.sought(totals, prices), self.goal.sizes(totals)
            size = float(prices @ sizes)
            needed = 0.05 * float((prices * sought)[prices > 0].min())
            needed = max(0.3 * float(sought[0]), rtol * size) if prices[0] else needed
            weights = np.where(prices > 0, prices, tilt * size / np.where(sizes > 0, sizes, np.inf))
            atol = max(0.2 * needed, _ROUGH * min(gap, size))
            reply = self.ask(weights, atol, guesses.get(prices[0]))
            if reply.values is not None:
                self._last, guesses[prices[0]] = reply, reply.values
            known = max(float(weights @ x.totals.values) for x in self.columns if not x.is_loop)
            gap = reply.upper - known
            options.reached = options.reached._replace(error=gap if prices[0] else None)
            options.check_deadline()
            if gap > needed:
                new = self.add(reply.shares, reply.loop)
                to_beat = 0.0 if new.is_loop else known + 0.1 * needed
                if weights @ new.values(0.75 * LOOP_MARGIN) > to_beat:
                    continue
                if new.is_loop and tilt:
                    raise Unposed(
                        "A policy can go round a loop with rewards of both signs whose mean cannot "
                        "be told from zero. Use a discount, a horizon or Average (--average)."
                    )
                if new.is_loop or atol > 0.2 * needed:
                    gap, tilt = 0.0, _TILT if new.is_loop else tilt
                    continue
            forgiven = _FORGIVEN * self.goal.promised(totals, prices)[1:]
            if prices[0] or (vertex.shortfall > forgiven).any():
                beyond = reply.upper - float((weights - prices) @ totals.values)
                self.is_refuted = not prices[0] and dual_bound(beyond, prices, self.goal.floors) < 0
                break
            self.goal, gap = self.goal._replace(floors=self.goal.floors - vertex.shortfall), np.inf
        return vertex

    def flows(self, amounts: Floats | None = None) -> Flow:
        """The mixture's, by pair."""
        flow = Flow(*np.zeros((2, self.programme.pairs.n_pairs)))
        for one, x in zip(self.columns, self._amounts if amounts is None else amounts, strict=True):
            if x:
                flow.passing[one.used] += x * one.passing
                flow.staying[one.used] += x * one.staying
        return flow

    def proposal(self, weights: Floats) -> Proposal:
        """The policy with the mixture's flows (Hordijk and Kallenberg 1984).

        Where nothing flows it is the latest reply, which is best at the prices.
        """
        programme, linear, totals = self.programme, self._linear(0.0), self.totals
        margins = MARGIN * self.goal.sought(totals, weights)[1:] * (totals.sizes[1:] > 0)
        flow = self.flows(linear.inside(self._amounts, margins))
        shares = programme.first_policy() if self._last is None else self._last.shares
        shares = programme.normalised(flow.staying, programme.normalised(flow.passing, shares))
        return Proposal(shares, weights, totals, count_splits(linear, self._amounts))
