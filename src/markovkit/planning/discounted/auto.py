"""The default method for discounted problems: a race between plain sweeps and all other methods.

Work is counted in sweeps, so no choice depends on the clock. A round goes to the side that has
shrunk the residual most for its work. Sweeps keep a share of all work, so their pace stays known,
and the rest may waste only a share of what the sweeps have cost and are forecast to cost.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import Backup, Bellman
from markovkit.linalg.auto import UNLIMITED, Allowance, PolicySolver
from markovkit.linalg.block_jacobi import across_ranks
from markovkit.linalg.ordering import (
    BREADTH_FIRST,
    depth_of,
    downwind_order,
    is_scattered,
    likely_moves,
)
from markovkit.linalg.policy_equations import effective_horizon
from markovkit.linalg.strategies import STRATEGIES
from markovkit.numerics.arrays import Floats, Integers
from markovkit.numerics.memory import lack_of
from markovkit.options import Options
from markovkit.planning.discounted.gauss_seidel import GaussSeidelVI, acyclic_values
from markovkit.planning.discounted.modified_policy_iteration import (
    PartialEvaluation,
    reduction_share,
    sweeps_needed,
)
from markovkit.planning.discounted.renumbering import renumbered


def auto(
    bellman: Bellman, step: Backup, options: Options, wanted: Callable[[], float]
) -> Iterator[Backup]:
    return Race(bellman, options).run(step, wanted)


class _Record:
    """The work of a method, in sweeps, and how it has shrunk a span."""

    def __init__(self) -> None:
        self._totals = [(0.0, 0.0)]  # the work, and the logarithm of what it gained

    def add(self, work: float, before: float, after: float) -> None:
        gained = math.log(before) - math.log(after) if before > 0 and after > 0 else 0.0
        self._totals.append((self.work + work, self._totals[-1][1] + gained))

    @property
    def work(self) -> float:
        return self._totals[-1][0]

    @property
    def pace(self) -> float:
        """What a unit of work gained in the later half."""
        (work, gained), totals = self._totals[-1], self._totals
        then, before = totals[bisect_right(totals, (work / 2, math.inf)) - 1]
        return max(0.0, (gained - before) / (work - then)) if work else 0.0


class Race:
    """A route proposes the next values, or None if it is not its turn."""

    def __init__(self, bellman: Bellman, options: Options) -> None:
        self.bellman, self.options, pairs = bellman, options, bellman.pairs
        self.wanted = 0.0  # the span of Tv - v that would do
        self.is_provisional = False  # whether the latest evaluation was rougher than later ones
        self._plain = PartialEvaluation(bellman, options.check_deadline)
        entries, rows = np.sum(bellman.comm.gather([(pairs.n_outcomes, pairs.n_rows)]), axis=0)
        work, self._row = sum(bellman.comm.gather([pairs.work()])), entries / rows
        sweep = pairs.n_states * (self._row + 1) + tuning.SWEEP_OVERHEAD
        self._pass_cost = tuning.BACKUP_COST * (work + 2 * pairs.n_pairs) / sweep
        self._backup_cost = self._pass_cost + tuning.ROUND_OVERHEAD / sweep
        self._rounds = _Record()  # of the sweeps with their backups, by the spans of those
        self._swept: tuple[float, float] | None = None  # the latest round's work, and its span
        self._narrowest, self._idle, self._tightness = math.inf, 0, 1.0  # idle since that span
        self._is_cut_short = self._sweeps_suffice = False
        self._may_induct = pairs.n_states >= tuning.LARGE_MODEL and bellman.comm.is_serial
        self._may_renumber = self._may_induct
        self._renumbered: Iterator[Backup] | None = None
        self._may_settle = options.warm_start is None
        self._history: list[tuple[int, float]] = []  # the switches and span at each linear solve
        self._is_crawling = self._is_brief = False
        self._spans: list[float] = []  # at the latest rounds of sweeps that were full, or brief
        self._gauss_seidel: GaussSeidelVI | None = None

    def run(self, step: Backup, wanted: Callable[[], float]) -> Iterator[Backup]:
        while True:
            values = self._propose(step, wanted())
            self.options.trace.begin("Bellman backup")
            yield (step := self.bellman.backup(values)._replace(is_provisional=self.is_provisional))

    def _propose(self, step: Backup, wanted: float) -> Floats:
        if self._swept is not None:
            self._rounds.add(*self._swept, step.span)
        self._idle = 0 if step.span < self._narrowest else self._idle + (not self._is_cut_short)
        self._narrowest = min(self._narrowest, step.span)
        # Rough evaluations can cycle among policies, which exact ones cannot.
        is_cycling = self._idle > tuning.IDLE_ROUNDS and step.span > 1e3 * step.rounding
        is_tightened = is_cycling and self._tightness > 1e-9
        self._tightness *= 0.3 if is_tightened else 1.0
        self.wanted, self._is_cut_short, self._swept = wanted, False, None
        values = next(found for route in ROUTES if (found := route(self, step)) is not None)
        self.is_provisional = self._is_cut_short or is_tightened
        return values

    def if_acyclic(self, step: Backup) -> Floats | None:
        bellman, may_induct, self._may_induct = self.bellman, self._may_induct, False
        if not may_induct:
            return None
        self.options.trace.begin(name := "backward induction, if acyclic")
        if (values := acyclic_values(bellman.pairs, bellman.rewards, bellman.discount)) is None:
            self.options.trace.give_way(name)
        return values

    def from_absorbing_state(self, step: Backup) -> Floats | None:
        """Where the best states are never left, values settle outwards from them."""
        pairs = self.bellman.pairs
        price = tuning.SETTLING_COST[pairs.work() > tuning.CACHED] * self._pass_cost
        if not (self._may_settle and step.switches and self._is_slow(step, price / 3)):
            return None
        crossing = (tuning.LEAST_ROUNDS + tuning.LEVEL_COST * self._depth) * self._backup_cost
        if not (max(crossing, self._rounds.work / 2) > price and self._may_copy()):
            return None
        self._may_settle, best = False, np.flatnonzero(step.Tv == step.Tv.max())
        # A goal may be many states, one for each value of the variables that no longer matter.
        is_goal = np.zeros(pairs.n_states)
        is_goal[best] = 1.0
        goals = best[pairs.select(step.choices[best]).expect(1 - is_goal) == 0]
        if not 0 < len(goals) <= max(pairs.n_states // 10, 1) or not self._copy(goals).can_settle:
            return None
        self._may_renumber = False
        # MacQueen's lower bound, which states that are cut off from the goal may meet exactly.
        discount = self.bellman.discount
        floor = min(step.Tv.min(), 0) + min(step.least_change, 0) * discount / (1 - discount)
        values = np.full(pairs.n_states, floor)
        most = crossing / (tuning.RELAXING_COST * self._pass_cost)
        return self._copy(goals).settle(values, self.wanted, self.options.check_deadline, most)

    def on_renumbered_copy(self, step: Backup) -> Floats | None:
        pairs, price = self.bellman.pairs, tuning.RENUMBERING_COST * self._pass_cost
        if self._may_renumber and self._is_slow(step, price) and self._evidence(step) > price:
            self._may_renumber = False
            entries, most = pairs.n_transitions(), min(pairs.work(), tuning.LARGEST_COPY)
            if entries <= most and is_scattered(pairs) and not lack_of(tuning.COPY_BYTES * entries):
                self.options.trace.begin("renumbering")
                self._renumbered = renumbered(
                    self.bellman, step.Tv, self._hand_over, lambda: 4 * self.wanted
                )
        if self._renumbered is None:
            return None
        found = next(self._renumbered)
        self._is_cut_short = found.is_provisional
        return found.v

    def _hand_over(self, copy: Bellman, step: Backup) -> Iterator[Backup]:
        race = Race(copy, self.options)
        race._may_induct = race._may_renumber = False
        race._may_settle, self._may_settle = self._may_settle, False
        self._plain.drop_copy()
        self._solver = self._gauss_seidel = None
        return race.run(step, lambda: self.wanted)

    def by_linear_solves(self, step: Backup) -> Floats | None:
        """Inexact policy iteration, and a few Gauss-Seidel sweeps where it crawls."""
        if (allowed := self._allowance(step)) is None or (solver := self._solver) is None:
            return None
        if self.bellman.pairs.n_states >= tuning.HUGE_MODEL:
            self._plain.drop_copy()
        solver.use(step.choices)
        own, values = self.bellman.comm.own(len(step.Tv)), np.empty_like(step.Tv)
        np.subtract(step.Tv[own], step.v[own], out=values[own])
        if step.span * (1 - self.bellman.discount) < step.rounding:
            # A solve magnifies noise by the horizon, and tied actions would switch for ever.
            values[own][np.abs(values[own]) < step.rounding / 4] = 0.0
        values = solver.solve(values, self._reduction(step), allowed)
        if solver.is_cut_short and not solver.account.work and solver.gained < tuning.LEAST_GAIN:
            return None  # a search that led nowhere would only upset the sweeps
        values[own] += step.v[own]
        self._is_cut_short = solver.is_cut_short
        return self._spread(values) if self._crawls(step) else values

    def by_sweeps(self, step: Backup) -> Floats:
        self.options.trace.begin("modified policy iteration")
        most = self._round(self._rounds.work * (1 if step.switches else 4))
        most = 2 * self._round(0.0) if self._keeps_brief(step) else most
        values, made = self._plain.sweep(step, self._reduction(step) * step.span, most)
        self._swept = made + self._backup_cost, step.span
        self._is_cut_short = made >= most
        self._sweeps_suffice = made < self._backup_cost
        latest = self._spans[-tuning.MANY_ROUNDS :]
        self._spans = [*latest, step.span] if self._is_brief or made < most else []
        is_late = len(self._spans) > tuning.MANY_ROUNDS and step.switches > 0
        is_crawling = is_late and 2 * step.span > self._spans[-tuning.MANY_ROUNDS]
        return self._spread(values) if is_crawling else values

    def _spread(self, values: Floats) -> Floats:
        """Ordered sweeps carry better choices outwards from the best state."""
        if not self._may_copy():
            return values
        return self._copy(np.array([values.argmax()])).sweep(values, self.wanted)

    def _keeps_brief(self, step: Backup) -> bool:
        """Once full evaluations gain little, brief ones are made for as long as the span falls."""
        spans, rounds = self._spans, tuning.ROUNDS_BEFORE_BRIEF
        if self._is_brief:
            self._is_brief = step.switches > 0 and step.span < spans[-3]
        elif len(spans) >= rounds:
            self._is_brief = step.switches > 0 and 2 * step.span > spans[-rounds]
        return self._is_brief

    def _allowance(self, step: Backup) -> Allowance | None:
        """What linear solves may spend, if they lead or can afford a trial."""
        forecast = 0.0 if self._sweeps_suffice else self._forecast(step)
        if self._rounds.work > tuning.LONG_TRIAL and forecast > tuning.HOPELESS:
            return UNLIMITED
        known = min(self._evidence(step), forecast)
        likely = min(known**0.75 * forecast**0.25, 3 * known)  # the work left to sweeps
        done = max(self._rounds.work - 2 * tuning.LONG_RUN, 0)  # a short run can afford no trial
        waste = min(tuning.WASTED_SHARE * (done + likely), likely / 3)
        if (waste < tuning.LEAST_PRICE and not self._history) or (solver := self._solver) is None:
            return None
        account = solver.account
        own_forecast = sweeps_needed(math.exp(-account.pace), step.span, self.wanted)
        is_owing = tuning.SWEPT_SHARE * (account.spent - waste) > self._rounds.work
        if is_owing or not (tuning.HANDICAP * own_forecast < likely or solver.can_try(waste)):
            return None
        return Allowance(waste, likely, 2 * self._round(account.spent))

    def _round(self, spent: float) -> float:
        """The most work on one policy. An early one is worth little more than its backup costs."""
        return max(self._backup_cost, tuning.SHORTEST_ROUND, tuning.ROUND_SHARE * spent)

    def _forecast(self, step: Backup) -> float:
        """Of the work left to sweeps: at the pace seen, and at worst at that of the discount."""
        rate = min(math.exp(-self._rounds.pace), self.bellman.discount)
        return min(sweeps_needed(rate, step.span, self.wanted), 1e18)

    def _evidence(self, step: Backup) -> float:
        """The work that sweeps are known to need. A forecast alone is often far too gloomy."""
        if not self._is_slow(step, tuning.LONG_RUN):
            return self._rounds.work
        return max(self._rounds.work, tuning.DEPTH_COST * self._depth**2)

    def _is_slow(self, step: Backup, work: float) -> bool:
        return self._rounds.work > 0 and not self._sweeps_suffice and self._forecast(step) > work

    def _reduction(self, step: Backup) -> float:
        share = reduction_share(step, self.bellman.pairs.has_choices)
        target = max(share * self._tightness * self._narrowest, 0.8 * self.wanted)
        return target / step.span if step.span else 0.0

    def _crawls(self, step: Backup) -> bool:
        """Whether better choices spread only a few states a round."""
        self._history.append((step.switches, step.span))
        is_short = effective_horizon(self.bellman.discount) <= tuning.SHORT_HORIZON
        rounds = tuning.ROUNDS_IF_SHORT_HORIZON if is_short else tuning.ROUNDS_IF_LONG_HORIZON
        if not self._is_crawling and len(self._history) >= rounds:
            switches, span = self._history[-3]
            self._is_crawling = 2 * step.switches > switches > 0 and 5 * step.span > span
        return self._is_crawling and step.switches > 0

    def _may_copy(self) -> bool:
        pairs, rounds = self.bellman.pairs, max(len(self._history), len(self._spans))
        pays = pairs.n_pairs <= tuning.FEW_ACTIONS * pairs.n_states or rounds > tuning.MANY_ROUNDS
        is_possible = pairs.has_choices and self.bellman.comm.is_serial
        return pays and is_possible and pairs.work() < tuning.LARGEST_COPY and self._fits_twice

    def _copy(self, sources: Integers) -> GaussSeidelVI:
        self.options.trace.begin("Gauss-Seidel value iteration")
        if self._gauss_seidel is None:
            pairs, rewards, threads = self.bellman.pairs, self.bellman.rewards, self.options.threads
            order = downwind_order(likely_moves(pairs), BREADTH_FIRST, sources)
            discount = self.bellman.discount
            self._gauss_seidel = GaussSeidelVI(pairs, rewards, discount, order, threads)
        return self._gauss_seidel

    @cached_property
    def _fits_twice(self) -> bool:
        return self.bellman.pairs.n_transitions() < tuning.LARGEST_COPY

    @cached_property
    def _depth(self) -> int:
        return depth_of(self.bellman.pairs) if self.bellman.comm.is_serial else 0

    @cached_property
    def _solver(self) -> PolicySolver | None:
        """None where the bytes are lacking: it writes out rows that the model may share."""
        pairs, comm = self.bellman.pairs, self.bellman.comm
        needed = int(pairs.n_states * (tuning.SOLVES_BYTES + 24 * self._row))
        if pairs.shares_rows and any(comm.gather([lack_of(needed)])):
            return None
        strategies = STRATEGIES if comm.is_serial else across_ranks()
        return PolicySolver(pairs, self.bellman.discount, self.options, strategies)


ROUTES: tuple[Callable[[Race, Backup], Floats | None], ...] = (
    Race.if_acyclic,
    Race.from_absorbing_state,
    Race.on_renumbered_copy,
    Race.by_linear_solves,
    Race.by_sweeps,
)
