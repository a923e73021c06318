"""The programme of `Total` and `CostToReach`: the policies under which every total is finite.

They surely end, or come to rest in an end component where nothing is earned. Resting is a pair of
its own here, which leads to an end. A loop that gains is a ray of the programme.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from markovkit.bounds.lagrangian import weighted_above
from markovkit.bounds.problem import Problem, Row, stored_row
from markovkit.bounds.qualitative import IllPosed, fix_zeros
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.tolerance import Bounds, Tolerance
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, offsets_from
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.graph.end_components import EndComponents
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.pairs import Pairs
from markovkit.planning.query import Query
from markovkit.planning.tradeoffs.programme import (
    Programme,
    Reply,
    Stream,
    Unposed,
    in_steps,
    table_of,
)
from markovkit.planning.tradeoffs.visits import ended, long_run, reachable
from markovkit.planning.undiscounted.gains import best_gains
from markovkit.planning.undiscounted.ssp import solve_ssp
from markovkit.planning.undiscounted.total_reward import best_sum

LOOP_MARGIN = 1e-9  # a loop counts as so much better than it is, so that at its price it loses


class _Gaining(Exception):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class Ending(Programme):
    base: Problem  # whose rows come first. After them come one for resting, and an empty one

    @classmethod
    def of(cls, query: Query, streams: Sequence[Stream], **terms: Any) -> Self:
        problems = [in_steps(query.model, query.objective, reward) for reward, _ in streams]
        base, (table, errors) = problems[0], table_of(problems, streams)
        pairs, graph, stops_at = base.pairs, Graph(base.pairs), query.objective.stops_at
        start = np.pad(terms["start"], (0, pairs.n_states - len(query.model.states)))
        ends = query.model.select(stops_at[0]) if stops_at else pairs.terminal()
        is_safe, rests, leaves_out = _finite_part(query, graph, table, ends, start > 0)
        if stops_at and leaves_out and min(sign for _, sign in streams) > 0:
            raise Unposed(
                "A policy can miss the goal, and every total is then +inf. Minimise a reward, or "
                "give one an upper limit."
            )
        is_over = ends | ~is_safe
        is_kept = graph.pairs_of(~is_over) & (pairs.expect((~is_safe).astype(float)) == 0)
        is_kept[pairs.first_pair[:-1][is_over]] = True
        extended, origin = _with_rests(graph, np.flatnonzero(is_kept), rests)
        owner, is_paid = extended.state_of_pair(), ~is_over if stops_at else is_safe
        terms |= {
            "pairs": ended(extended, np.append(is_over, True)[owner]),
            "table": table.take(origin, 1) * np.append(is_paid, False)[owner],
            "start": np.append(start, 0.0),
        }
        found = cls(errors=errors, origin=origin, base=base, leaves_out=leaves_out, **terms)
        return found._without_far_loops()

    def _without_far_loops(self) -> Self:
        """Where the start never leads, a loop that may gain must not make the bounds infinite."""
        graph, everything = self._graph, np.ones(self.pairs.n_pairs, np.bool_)
        may_gain = graph.owners_of(self._loops.inner & (self.table > 0).any(axis=0))
        is_far = self._loops.holding(may_gain & ~reachable(self.pairs, everything, self.start > 0))
        if not is_far.any():
            return self
        return self.only(~graph.pairs_of(is_far) | (self.first_policy() > 0))

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.pairs)

    @cached_property
    def _live(self) -> Mask:
        return self._graph.pairs_of(~self.pairs.terminal())

    @cached_property
    def _loops(self) -> EndComponents:
        return self._graph.end_components(self._live)

    @cached_property
    def _is_rest(self) -> Mask:
        return np.asarray(self.pairs.row_of_pair == self.base.pairs.n_rows)

    @cached_property
    def _rests(self) -> EndComponents:
        could = self._graph.pairs_of(self._graph.owners_of(self._is_rest))
        return self._graph.end_components(could & self._live & ~self.table.any(axis=0))

    @property
    def has_loops(self) -> bool:
        return self._loops.n_components > 0

    def towards(self, states: Mask, allowed: Mask | None = None) -> Floats:
        """A policy that makes for these states where it can."""
        choices: Indices = self.pairs.first_pair[:-1].astype(np.int32)
        self._graph.can_reach(states, self._live if allowed is None else allowed, choices)
        return self.shares_of(choices)

    def first_policy(self) -> Floats:
        return self.towards(self.pairs.terminal())

    def reply(self, weights: Floats, atol: float, guess: Floats | None = None) -> Reply:
        try:
            return super().reply(weights, atol, guess)
        except _Gaining:
            better = self.table + 0.5 * LOOP_MARGIN * np.abs(self.table)
        rewards, loops = DoubleDouble(weighted_above(better, self.errors, weights)), self._loops
        tolerance = Tolerance(rewards, 1e-3, None, 0.1)
        gains = best_gains(Problem(self.pairs, rewards), loops, tolerance, self.options)
        is_inside = loops.labels == gains.lower.argmax()
        shares = self.shares_of(np.where(is_inside, gains.choices, self.pairs.first_pair[:-1]))
        flow = long_run(self.chain(shares), is_inside / is_inside.sum(), self.options)
        return Reply(shares, np.inf, loop=flow.staying)

    def _solve(self, rewards: DoubleDouble, tolerance: Tolerance, guess: Floats | None) -> Bounds:
        rewards.high[self._rests.inner] = 0  # as in `Total`, whatever cancelled to give their 0
        problem, exact = Problem(self.pairs, rewards), self.base.weights
        if exact is not None:  # the chances of a timed model are rounded
            source = partial(self._exact_row, rewards.high)
            problem = replace(problem, source=source, weights=np.append(exact, 1.0))
        own = rewards.high[self.pairs.first_pair[:-1]]
        ssp = ShortestPath.of(problem, self.pairs.terminal(), own)
        if self.has_loops:
            found = best_sum(ssp, True, tolerance, self.options, _refuse_gaining).bounds
            is_resting = self._rests.holding(self._is_rest[found.choices])  # then at once
            self._graph.choose(self._is_rest & self._graph.pairs_of(is_resting), found.choices)
            return found
        fix_zeros(ssp)
        return solve_ssp(ssp, tolerance, self.options).bounds

    def _exact_row(self, rewards: Floats, pair: int) -> Row:
        if self.pairs.row_of_pair[pair] >= self.base.pairs.n_rows:
            return stored_row(self.pairs, Reward(of_pair=rewards), 1, pair)
        return Fraction(rewards[pair]), self.base.exact_row(int(self.origin[pair]))[1]

    def policy(self, shares: Floats) -> Policy | None:
        """A policy can rest only where nothing passes on its way out. The rest is routed there."""
        graph, is_rest, is_free = self._graph, self._is_rest, self._rests.inner
        if not shares[is_rest].any():
            return super().policy(shares)
        is_used, may_rest = (shares > 0) & self._live, graph.owners_of(is_rest)
        exits = may_rest & graph.owners_of(is_used & ~is_rest & ~is_free)
        leads_out = graph.can_reach(exits, is_used)
        shares = np.where(graph.pairs_of(may_rest & ~leads_out), is_rest, shares)
        amounts = shares * self.flow(shares).passing[self.owner]
        is_quiet = self._rests.holding(graph.owners_of(is_rest & (shares > 0)))
        is_quiet &= ~(leads_out & graph.owners_of(amounts > 0))
        homes = graph.end_components(is_free & graph.pairs_of(is_quiet))
        is_home = homes.labels >= 0
        if (astray := np.bincount(self.owner, amounts * is_rest) * ~is_home).any():
            is_routed = graph.can_reach(is_home, is_free) & ~is_home
            if astray[~is_routed].any():
                return None
            way = self.towards(is_home, is_free)
            visits = self.equations(ended(self.chain(way), ~is_routed)).visits(astray.astype(float))
            shares = self.normalised(
                amounts * ~is_rest + way * (visits * is_routed)[self.owner], shares
            )
        graph.choose(homes.inner, staying := np.zeros(len(is_home), np.int32))
        shares = np.where(is_home[self.owner], self.shares_of(staying[is_home]), shares)
        return super().policy(shares)


def _finite_part(
    query: Query, graph: Graph, table: Floats, ends: Mask, starts: Mask
) -> tuple[Mask, EndComponents, bool]:
    """Where some policy keeps the totals finite, where it may rest, and whether any does not."""
    must_arrive, live = (
        bool(query.objective.stops_at),
        graph.pairs_of(~ends & ~graph.pairs.terminal()),
    )
    loops = graph.end_components(live)
    rests = graph.end_components(loops.inner & ~table.any(axis=0) & (not must_arrive))
    targets = ends | (rests.labels >= 0)
    onward = live & ~graph.pairs_of(targets)
    is_safe = graph.surely_reach(targets, onward, graph.end_components(onward))[0]
    is_reached = reachable(graph.pairs, live, starts)
    inner = loops.inner & graph.pairs_of(is_reached)
    if not must_arrive:
        _refuse_endless_gain(query, graph, table, inner)
    if len(doomed := np.flatnonzero(starts & ~is_safe)):
        fate = "miss the goal" if must_arrive else "go on earning or paying for ever"
        raise Unposed(
            f"From state {query.model.states[doomed[0]]!r} every policy may {fate}, so the totals "
            "are infinite. Use a discount, a horizon or Average (--average)."
        )
    return is_safe, rests, bool((inner & ~rests.inner).any() or (is_reached & ~is_safe).any())


def _with_rests(graph: Graph, kept: Integers, rests: EndComponents) -> tuple[Pairs, Integers]:
    """These pairs, and one to a new last state wherever resting is possible; and their origins."""
    pairs, shifts = graph.pairs, graph.pairs.shift_of_pair
    graph.choose(rests.inner, resting := np.full(pairs.n_states, -1, np.int32))
    origin = np.concatenate([kept, resting[resting >= 0], [0]])
    owner, is_new = (
        np.append(graph.owner[origin[:-1]], pairs.n_states),
        np.arange(len(origin)) >= len(kept),
    )
    order = np.argsort(owner, kind="stable")
    origin, is_new = origin[order], is_new[order]
    return Pairs.of(
        np.append(pairs.first_outcome, pairs.n_outcomes + 1),
        np.append(pairs.targets, pairs.n_states),
        np.append(pairs.probabilities, 1.0),
        first_pair=offsets_from(np.bincount(owner)),
        row_of_pair=np.where(is_new, pairs.n_rows, pairs.row_of_pair[origin]),
        shift_of_pair=None if shifts is None else shifts[origin] * ~is_new,
    ), origin


def _refuse_gaining(ill_posed: IllPosed) -> None:
    if ill_posed.gaining.any() or ill_posed.undecided.any():
        raise _Gaining


def _refuse_endless_gain(query: Query, graph: Graph, table: Floats, inner: Mask) -> None:
    """Leaving out the endless policies is right only if each makes some total infinitely bad."""
    while True:
        loops = graph.end_components(inner)
        never_good = table[~(table[:, loops.inner] > 0).any(axis=1)]
        if np.array_equal(inner := loops.inner & ~never_good.any(axis=0), loops.inner):
            break
    if not table[:, inner].any():
        return
    problems = [Problem(graph.pairs, DoubleDouble(row)) for row in table]
    options = query.options.by_default(more_seconds=1.0)  # nothing can be said without these
    gains = [best_gains(x, loops, Tolerance(x.rewards, 0.1, None), options) for x in problems]
    may_hold = np.all([found.upper >= 0 for found in gains], axis=0)
    may_grow = np.any([found.lower > 0 for found in gains], axis=0)
    if (is_endless := np.append(may_hold & may_grow, False)[loops.labels]).any():
        raise Unposed(
            f"A policy can tour {query.naming(is_endless)} for ever, and gain without end in one "
            "reward at no loss in the others. Use a discount, a horizon or Average (--average)."
        )
