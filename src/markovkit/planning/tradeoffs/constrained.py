"""The best policy within limits. Methods propose policies, and the plain solvers judge them.

The Lagrangian bound is above the optimum, and what a policy earns while it is proved to keep the
limits is below it.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep, not_served
from markovkit.models.objectives import Horizon, Objective
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.options import Options, OutOfTime
from markovkit.planning.query import Query
from markovkit.planning.solution import Estimate, NotConverged, Solution
from markovkit.planning.tradeoffs import newton
from markovkit.planning.tradeoffs.columns import KINK, Master, Proposal
from markovkit.planning.tradeoffs.ending import Ending
from markovkit.planning.tradeoffs.ledger import Ledger, RewardTotals, start_of, without_final
from markovkit.planning.tradeoffs.limits import SMALL, Goal, Limit, Totals, limits_of
from markovkit.planning.tradeoffs.programme import (
    LongRun,
    Programme,
    Stream,
    Unposed,
    in_steps,
    table_of,
)
from markovkit.planning.tradeoffs.refusals import out_of_reach, refuse_unless_stationary
from markovkit.planning.tradeoffs.staged import Staged

_TINY = 100  # pairs, too few for Newton's method to pay
_NEAR = 1e-3  # of the totals: the gap from which it takes over again
_GRACE = 0.5  # seconds beyond those given, to evaluate the policy that was reached
_UNPROVED = "This policy is not known to keep the limits."


def programme_of(query: Query, streams: Sequence[Stream], what: str) -> Programme:
    """`what` is asked, and starts a sentence."""
    model, objective, options = query.model, query.objective, query.options
    if objective.is_probability:
        raise ModelError(
            f"{what} is not served for Reach, which counts no rewards. Pay 1 for entering the "
            "goal, make it terminal, and use Total or Horizon."
        )
    if isinstance(model, ByStep) and not isinstance(objective, Horizon):
        raise not_served(f"{type(objective).__name__} without a limit of steps")
    is_plain = options.method in (None, "auto") and options.warm_start is None
    if not (is_plain and options.comm.is_serial):
        raise ModelError(f"{what} takes no method=, warm_start= or communicator=. Leave that out.")
    terms: Any = {"model": model, "options": options.by_default()}
    terms["start"] = start_of(model, f"{what} goes by totals")
    if isinstance(objective, Horizon):
        if model.is_timed:
            model._require_steps(f"{what} over a horizon")
        return Staged.of(query, objective, streams, **terms)
    model._require_all_rows()
    if not (objective.is_per_step or (objective.is_contraction and not model.is_timed)):
        return Ending.of(query, streams, **terms)
    problems = [in_steps(model, objective, reward) for reward, _ in streams]
    terms["table"], terms["errors"] = table_of(problems, streams)
    terms |= {"pairs": problems[0].pairs, "origin": np.arange(model.pairs.n_pairs)}
    kind = LongRun if objective.is_per_step else Programme
    return kind(discount=objective.discount_or(None), **terms)


def solve_within_limits(query: Query, ledger: Ledger) -> Solution:
    if query.policy is not None:
        raise ModelError(
            "at_most= and at_least= are for solve. What a given policy does to each reward stands "
            "in its solution's totals."
        )
    search = _Search(query, ledger)
    try:
        return search.run()
    except Unposed:
        with suppress(ModelError):
            if (solution := search.without_limits()) is not None:
                return solution
        raise


class _Judged(NamedTuple):
    solution: Solution
    breaks_limits: bool
    error_ratio: float


class _Search:
    def __init__(self, query: Query, ledger: Ledger) -> None:
        self._query, self._ledger, self._sign = query, ledger, -1 if query.minimize else 1
        self._limits = limits_of(query.model, query.options)

    def _pose(self, limits: list[Limit]) -> Programme:
        streams = [(self._query.options.reward, self._sign), *((x.reward, x.sign) for x in limits)]
        return programme_of(self._query, streams, "Solving within limits")

    def run(self) -> Solution:
        programme, options = self._pose(self._limits), self._query.options
        self._goal = Goal.of([limit.floor for limit in self._limits], programme.table, options)
        self._master, tries = Master(programme, self._goal), list[_Judged]()
        try:
            for policy, proposal in self._proposals():
                if policy is not None:
                    tries.append(self._judged(policy, proposal))
                    if tries[-1].solution.converged:
                        return self._finished(tries[-1].solution, self._prices(proposal))
        except OutOfTime:
            tries.append(self._so_far())
        best = self._finished(min(tries, key=lambda found: found[1:]).solution, None)
        if options.seconds is not None:
            return best
        raise NotConverged(
            "No policy was proved both to keep the limits and to be the best, as closely as was "
            "asked. Raise rtol or atol. The nearest, with true bounds, is this error's .solution.",
            best,
        )

    def _proposals(self) -> Iterator[tuple[Policy | None, Proposal]]:
        """From the quickest way to the surest."""
        master, programme = self._master, self._master.programme
        states, pairs = programme.pairs.n_states, programme.pairs.n_pairs

        def improved(*start: Floats) -> Iterator[tuple[Policy | None, Proposal]]:
            found = newton.proposals(programme, master.goal, *start)
            return ((programme.policy(proposal.shares), proposal) for proposal in found)

        if pairs > _TINY and not programme.has_loops:
            yield from improved(programme.first_policy())
        if pairs > SMALL:
            yield from improved(*self._mixture(_NEAR)[:2])
        mixture = self._mixture(0.0)
        if np.count_nonzero(mixture.shares) - states > mixture.splits:  # it draws needlessly often
            yield from improved(*mixture[:2])
        yield programme.policy(mixture.shares), mixture
        if isinstance(programme, Ending) and (loops := master.looping()).any():
            way = programme.towards(loops)  # the mixture may never get to them
            yield from improved(
                (2 * mixture.shares + way + programme.first_policy()) / 4, mixture[1]
            )
        if programme.is_long_run:  # its way to one class may lead through another
            is_used = master.flows().staying > 0
            is_inside = np.bincount(programme.owner, is_used)[programme.owner] > 0
            inner = Master(programme.only(is_used | ~is_inside), master.goal)
            if inner.run().weights[0]:
                proposal = inner.proposal(mixture.weights)
                yield inner.programme.policy(proposal.shares), proposal
        refuse_unless_stationary(master, mixture, self._sign)
        if not programme.is_direct and pairs > _TINY:  # only elimination counts rare visits well
            self._master = Master(replace(programme, is_direct=True), self._goal)
            yield from self._proposals()

    def _mixture(self, rtol: float) -> Proposal:
        if (vertex := self._master.run(rtol)).weights[0]:
            return self._master.proposal(vertex.weights)
        if not self._master.is_refuted:
            raise NotConverged(
                "Rounding hides whether the limits can be met. Loosen them a little, or raise rtol."
            )
        fine = replace(self._ledger, effort=self._ledger.effort | {"rtol": 1e-9})

        def total(policy: Policy, name: str) -> float:
            return RewardTotals(fine, policy, self._query.objective, {})[name].value

        raise out_of_reach(self._master, self._limits, vertex.shortfall, self._pose, total)

    def _evaluations(self, policy: Policy, proposal: Proposal, sought: Floats) -> list[Solution]:
        """Of the objective and of each limit, as closely as the proof needs."""
        query, goal = self._query, self._goal
        rtols = np.clip(sought / goal.sizes(proposal.totals).clip(1e-290), 1e-12, goal.rtol or 1e-6)

        def evaluate(row: int, sign: int, objective: Objective, **changes: Any) -> Solution:
            options = query.options.by_default(_GRACE)
            vars(options).update(changes, at_most=None, at_least=None)
            if proposal.values is not None and type(self._master.programme) is Programme:
                options.warm_start = sign * proposal.values[row]
            return self._ledger.solve(Query(query.model, objective, policy, options))

        atol = None if goal.atol is None else 0.2 * min(goal.atol, sought[0])
        found = [evaluate(0, self._sign, query.objective, rtol=0.2 * rtols[0], atol=atol)]
        for row, limit in enumerate(self._limits, start=1):
            atol = max(0.08 * sought[row], 0.25 * (proposal.totals.values[row] - limit.floor))
            effort = {"reward": limit.reward, "rtol": 0.08 * rtols[row], "atol": atol}
            found.append(evaluate(row, limit.sign, without_final(query.objective), **effort))
        return found

    def _judged(self, policy: Policy, proposal: Proposal) -> _Judged:
        goal, sign, weights = self._goal, self._sign, proposal.weights
        sought = goal.sought(proposal.totals, weights)
        if proposal.values is not None:  # no round of column generation has given a bound
            with suppress(OutOfTime):
                guess = np.einsum("i,ij", weights, proposal.values)
                self._master.ask(weights, 0.2 * sought[0], guess)
        found = self._evaluations(policy, proposal, sought)
        own, *totals = (one.start for one in found if one.start)
        largest = [largest_magnitude(one.values[np.isfinite(one.values)]) for one in found]
        sizes = np.maximum(goal.sizes(proposal.totals), 2 * np.array(largest))
        promised = goal.promised(Totals(np.array([own.value]), sizes), weights)
        limited = list(zip(self._limits, totals, strict=True))
        over = np.array([x.floor - min(x.sign * y.lower, x.sign * y.upper) for x, y in limited])

        value, (lower, upper) = sign * own.value, sorted([sign * own.lower, sign * own.upper])
        if breaks_limits := not (over <= promised[1:]).all():
            lower = -math.inf
        elif (over > 0).any():  # on a limit, where rounding hides on which side: pay for the doubt
            lower -= max(float(weights[1:] @ over.clip(0)), 0.1 * float(promised[0]))
        upper = max(upper, self._master.bound)
        error = max(upper - value, value - lower) if math.isfinite(value) else math.inf
        known = [x for x in limited if x[1].upper - x[1].lower <= goal.rtol * abs(x[1].value)]
        solution = replace(
            found[0],
            converged=bool(found[0].converged and error <= promised[0]),
            is_optimal=True,
            notes=found[0].notes + (_UNPROVED,) * breaks_limits,
            _start=Estimate(own.value, *sorted([sign * lower + 0.0, sign * upper + 0.0])),
            _totals=tuple((limit.name, total) for limit, total in known if not limit.ratio),
        )
        return _Judged(solution, breaks_limits, error / float(promised[0]))

    def _prices(self, proposal: Proposal) -> Floats:
        """At a kink many prices prove the optimum, and the least is that of loosening."""
        master, totals, prices = self._master, proposal.totals, proposal.weights[1:].copy()
        goal, room = master.goal, KINK * master.goal.scales(totals)
        if proposal.splits < np.count_nonzero(totals.values[1:] - goal.floors <= room):
            with suppress(OutOfTime):
                for at in np.flatnonzero(prices):
                    if not master.columns:
                        master.add(proposal.shares)
                    floors = goal.floors - room * (np.arange(len(prices)) == at)
                    master.goal = goal._replace(floors=floors, finest=1e-10)
                    if (weights := master.run().weights)[0]:
                        prices[at] = weights[1 + at]
        return prices

    def _priced(self, solution: Solution, prices: Floats | None) -> Solution:
        """Without an optimum there are no prices."""
        found = dict.fromkeys((limit.name for limit in self._limits), 0.0)
        for at, limit in enumerate(self._limits):
            price = math.nan if prices is None else float(prices[at])
            if limit.ratio and prices is not None:  # one unit of a ratio is a whole denominator
                whole = self._ledger.total(solution.policy, solution.objective, limit.ratio[1])[0]
                if whole == 0:
                    raise ModelError(
                        f"The best policy keeps {limit} only by having no {limit.ratio[1]!r} at "
                        f"all, so that the ratio is 0/0. Add a least total of {limit.ratio[1]!r}."
                    )
                price *= whole if price else 0
            found[limit.name] += price
        return replace(solution, _prices=tuple(found.items()))

    def _finished(self, solution: Solution, prices: Floats | None) -> Solution:
        solution, options = self._priced(solution, prices), self._master.programme.options
        return replace(solution, rounds=options.reached.rounds, trace=options.trace.finish())

    def _so_far(self) -> _Judged:
        """When the time is up: the latest mixture, or else any policy."""
        master, weights = self._master, np.eye(len(self._limits) + 1)[0]
        programme = replace(master.programme, options=Options())
        if master.columns:
            proposal = master.proposal(found if (found := master.solve().weights)[0] else weights)
            if (policy := programme.policy(proposal.shares)) is not None:
                return self._judged(policy, proposal)
        shares, values = programme.first_policy(), np.zeros((len(weights), len(programme.start)))
        policy, totals = programme.policy(shares), programme.totals(shares, programme.start)
        assert policy is not None
        return self._judged(policy, Proposal(shares, weights, totals, 0, values))

    def without_limits(self) -> Solution | None:
        """The plain solution, if it keeps the limits. Its totals may be infinite."""
        options = self._query.options.by_default()
        options.at_most = options.at_least = None
        solution = self._ledger.solve(replace(self._query, options=options))
        totals = self._ledger.totals(solution)
        if any(x.sign * end < x.sign * x.bound for x in self._limits for end in totals[x.name]):
            return None
        return self._priced(solution, np.zeros(len(self._limits)))
