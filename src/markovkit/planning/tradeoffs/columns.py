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
        column = Column(used, passing, staying, programme.earned(shares, flow), loop is not None)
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
        table = [x.totals.values + margin * x.is_loop * x.totals.sizes for x in self.columns]
        first = np.array([0, sum(not one.is_loop for one in self.columns)])
        return Linear(first, np.transpose(table), self.goal.floors, self.goal.scales(self.totals))

    def solve(self) -> Vertex:
        vertex = self._linear(LOOP_MARGIN).solve(
            self._amounts, 1e-14 * self.goal.sizes(self.totals)[0]
        )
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
        bound = dual_bound(reply.upper, weights, self.goal.floors)
        self.is_refuted |= not weights[0] and bound < 0
        self.bound = min(self.bound, bound if weights[0] else np.inf)
        return reply

    def run(self, rtol: float = 0.0) -> Vertex:
        """Until the gap is within this share of the totals, or else what the goal seeks.

        The vertex has no weight on the objective if the floors are out of reach.
        """
        options, guesses = self.programme.options, dict[float, Floats]()  # for each phase
        if not self.columns:
            self.add(self.programme.first_policy())
        gap = np.inf
        for _ in range(_MOST_ROUNDS * len(self.programme.table)):
            weights, totals = (vertex := self.solve()).weights, self.totals
            sought, size = (
                self.goal.sought(totals, weights),
                float(weights @ self.goal.sizes(totals)),
            )
            needed = 0.3 * sought[0] if weights[0] else 0.05 * (weights * sought)[weights > 0].min()
            needed = max(needed, rtol * size * weights[0])
            atol = max(0.2 * needed, _ROUGH * min(gap, size))
            reply = self.ask(weights, atol, guesses.get(weights[0]))
            if reply.values is not None:
                self._last, guesses[weights[0]] = reply, reply.values
            known = max(weights @ one.totals.values for one in self.columns if not one.is_loop)
            gap = reply.upper - float(known)
            options.reached = options.reached._replace(error=gap if weights[0] else None)
            options.check_deadline()
            if gap > needed:
                new = self.add(reply.shares, reply.loop)
                gain = weights @ new.totals.values - known
                if new.is_loop:
                    gain = weights @ (new.totals.values + 0.75 * LOOP_MARGIN * new.totals.sizes)
                if gain > (0 if new.is_loop else 0.1 * needed):
                    continue
                if atol > 0.2 * needed:
                    gap = 0.0
                    continue
            promised = self.goal.promised(totals, weights)[1:]
            if weights[0] or (vertex.shortfall > _FORGIVEN * promised).any():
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
