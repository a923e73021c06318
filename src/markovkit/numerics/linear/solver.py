"""Solve the systems of one policy after another, by the cheapest means that is seen to work."""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from markovkit.numerics.arrays import Floats, Indices, group_of_each, largest_magnitude
from markovkit.numerics.crew import Crew, even_blocks
from markovkit.numerics.linear.attempts import Attempt, Effort, Factored, Iterated, Swept
from markovkit.numerics.linear.elimination import eliminate, sparing_order, substitute
from markovkit.numerics.linear.krylov import Preconditioner, squared_norm
from markovkit.numerics.linear.multigrid import Multigrid
from markovkit.numerics.linear.smoothing import gauss_seidel, sweep_down
from markovkit.numerics.linear.system import System, policy_system, switch_rows, without_moves_below
from markovkit.numerics.ordering import ALONG_THE_FLOW, AS_GIVEN, Order, flow_order
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.team import ALONE, Team
from markovkit.numerics.workers import interruptibly, spread

_SHORTEST_BLOCK, _SAMPLE = 20_000, 1000  # rows
_SHORT_HORIZON, _VERY_SHORT_HORIZON = 300, 50  # steps
_LARGE, _LEAN_DEPTH = 1_000_000, 4  # states, directions
_STEPS_TO_A_BLOCK = 20
# Shares of the choices that must have changed before the states are numbered anew.
_STALE, _STALE_IF_STALLED = 0.3, 0.02
_FREE_ELIMINATION = 12  # operations for each state; enough for a line
_CHEAP_ELIMINATION = 60  # operations for each entry
_UNLIKELY, _RARE = 0.3, 1e-3  # of all that leaves a state
_MOSTLY = 0.75  # of all moves must be the likeliest, for paths to tell much
_LONGEST_SWEPT_HORIZON = 1e5  # steps
_DEAREST_BLOCKS = 2e9
_DEAREST_ELIMINATION = 1e11


class Means(IntEnum):
    GAUSS_SEIDEL = 0
    ORDERED_GAUSS_SEIDEL = 1  # from here on, states are numbered along the flow
    THIN_ELIMINATION = 2  # where that order fills little in
    PATH_ELIMINATION = 3  # of the likeliest moves alone, as a preconditioner
    CAUTIOUS_MULTIGRID = 4
    MULTIGRID = 5
    BLOCK_ELIMINATION = 6  # of all but the rare moves, as a preconditioner
    ELIMINATION = 7
    PERSISTENCE = 8  # plain Gauss-Seidel sweeps, which never stall


_EFFORTS = {
    Means.GAUSS_SEIDEL: Effort(8, 0.2),
    Means.ORDERED_GAUSS_SEIDEL: Effort(12, 0.3),
    Means.PATH_ELIMINATION: Effort(12, 0.3),
    Means.CAUTIOUS_MULTIGRID: Effort(16, 0.3),
    Means.MULTIGRID: Effort(36, 0.5),
    Means.BLOCK_ELIMINATION: Effort(36, 0.5),
}


class PolicySolver:
    """Solves (I - discount P) x = b for the pairs last given to `use`.

    It remembers which means were too slow, since the next policy is much like the last.
    In a team, only the own states' parts of `b` and `x` count.
    """

    def __init__(
        self,
        pairs: Pairs,
        discount: float,
        pulse: Callable[[], None],
        means: Means = Means.GAUSS_SEIDEL,
        threads: int | None = 1,
        team: Team = ALONE,
    ) -> None:
        self._pairs, self._discount, self._pulse, self.means = pairs, discount, pulse, means
        self._horizon = 1 / max(1 - discount, 1e-12)
        self._threads, self._team, self._own = threads, team, team.own(pairs.n_states)
        self._choices = self._ordered_for = np.broadcast_to(np.int32(-1), pairs.n_states)
        self._order, self._blocks = AS_GIVEN, team.blocks(pairs, threads)
        self._attempt: Attempt | None = None
        self._can_escalate, self._multigrid_failures = True, 0
        self._dearest = _DEAREST_ELIMINATION
        if means < Means.ELIMINATION and self._horizon <= _LONGEST_SWEPT_HORIZON:
            policy_entries = pairs.n_states * len(pairs.targets) / pairs.n_rows
            self._dearest = min(self._dearest, 3 * self._horizon * policy_entries)  # as sweeps cost

    def use(self, choices: Indices) -> None:
        old, self._choices = self._choices, choices
        if all(self._team.gather([np.array_equal(choices[self._own], old[self._own])])):
            return
        if Means.MULTIGRID < self.means < Means.PERSISTENCE and self._multigrid_failures == 1:
            self.means = Means.MULTIGRID  # one wild policy says little of the next
        elif self._switch_in_place(old):
            return
        self._prepare()

    def solve(self, b: Floats, reduction: float) -> Floats:
        """Shrink the residual by the factor `reduction`, or as far as proves possible.

        `b` is used up.
        """
        own, gather, x = self._own, self._team.gather, np.zeros(len(b))
        scale = max(gather([largest_magnitude(b[own])])) or 1.0  # keeps squares in range
        b[own] /= scale
        norm = math.sqrt(sum(gather([squared_norm(own.start, own.stop, b)])))
        while True:
            assert self._attempt is not None
            order = self._attempt.order
            b, x = order.arrange(b), order.arrange(x)
            is_solved = self._attempt.improve(b, x, max(reduction, 1e-13) * norm)
            x = order.restore(x)
            if is_solved or not self._escalate():
                with np.errstate(over="ignore"):  # callers give up on a step that is not finite
                    x[own] *= scale
                return x
            b = order.restore(b)

    def _escalate(self) -> bool:
        if self.means >= Means.ELIMINATION or not self._can_escalate:
            return False
        if not (self.means is Means.ORDERED_GAUSS_SEIDEL and self._reorder(_STALE_IF_STALLED)):
            self._multigrid_failures += self.means is Means.MULTIGRID
            self.means = Means(self.means + 1)
        self._prepare()
        return True

    def _switch_in_place(self, old: Indices) -> bool:
        attempt = self._attempt
        if not isinstance(attempt, Iterated) or self._is_out_of_order(_STALE):
            return False
        change = self._pairs, old, self._choices, self._discount, attempt.order.rank
        if not all(self._team.gather(spread(switch_rows, self._blocks, *change, attempt.system))):
            return False
        precondition = self._preconditioner(attempt.system, attempt.crew)
        attempt.precondition = precondition or attempt.precondition
        return True

    def _prepare(self) -> None:
        self._attempt = None  # freed before its successor is built
        while (attempt := self._try_means()) is None:
            self.means = Means(self.means + 1)
        self._attempt = attempt

    def _try_means(self) -> Attempt | None:
        if self.means is Means.ELIMINATION:
            policy = self._pairs, self._choices, self._discount
            if factored := factorise(*policy, self._pulse, self._dearest):
                return factored
            if self._horizon <= _LONGEST_SWEPT_HORIZON:
                return None
            self.means, self._can_escalate = Means.MULTIGRID, False
        if self.means is Means.THIN_ELIMINATION:  # any order that stays thin will do
            factors = _eliminate_thinly(self._build())
            if factors is None and self._reorder(_STALE_IF_STALLED):
                factors = _eliminate_thinly(self._build())
            return factors and Factored(self._order, factors)
        self._reorder(_STALE)
        if self.means is Means.PERSISTENCE:
            return Swept(self._order, self._build(), self._horizon, self._pulse)
        if (count := self._count_blocks()) > 1:  # the next round mends what single precision misses
            return self._iterated(self._build(np.float32), count, self._effort(in_blocks=True))
        system = self._build()
        is_line = self._team.is_alone and system.entries <= 2 * system.size
        is_swept = self.means <= Means.ORDERED_GAUSS_SEIDEL
        if is_swept and is_line and (factors := eliminate(system, _FREE_ELIMINATION * system.size)):
            return Factored(self._order, factors)
        return self._iterated(system, 1, self._effort(in_blocks=False))

    def _effort(self, *, in_blocks: bool) -> Effort:
        """Within a short horizon sweeps gain steadily, and beat the later means."""
        effort = _EFFORTS[self.means]
        if self.means is Means.ORDERED_GAUSS_SEIDEL and self._horizon <= _SHORT_HORIZON:
            effort = Effort(24, 0.6)
        elif in_blocks:
            effort = Effort(12, 0.6)
        is_lean = self._pairs.n_states >= _LARGE or self._horizon <= _VERY_SHORT_HORIZON
        return effort._replace(depth=_LEAN_DEPTH) if in_blocks and is_lean else effort

    def _iterated(self, system: System, blocks: int, effort: Effort) -> Iterated | None:
        own_blocks = even_blocks(self._own, max(blocks // self._team.size, 1))
        crew = Crew(own_blocks, self._threads, self._team, self._exchange)
        precondition = self._preconditioner(system, crew)
        return precondition and Iterated(
            self._order, system, precondition, crew, effort, self._pulse
        )

    def _preconditioner(self, system: System, crew: Crew) -> Preconditioner | None:
        if self.means <= Means.ORDERED_GAUSS_SEIDEL:
            return partial(crew.run, gauss_seidel, system)
        if self.means is Means.PATH_ELIMINATION:
            paths = without_moves_below(_UNLIKELY, system)
            if paths.rates.sum() < _MOSTLY * system.rates.sum():
                return None
            factors = eliminate(paths, _FREE_ELIMINATION * system.size)
        elif self.means is Means.BLOCK_ELIMINATION:
            blocks = without_moves_below(_RARE, system)
            if blocks.entries == system.entries:
                return None
            factors = eliminate(blocks, min(_DEAREST_BLOCKS, self._dearest), self._pulse)
        else:
            return Multigrid(system, self.means is Means.CAUTIOUS_MULTIGRID)
        return factors and partial(_substitute_and_sweep, factors, system)

    def _count_blocks(self) -> int:
        """How many there can be, if value is to cross few of their borders before it fades."""
        pairs, own, place_of = self._pairs, self._own, self._order.place_of
        if pairs.n_states < 2 * _SHORTEST_BLOCK or self.means > Means.ORDERED_GAUSS_SEIDEL:
            return 1
        states = np.arange(own.start, own.stop, (own.stop - own.start) // _SAMPLE + 1)
        moves = pairs.take(self._choices[states])
        jumps = place_of(moves.targets) - place_of(states)[group_of_each(moves.first_outcome)]
        sums = np.array([moves.probabilities @ np.abs(jumps), np.count_nonzero(jumps), len(states)])
        travel, entries, sampled = np.sum(self._team.gather([sums]), axis=0)
        if entries <= 2 * sampled:  # a line, which elimination solves at once
            return 1
        horizon = self._horizon
        steps = horizon if horizon > _SHORT_HORIZON else min(horizon, _STEPS_TO_A_BLOCK)
        length = max(_SHORTEST_BLOCK, steps * travel / sampled)
        return 1 << max(int(pairs.n_states / length).bit_length() - 1, 0)

    def _is_out_of_order(self, tolerated: float) -> bool:
        if self.means is Means.GAUSS_SEIDEL:
            return False
        return float(np.mean(self._choices != self._ordered_for)) > tolerated

    def _reorder(self, tolerated: float) -> bool:
        """Follow the flow of these choices, if enough of them have changed since the last time."""
        if is_due := self._is_out_of_order(tolerated):
            self._order = flow_order(self._pairs.take(self._choices), ALONG_THE_FLOW)
            self._ordered_for = self._choices
        return is_due

    def _build(self, dtype: DTypeLike = np.float64) -> System:
        policy = self._pairs, self._choices, self._discount
        return policy_system(*policy, self._order, self._blocks, dtype)

    @cached_property
    def _exchange(self) -> Callable[[Floats], None]:
        return self._team.exchange_for(self._pairs.targets)


def factorise(
    pairs: Pairs,
    choices: Indices,
    discount: float,
    pulse: Callable[[], None],
    budget: float = _DEAREST_ELIMINATION,
) -> Factored | None:
    """None if the factors would cost too much."""
    order, system = AS_GIVEN, policy_system(pairs, choices, discount)
    if (factors := _eliminate_thinly(system)) is None:
        order = Order.of(interruptibly(partial(sparing_order, system), pulse))
        system = policy_system(pairs, choices, discount, order)
        factors = eliminate(system, budget, pulse)
    return factors and Factored(order, factors)


def _substitute_and_sweep(factors: System, system: System, b: Floats, x: Floats) -> None:
    substitute(factors, b, x)
    sweep_down(0, len(x), system, b, x)


def _eliminate_thinly(system: System) -> System | None:
    return eliminate(system, _CHEAP_ELIMINATION * system.entries + 1e6)
