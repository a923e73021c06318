"""Solve the systems of one policy after another, by the cheapest means that is seen to work."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.linear.elimination import eliminate, sparing_order, substitute
from markovkit.numerics.linear.krylov import Krylov, Preconditioner, dot
from markovkit.numerics.linear.multigrid import Multigrid
from markovkit.numerics.linear.system import (
    System,
    gauss_seidel,
    multiply,
    policy_system,
    without_rare_moves,
)
from markovkit.numerics.ordering import ALONG_THE_FLOW, Order, flow_order
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.workers import interruptibly

_DEPTH = 12
_HUGE = 3_000_000  # states; each direction costs 16 bytes for every one
_FREE_ELIMINATION = 12  # operations for each state; enough for a line
_CHEAP_ELIMINATION = 60  # operations for each entry
_DEAREST_BLOCKS = 2e9
_DEAREST_ELIMINATION = 1e11


class Means(IntEnum):
    GAUSS_SEIDEL = 0
    ORDERED_GAUSS_SEIDEL = 1  # from here on, states are numbered along the flow
    THIN_ELIMINATION = 2  # where that order fills little in
    CAUTIOUS_MULTIGRID = 3
    MULTIGRID = 4
    BLOCK_ELIMINATION = 5  # of the likely moves alone, as a preconditioner
    ELIMINATION = 6


# Each means is given up unless so many steps shrink the residual by this factor.
_EXPECTED = {
    Means.GAUSS_SEIDEL: (5, 0.1),
    Means.ORDERED_GAUSS_SEIDEL: (8, 0.15),
    Means.CAUTIOUS_MULTIGRID: (_DEPTH + 4, 0.3),
    Means.MULTIGRID: (3 * _DEPTH, 0.5),
    Means.BLOCK_ELIMINATION: (3 * _DEPTH, 0.5),
}


class PolicySolver:
    """Solves (I - discount P) x = b for the pairs last given to `use`.

    It remembers which means were too slow, since the next policy is much like the last.
    """

    def __init__(
        self,
        pairs: Pairs,
        discount: float,
        pulse: Callable[[], None],
        means: Means = Means.GAUSS_SEIDEL,
        threads: int | None = 1,
    ) -> None:
        self._threads = threads
        self._pairs, self._discount, self._pulse, self.means = pairs, discount, pulse, means
        self._choices = self._ordered_for = np.full(pairs.n_states, -1, np.int32)
        self._krylov = Krylov(pairs.n_states, _DEPTH if pairs.n_states < _HUGE else _DEPTH // 2)
        self._order = Order.of(np.arange(pairs.n_states))
        self._can_escalate, self._multigrid_failures = True, 0

    def use(self, choices: Indices) -> None:
        if np.array_equal(choices, self._choices):
            return
        self._choices = choices
        if self.means > Means.MULTIGRID and self._multigrid_failures == 1:
            self.means = Means.MULTIGRID  # one wild policy says little of the next
        self._prepare()

    def solve(self, b: Floats, reduction: float) -> Floats:
        """Shrink the residual by the factor `reduction`, or as far as proves possible."""
        scale = largest_magnitude(b) or 1.0  # keeps squares in range
        residual, x = b / scale, np.zeros(len(b))
        wanted = max(reduction, 1e-13) * dot(residual, residual) ** 0.5
        while True:
            order = self._order
            ordered, part = residual[order.states], np.zeros(len(b))
            solved = self._iterate(ordered, part, wanted)
            x += part[order.rank]
            if solved or not self._escalate():
                return x * scale
            residual = ordered[order.rank]

    def _iterate(self, residual: Floats, x: Floats, wanted: float) -> bool:
        if self._factors is not None:
            substitute(self._factors, residual, x)
            return True
        norms = [dot(residual, residual) ** 0.5]
        window, gain = _EXPECTED[self.means]

        def finished() -> bool:
            stalled = len(norms) > window and not norms[-1] < gain * norms[-1 - window]
            return norms[-1] <= wanted or stalled

        def enough(norm: float) -> bool:
            self._pulse()
            norms.append(norm)
            return finished()

        apply = partial(multiply, self._system, threads=self._threads)
        while not finished():
            self._krylov.search(apply, self._precondition, residual, x, enough)
        return bool(norms[-1] <= wanted)

    def _escalate(self) -> bool:
        if self.means is Means.ELIMINATION or not self._can_escalate:
            return False
        self._multigrid_failures += self.means is Means.MULTIGRID
        self.means = Means(self.means + 1)
        self._prepare()
        return True

    def _prepare(self) -> None:
        self._factors: System | None = None
        for stale in ("_system", "_precondition"):  # freed before their successors are built
            vars(self).pop(stale, None)
        if self.means is Means.ELIMINATION:
            if found := factorise(self._pairs, self._choices, self._discount, self._pulse):
                self._order, self._factors = found
                return
            self.means, self._can_escalate = Means.MULTIGRID, False
        if self.means is Means.THIN_ELIMINATION:  # any order that stays thin will do
            self._factors = _eliminate_thinly(self._build())
            if self._factors is None and self._reorder():
                self._factors = _eliminate_thinly(self._build())
            if self._factors is not None:
                return
            self.means = Means.CAUTIOUS_MULTIGRID
        if self.means > Means.GAUSS_SEIDEL:
            self._reorder()
        self._system = self._build()
        if self.means < Means.THIN_ELIMINATION and self._system.entries <= 2 * self._system.size:
            self._factors = eliminate(self._system, _FREE_ELIMINATION * self._system.size)
        if precondition := self._preconditioner():
            self._precondition = precondition
        else:
            self._escalate()

    def _preconditioner(self) -> Preconditioner | None:
        if self.means <= Means.ORDERED_GAUSS_SEIDEL:
            return partial(gauss_seidel, self._system)
        if self.means <= Means.MULTIGRID:
            return Multigrid(self._system, self.means is Means.CAUTIOUS_MULTIGRID)
        likely = without_rare_moves(self._system)
        if likely.entries == self._system.entries:
            return None
        blocks = eliminate(likely, _DEAREST_BLOCKS, self._pulse)
        return None if blocks is None else partial(substitute, blocks)

    def _reorder(self) -> bool:
        """Follow the flow of these choices, if enough of them have changed since the last time."""
        tolerated = 0.02 if self.means < Means.CAUTIOUS_MULTIGRID else 0.2
        if np.count_nonzero(self._choices != self._ordered_for) <= tolerated * len(self._choices):
            return False
        self._order = flow_order(self._pairs.take(self._choices), ALONG_THE_FLOW)
        self._ordered_for = self._choices
        return True

    def _build(self) -> System:
        return policy_system(self._pairs, self._choices, self._discount, self._order, self._threads)


def factorise(
    pairs: Pairs, choices: Indices, discount: float, pulse: Callable[[], None]
) -> tuple[Order, System] | None:
    """An order of the states and the factors in it, or None if they would cost too much."""
    order = Order.of(np.arange(pairs.n_states))
    system = policy_system(pairs, choices, discount, order)
    if (factors := _eliminate_thinly(system)) is None:
        order = Order.of(interruptibly(partial(sparing_order, system), pulse))
        system = policy_system(pairs, choices, discount, order)
        factors = eliminate(system, _DEAREST_ELIMINATION, pulse)
    return None if factors is None else (order, factors)


def _eliminate_thinly(system: System) -> System | None:
    return eliminate(system, _CHEAP_ELIMINATION * system.entries + 1e6)
