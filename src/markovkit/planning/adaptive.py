"""The default way of proposing discounted values, which goes by what it observes.

A model without cycles takes one pass. Otherwise it starts with plain sweeps of the greedy policy.
If they contract too slowly, it solves for each policy's values instead. Where the best state is a
trap, or better choices spread only a few states a round, it also sweeps outwards from that state,
choosing as it goes.
"""

from functools import cached_property

import numpy as np

from markovkit.numerics.acyclic import acyclic_values
from markovkit.numerics.arrays import Floats
from markovkit.numerics.bellman import Backup, Bellman
from markovkit.numerics.linear.distributed import TeamSolver
from markovkit.numerics.linear.locality import count_blocks
from markovkit.numerics.linear.means import SHORT_HORIZON
from markovkit.numerics.linear.solver import PolicySolver
from markovkit.numerics.ordering import AS_GIVEN, BREADTH_FIRST, flow_order, likely_moves
from markovkit.numerics.relaxation import Relaxation
from markovkit.numerics.sweeps import Sweeper, sweeps_needed
from markovkit.planning.settings import Settings

_MANY_SWEEPS = 100  # about what sweeping outwards from a trap costs
_TOO_MANY_SWEEPS = 250  # about what the linear solves of a whole run cost
_WORTH_A_LOOK = 1000  # states; smaller models are solved before its kernels would compile
_FEW_ACTIONS = 12  # a state; with more, copying the model costs more than several rounds
_LARGEST_COPY = 100_000_000  # transitions
_MANY_ROUNDS = 20  # by then the copy pays, however many actions there are


class Adaptive:
    is_steady = False

    def __init__(self, bellman: Bellman, settings: Settings) -> None:
        self._bellman, self._pulse = bellman, settings.pulse
        self._sweeps_needed, self._narrowest = 0.0, np.inf
        self._sweeper = Sweeper(bellman)
        self._switches: list[int] = []
        self._spreads: list[float] = []
        self._relaxation: Relaxation | None = None
        self._has_crawled = False
        is_short = bellman.discount <= 1 - 1 / SHORT_HORIZON  # choices have less far to spread
        self._rounds_before_relaxing = 10 if is_short else 5
        self._is_first = True
        self._may_settle = settings.warm_start is None

    def propose(self, step: Backup, wanted: float) -> Floats:
        if self._is_first:
            self._is_first = False
            if (exact := self._look_round(step, wanted)) is not None:
                return exact
        if self._may_settle and self._sweeps_needed >= _MANY_SWEEPS:
            self._may_settle = False
            if step.switches and self._is_worth_copying():
                best = int(step.after.argmax())
                if self._stays(best, step) and self._relaxed(best).can_settle:
                    return self._relax_from_below(step, best, wanted)
        if self._sweeps_needed < _TOO_MANY_SWEEPS:
            return self._sweep(step, wanted)
        self._sweeper.drop_copy()
        return self._solve(step, wanted)

    def _look_round(self, step: Backup, wanted: float) -> Floats | None:
        """What the shape of the model tells: its values if it has no cycles, or that it is slow."""
        bellman = self._bellman
        pairs, discount, team = bellman.pairs, bellman.discount, bellman.team
        if pairs.n_states < _WORTH_A_LOOK:
            return None
        if (
            team.is_alone
            and (exact := acyclic_values(pairs, bellman.rewards, discount)) is not None
        ):
            return exact
        if (
            discount < 1
            and count_blocks(pairs, step.choices, AS_GIVEN, 1 / (1 - discount), team) > 1
        ):
            # Short moves cannot mix a large model, so only the discount shrinks the changes.
            self._sweeps_needed = sweeps_needed(discount, step.spread, wanted)
        return None

    def _reduction(self, step: Backup, wanted: float) -> float:
        """How far to evaluate: roughly while the policy still changes, and fully once it stops."""
        changed = step.switches / len(step.after) if self._bellman.pairs.has_choices else 0.0
        self._narrowest = min(self._narrowest, step.spread)
        target = max(min(0.06, 0.5 * changed**0.75) * self._narrowest, 0.5 * wanted)
        return target / step.spread if step.spread else 0.0

    def _sweep(self, step: Backup, wanted: float) -> Floats:
        target = self._reduction(step, wanted) * step.spread

        def enough(spread: float, rate: float) -> bool:
            self._pulse()
            self._sweeps_needed = sweeps_needed(rate, spread, min(wanted, target))
            return spread <= target or self._sweeps_needed >= _TOO_MANY_SWEEPS

        return self._sweeper.sweep(step, enough)

    def _solve(self, step: Backup, wanted: float) -> Floats:
        self._solver.use(step.choices)
        own, values = self._bellman.team.own(len(step.after)), np.empty_like(step.after)
        np.subtract(step.after[own], step.before[own], out=values[own])
        values = self._solver.solve(values, self._reduction(step, wanted))
        values[own] += step.before[own]
        self._switches.append(step.switches)
        self._spreads.append(step.spread)
        if self._is_crawling() and self._is_worth_copying():
            values = self._relaxed(int(values.argmax())).sweep(values, wanted)
        return values

    def _relax_from_below(self, step: Backup, source: int, wanted: float) -> Floats:
        relaxation, discount = self._relaxed(source), self._bellman.discount
        floor = np.full(
            len(step.after), min(step.after.min(), 0) + min(step.least_change, 0) / (1 - discount)
        )
        return relaxation.settle(floor, wanted, self._pulse)

    def _is_crawling(self) -> bool:
        counts = self._switches
        if self._has_crawled:
            return counts[-1] > 0
        self._has_crawled = (
            len(counts) >= self._rounds_before_relaxing
            and 2 * counts[-1] > counts[-3] > 0
            and 5 * self._spreads[-1] > self._spreads[-3]
        )
        return self._has_crawled

    def _stays(self, state: int, step: Backup) -> bool:
        pairs = self._bellman.pairs
        return bool((pairs.targets[pairs.outcomes_of(step.choices[[state]])[0]] == state).all())

    def _is_worth_copying(self) -> bool:
        pairs = self._bellman.pairs
        pays = pairs.n_pairs <= _FEW_ACTIONS * pairs.n_states or len(self._switches) > _MANY_ROUNDS
        is_possible = pairs.has_choices and self._bellman.team.is_alone
        return pays and is_possible and pairs.n_transitions() < _LARGEST_COPY

    def _relaxed(self, source: int) -> Relaxation:
        if self._relaxation is None:
            bellman = self._bellman
            order = flow_order(likely_moves(bellman.pairs), BREADTH_FIRST, np.array([source]))
            self._relaxation = Relaxation(bellman.pairs, bellman.rewards, bellman.discount, order)
        return self._relaxation

    @cached_property
    def _solver(self) -> PolicySolver:
        bellman = self._bellman
        kind = PolicySolver if bellman.team.is_alone else TeamSolver
        return kind(
            bellman.pairs, bellman.discount, self._pulse, threads=bellman.threads, team=bellman.team
        )
